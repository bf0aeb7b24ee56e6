// Builds the assignments that optimizers and regularizers make. Not installed.
#pragma once

#include "base/hash_map.h"
#include "training/step/trainer_options.h"

namespace gradgraph {

/// A trained parameter with its settings.
struct ParameterUpdate {
  Variable parameter;
  const Optimizer* optimizer;
  Regularization regularization;
  double rate_factor = 1;
  /// The scope of its optimizer state group.
  std::string scope{};
  /// In f32 if the parameter is narrower.
  Variable gradient{};
};

/// Below this magnitude, a gradient cannot overflow an overflow-safe optimizer's results: its
/// square, and its product with a rate, are under half the spacing of the dtype's largest numbers.
inline double get_safe_magnitude(DType dtype) { return dtype == DType::f64 ? 1e140 : 1e15; }

class UpdateBuilder final : public Update {
 public:
  /// Schedules count the steps and epochs of the run in `scope`.
  UpdateBuilder(Graph graph, std::string scope, std::optional<double> ema_decay);

  void add(const ParameterUpdate& entry);

  Variable step() override;
  Variable rate(const Schedule& schedule, DType dtype) override;
  Variable advance(std::string_view slot, const TensorType& type, const Next& next) override;

  const Variables& assignments() const { return assignments_; }
  /// Whether all assigned values are finite, given gradients of a safe magnitude and that the
  /// `magnitude_checks` pass.
  bool are_all_overflow_safe() const { return are_all_overflow_safe_; }
  const Variables& magnitude_checks() const { return magnitude_checks_; }
  /// The first rate that is not a fixed number, if any.
  const Variable& scheduled_rate() const { return scheduled_rate_; }

 private:
  Variable advance_step_counter(const std::string& scope);
  Variable apply_weight_decay(const Variable& old, const Variable& next);

  Graph graph_;
  std::string scope_;
  Variables assignments_;
  Variables magnitude_checks_;
  bool are_all_overflow_safe_ = true;
  HashMap<std::string, Variable> steps_;
  Variable scheduled_rate_;
  /// f64: the fraction by which an average moves toward its parameter. Undefined without averages.
  Variable average_rate_;

  // The parameter that is being added.
  const ParameterUpdate* entry_ = nullptr;
  Variable rate_;
  std::optional<double> fixed_rate_;
};

}  // namespace gradgraph

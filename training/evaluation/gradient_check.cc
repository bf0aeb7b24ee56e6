#include "training/evaluation/gradient_check.h"

#include <absl/strings/str_format.h>

#include <cmath>
#include <random>

#include "autodiff/gradients.h"
#include "base/fail.h"
#include "graph/float_type.h"
#include "graph/node.h"
#include "ops/random_key.h"
#include "ops/reduction.h"

namespace gradgraph {
namespace {

class GradientChecker {
 public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a check should repeat
  GradientChecker(const Variable& y, ListView<Feed> feeds, const GradientCheckOptions& options)
      : original_(y.graph()),
        graph_(with_float_type(original_, DType::f64)),
        total_(sum(map_to_f64_graph(y))),
        executor_(graph_),
        options_(options) {
    for (const auto& [placeholder, value] : feeds)
      feeds_.push_back({map_to_f64_graph(placeholder),
                        value.cast(is_floating(value.dtype()) ? DType::f64 : value.dtype())});
    const Variables keys = get_random_keys(graph_);
    if (const std::optional<Node> draw = keys.empty() ? std::nullopt : keys[0].producer()) {
      draw_counter_ = draw->inputs[0];
      initial_draw_count_ = draw_counter_.value();
    }
  }

  GradientCheck check(ListView<Variable> originals) {
    Variables variables;
    for (const Variable& original : originals) {
      const Variable& variable = variables.emplace_back(map_to_f64_graph(original));
      if (variable.kind() != VariableKind::parameter && !find_feed(variable))
        fail(ErrorCode::invalid_argument, "check_gradients: ", original,
             " is neither a parameter nor a fed placeholder");
    }
    const std::vector<Tensor> analytic = run(gradients(total_, variables));
    center_value_ = evaluate_total();
    for (std::size_t i = 0; i < variables.size(); ++i)
      compare(variables[i], analytic[i].values<double>());
    return worst_;
  }

 private:
  void compare(const Variable& variable, std::span<const double> analytic) {
    const bool is_parameter = variable.kind() == VariableKind::parameter;
    Tensor value = is_parameter ? variable.value() : find_feed(variable)->value;
    const auto set = [&](std::int64_t element, double number) {
      value.mutable_values<double>()[element] = number;
      if (is_parameter) variable.set_value(value);
    };
    const std::int64_t count = value.element_count();
    for (std::int64_t draw = 0; draw < std::min(count, options_.most_elements); ++draw) {
      const auto element =
          count <= options_.most_elements ? draw : static_cast<std::int64_t>(engine_() % count);
      const double center = value.values<double>()[element];
      GradientCheck found{true, variable.name(), element, analytic[element]};
      // In a large model, a step often crosses a non-differentiable point. The one-sided slopes
      // then differ by more than the mismatch, and a shorter step is tried.
      for (const double step_factor : {1.0, 0.1, 0.01}) {
        const double step = step_factor * options_.step * std::max(1.0, std::abs(center));
        set(element, center + step);
        const double above = evaluate_total();
        set(element, center - step);
        const double below = evaluate_total();
        found.numeric = (above - below) / (2 * step);
        const double slope_difference = std::abs(above - 2 * center_value_ + below) / step;
        if (get_error_ratio(found) <= 1 ||
            slope_difference < std::abs(found.analytic - found.numeric))
          break;
      }
      set(element, center);
      record_if_worst(std::move(found));
    }
  }

  const Feed* find_feed(const Variable& variable) const {
    const auto found = std::ranges::find_if(
        feeds_, [&](const Feed& feed) { return feed.placeholder.is(variable); });
    return found == feeds_.end() ? nullptr : &*found;
  }

  Variable map_to_f64_graph(const Variable& variable) const {
    if (variable.graph() != original_)
      fail(ErrorCode::invalid_argument, "check_gradients: ", variable, " belongs to another graph");
    return graph_[absl::StrCat("%", variable.index())];
  }

  /// Every run draws the same random values.
  std::vector<Tensor> run(ListView<Variable> fetches) const {
    if (draw_counter_.defined()) draw_counter_.set_value(initial_draw_count_);
    return executor_.run(fetches, feeds_, {.mode = options_.mode});
  }

  double evaluate_total() const { return run({total_})[0].item<double>(); }

  double get_error_ratio(const GradientCheck& check) const {
    return std::abs(check.analytic - check.numeric) /
           (options_.absolute_tolerance + options_.relative_tolerance * std::abs(check.numeric));
  }

  void record_if_worst(GradientCheck check) {
    const double error_ratio = get_error_ratio(check);
    if (std::isnan(worst_error_ratio_) || error_ratio < worst_error_ratio_) return;
    check.passed = error_ratio <= 1;
    worst_error_ratio_ = error_ratio;
    worst_ = std::move(check);
  }

  Graph original_;
  Graph graph_;
  Variable total_;
  Executor executor_;
  GradientCheckOptions options_;
  Feeds feeds_;
  Variable draw_counter_;
  Tensor initial_draw_count_;
  double center_value_ = 0;
  std::mt19937_64 engine_;
  GradientCheck worst_;
  double worst_error_ratio_ = 0;
};

}  // namespace

GradientCheck check_gradients(const Variable& y, ListView<Variable> with_respect_to,
                              ListView<Feed> feeds, const GradientCheckOptions& options) {
  if (with_respect_to.empty() || options.most_elements < 1)
    fail(ErrorCode::invalid_argument,
         "check_gradients needs at least one variable and one element");
  return GradientChecker(y, feeds, options).check(with_respect_to);
}

std::string to_string(const GradientCheck& check) {
  return absl::StrFormat(
      "%s; at worst, element %d of '%s' has gradient %.9g and finite difference %.9g",
      check.passed ? "passed" : "failed", check.element, check.variable, check.analytic,
      check.numeric);
}

}  // namespace gradgraph

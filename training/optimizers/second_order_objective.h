// The objective on which `minimize` refines and verifies a result. Not installed.
#pragma once

#include "base/error.h"
#include "training/optimizers/flat_objective.h"
#include "training/optimizers/flat_vector.h"

namespace gradgraph {

/// Whether an op rejected the values that it was given, as `cholesky` does an indefinite matrix.
bool is_domain_error(const Error& error);

/// The machine epsilon of the least precise of these variables.
double get_machine_epsilon(const Variables& variables);

/// A FlatObjective with Hessian-vector products, on a private copy of the graph. The copy is in f64
/// unless an op rejects that.
class SecondOrderObjective {
 public:
  /// `original` must be computable at its current values.
  explicit SecondOrderObjective(const FlatObjective& original);

  const FlatObjective& get_objective() const { return objective_; }
  /// The Hessian at `values`, times `direction`. Where the graph has no finite second derivative,
  /// it is a central difference of gradients. It is NaN if that cannot be computed either.
  minimization::Vector multiply_hessian(const minimization::Vector& values,
                                        const minimization::Vector& direction) const;

 private:
  static FlatObjective copy_objective(const FlatObjective& original, const Graph& graph_copy);
  static FlatObjective widen_objective(const FlatObjective& original);
  minimization::Vector multiply_exactly(const minimization::Vector& values,
                                        std::span<const double> direction) const;
  minimization::Vector multiply_by_differences(const minimization::Vector& values,
                                               const minimization::Vector& direction) const;

  FlatObjective objective_;
  /// One placeholder and one result for each parameter. `products_` is empty if an op has no second
  /// derivative.
  Variables directions_;
  Variables products_;
};

}  // namespace gradgraph

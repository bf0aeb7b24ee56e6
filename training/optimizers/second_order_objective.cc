#include "training/optimizers/second_order_objective.h"

#include <limits>

#include "autodiff/derivatives.h"
#include "graph/clone_mapping.h"
#include "graph/float_type.h"

namespace gradgraph {

using minimization::Vector;

bool is_domain_error(const Error& error) {
  return error.code() == ErrorCode::invalid_argument || error.code() == ErrorCode::not_finite ||
         error.code() == ErrorCode::out_of_range || error.code() == ErrorCode::division_by_zero;
}

double get_machine_epsilon(const Variables& variables) {
  double epsilon = 0x1p-52;
  for (const Variable& variable : variables) {
    if (variable.dtype() == DType::f32) epsilon = std::max(epsilon, 0x1p-23);
    if (variable.dtype() == DType::f16) epsilon = std::max(epsilon, 0x1p-10);
    if (variable.dtype() == DType::bf16) epsilon = 0x1p-7;
  }
  return epsilon;
}

FlatObjective SecondOrderObjective::copy_objective(const FlatObjective& original,
                                                   const Graph& graph_copy) {
  Feeds feeds = map_to_clone(graph_copy, original.feeds_);
  for (auto& [placeholder, value] : feeds)
    if (value.dtype() != placeholder.dtype()) value = value.cast(placeholder.dtype());
  ObjectiveOptions options{.executor = original.executor_options_};
  options.executor.memory_limit = 0;  // It was chosen for first derivatives in the original dtype.
  for (const Variable& parameter : original.parameters())
    options.parameters.push_back(map_to_clone(graph_copy, parameter));
  return FlatObjective(map_to_clone(graph_copy, original.fetches_.back()), std::move(feeds),
                       options);
}

FlatObjective SecondOrderObjective::widen_objective(const FlatObjective& original) {
  const Graph graph = original.parameters()[0].graph();
  try {
    FlatObjective widened = copy_objective(original, with_float_type(graph, DType::f64));
    Vector gradient(widened.size());
    if (std::isfinite(widened(widened.values(), gradient))) return widened;
  } catch (const Error& error) {
    // A bit cast, or a user's kernel for f32 only.
    if (error.code() != ErrorCode::dtype_mismatch && !is_domain_error(error)) throw;
  }
  return copy_objective(original, graph.clone());
}

SecondOrderObjective::SecondOrderObjective(const FlatObjective& original)
    : objective_(widen_objective(original)) {
  for (const Variable& parameter : objective_.parameters()) {
    directions_.push_back(GraphData::of(parameter).add(
        {.type = parameter.type(), .kind = VariableKind::placeholder}));
  }
  try {
    products_ =
        hessian_vector_product(objective_.fetches_.back(), objective_.parameters(), directions_);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_differentiable && !is_domain_error(error)) throw;
  }
}

Vector SecondOrderObjective::multiply_exactly(const Vector& values,
                                              std::span<const double> direction) const {
  objective_.set_values(values);
  Feeds feeds = objective_.feeds_;
  for (const Variable& placeholder : directions_) {
    const std::span part = direction.first(placeholder.shape().element_count());
    feeds.push_back(
        {placeholder, Tensor::borrow(part, placeholder.shape()).cast(placeholder.dtype())});
    direction = direction.subspan(part.size());
  }
  Vector product;
  for (const Tensor& part : objective_.executor_.run(products_, feeds))
    std::ranges::copy(part.to_vector<double>(), std::back_inserter(product));
  return product;
}

Vector SecondOrderObjective::multiply_by_differences(const Vector& values,
                                                     const Vector& direction) const {
  using minimization::add_scaled;
  double max_relative_change = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    max_relative_change =
        std::max(max_relative_change, std::abs(direction[i] / (values[i] != 0 ? values[i] : 1)));
  }
  if (max_relative_change == 0) return direction;
  const double step = std::cbrt(get_machine_epsilon(objective_.parameters())) / max_relative_change;
  Vector after(values.size());
  Vector before(values.size());
  objective_(add_scaled(values, step, direction), after);
  objective_(add_scaled(values, -step, direction), before);
  return minimization::scale_vector(add_scaled(std::move(after), -1, before), 0.5 / step);
}

Vector SecondOrderObjective::multiply_hessian(const Vector& values, const Vector& direction) const {
  for (const bool is_exact : {true, false}) {
    if (is_exact && products_.empty()) continue;
    try {
      Vector product = is_exact ? multiply_exactly(values, direction)
                                : multiply_by_differences(values, direction);
      if (minimization::are_all_finite(product)) return product;
    } catch (const Error& error) {
      if (!is_domain_error(error)) throw;
    }
  }
  return minimization::scale_vector(direction, std::numeric_limits<double>::quiet_NaN());
}

}  // namespace gradgraph

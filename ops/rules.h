// What the op families share in writing builders, shape rules and gradient rules. Not installed.
#pragma once

#include <absl/functional/function_ref.h>

#include <limits>

#include "base/fail.h"
#include "registry.h"

namespace gradgraph {

void register_activation_ops(OpRegistry& registry);
void register_arithmetic_ops(OpRegistry& registry);
void register_attention_ops(OpRegistry& registry);
void register_bitwise_ops(OpRegistry& registry);
void register_control_flow_ops(OpRegistry& registry);
void register_convolution_ops(OpRegistry& registry);
void register_cumulative_ops(OpRegistry& registry);
void register_decomposition_ops(OpRegistry& registry);
void register_image_ops(OpRegistry& registry);
void register_indexing_ops(OpRegistry& registry);
void register_linear_algebra_ops(OpRegistry& registry);
void register_logic_ops(OpRegistry& registry);
void register_loss_ops(OpRegistry& registry);
void register_math_ops(OpRegistry& registry);
void register_normalization_ops(OpRegistry& registry);
void register_patch_ops(OpRegistry& registry);
void register_pooling_ops(OpRegistry& registry);
void register_random_ops(OpRegistry& registry);
void register_recurrent_ops(OpRegistry& registry);
void register_reduction_ops(OpRegistry& registry);
void register_scan_ops(OpRegistry& registry);
void register_scatter_ops(OpRegistry& registry);
void register_shaping_ops(OpRegistry& registry);
void register_sorting_ops(OpRegistry& registry);
void register_special_ops(OpRegistry& registry);
void register_state_ops(OpRegistry& registry);

// Builders

/// A slice's bound that lies beyond every axis.
inline constexpr std::int64_t unbounded_stop = std::numeric_limits<std::int64_t>::max();

/// Lets a rule return one variable or several.
struct Results : Variables {
  Results(Variable only) : Variables{std::move(only)} {}
  Results(Variables all) : Variables(std::move(all)) {}
};

/// `call_op` for an op with one output.
Variable make(std::string_view name, ListView<Variable> inputs,
              ListView<NamedAttribute> attributes = {});
/// Gives numbers the dtype of the first variable among the operands.
Variables resolve(ListView<const Operand*> operands);
/// A constant list or number in the graph of `graph_source`.
Variable make_list_constant(const Variable& graph_source, const Integers& values);
Variable make_scalar_like(const Variable& like, double value);
/// The size of one axis in a run, as a list of one integer.
Variable get_axis_size(const Variable& x, std::int64_t axis);

/// Integers as i64. Throws for other dtypes.
Variable as_indices(const Variable& x);

/// Throws unless it is from 0 to 1.
void require_fraction(std::string_view what, double value);

/// Calls the user's function, whose nodes get the user's source locations.
template <class Function, class... Arguments>
auto call_user_function(const Function& function, const Arguments&... arguments) {
  const LocationScope user_locations(std::source_location{});
  return function(arguments...);
}

// Shape rules

inline std::int64_t get_axis_attribute(const Node& node) {
  return node.attribute<std::int64_t>("axis");
}

void require_indices(const Variable& x);
/// The partial shape of input 0 after the axes in input 1 are inserted (`sign` 1) or removed (-1).
Shape infer_rank_after_axes(const Node& node, int sign);
/// What is known of the one size that a static input holds.
Dim infer_static_size(const Node& node, std::size_t input);

enum class Accepts : std::uint8_t { anything, numbers, floats, integers, booleans };

/// The dtype that inputs [first, last) share. Throws if they differ or it is not accepted.
DType common_dtype(const Node& node, Accepts accepts, std::size_t first = 0,
                   std::size_t last = SIZE_MAX);
/// NumPy's rule.
Shape broadcast_shapes(const Shape& a, const Shape& b);
/// The more specific of two dimensions that must be equal. `what` is a plural noun phrase.
Dim merge(const Dim& a, const Dim& b, std::string_view what);
/// What is known of the shape that a static input holds.
Shape infer_static_shape(const Node& node, std::size_t input);
/// The dimensions of an input that must have this rank.
std::vector<Dim> require_dims(const Node& node, std::size_t input, int rank, std::string_view what);
/// Throws unless the input can have this shape.
void require_shape(const Node& node, std::size_t input, const Shape& expected,
                   std::string_view what);
/// Throws unless `from` can broadcast to exactly `to`.
void require_broadcast(const Shape& from, const Shape& to);
/// For each axis below `rank`, whether it is listed. Throws on a repeat.
std::vector<bool> get_axis_mask(const Integers& axes, int rank);

// Gradient rules

using DiffRule = std::function<Variables(const DiffContext&)>;

/// Runs `rule` for each input whose gradient is requested.
DiffRule each_input(std::function<Variable(const DiffContext&, std::size_t input)> rule);
/// For ops that are constant wherever they are differentiable.
Variables no_gradient(const DiffContext& context);

/// Replaces each undefined `gradients[i]` with zeros like `variables[i]`.
Variables fill_undefined_with_zeros(Variables gradients, ListView<Variable> variables);

/// For each element of x, the product of the others in its group, also where some are 0. The two
/// functions give each element its group's sum and product.
Variable multiply_others(const Variable& x, absl::FunctionRef<Variable(const Variable&)> group_sum,
                         absl::FunctionRef<Variable(const Variable&)> group_product);

// Families

/// An op on (base, indices, updates) along an axis.
DifferentialFunction make_scatter_op(std::string name, Accepts accepts, DiffRule do_diff);

/// An op over broadcast inputs of one dtype, whose result has that dtype or else `result`.
DifferentialFunction elementwise(std::string name, int inputs, Accepts accepts, DiffRule do_diff,
                                 std::optional<DType> result = std::nullopt);

/// A function of floats, given its derivative in terms of its input x and output y.
DifferentialFunction smooth_unary(std::string name,
                                  Variable (*derivative)(const Variable& x, const Variable& y),
                                  Variable (*decompose)(const Variable& x) = nullptr);

}  // namespace gradgraph

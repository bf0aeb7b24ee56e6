#include "executor/ir/elementwise_op.h"

#include <algorithm>
#include <array>

namespace gradgraph::engine {
namespace {

/// The dtypes for which the graph op of the same name translates to a function.
enum class Domain : std::uint8_t { no_graph_op, all, floats, integers };

struct Traits {
  ElementwiseOp op;
  std::string_view name;
  Domain domain;
};

using enum ElementwiseOp;
constexpr auto traits = std::to_array<Traits>({
    {none, "", Domain::no_graph_op},
    {cast, "cast", Domain::no_graph_op},
    {copy, "copy", Domain::no_graph_op},
    {polygamma, "polygamma", Domain::no_graph_op},
    {uniform, "uniform", Domain::no_graph_op},
    {pair_in_bf16, "pair_in_bf16", Domain::no_graph_op},
    {multiply_add, "multiply_add", Domain::no_graph_op},
    {multiply_subtract, "multiply_subtract", Domain::no_graph_op},
    {subtract_product, "subtract_product", Domain::no_graph_op},
    {chain, "chain", Domain::no_graph_op},
    {abs, "abs", Domain::all},
    {negative, "negative", Domain::all},
    {sign, "sign", Domain::all},
    {add, "add", Domain::all},
    {subtract, "subtract", Domain::all},
    {multiply, "multiply", Domain::all},
    {divide, "divide", Domain::all},
    {maximum, "maximum", Domain::all},
    {minimum, "minimum", Domain::all},
    {equal, "equal", Domain::all},
    {not_equal, "not_equal", Domain::all},
    {less, "less", Domain::all},
    {less_equal, "less_equal", Domain::all},
    {where, "where", Domain::all},
    {ceil, "ceil", Domain::floats},
    {cos, "cos", Domain::floats},
    {erf, "erf", Domain::floats},
    {erfcx, "erfcx", Domain::floats},
    {exp, "exp", Domain::floats},
    {expm1, "expm1", Domain::floats},
    {floor, "floor", Domain::floats},
    {gelu, "gelu", Domain::floats},
    {gelu_derivative, "gelu_derivative", Domain::floats},
    {lgamma, "lgamma", Domain::floats},
    {log, "log", Domain::floats},
    {log1p, "log1p", Domain::floats},
    {relu, "relu", Domain::floats},
    {round, "round", Domain::floats},
    {sigmoid, "sigmoid", Domain::floats},
    {sin, "sin", Domain::floats},
    {sqrt, "sqrt", Domain::floats},
    {tanh, "tanh", Domain::floats},
    {atan2, "atan2", Domain::floats},
    {fmod, "fmod", Domain::floats},
    {multiply_or_zero, "multiply_or_zero", Domain::floats},
    {pow, "pow", Domain::floats},
    {relu_gradient, "relu_gradient", Domain::floats},
    {bit_count, "bit_count", Domain::integers},
    {bitwise_and, "bitwise_and", Domain::integers},
    {bitwise_or, "bitwise_or", Domain::integers},
    {bitwise_xor, "bitwise_xor", Domain::integers},
    {shift_left, "shift_left", Domain::integers},
    {shift_right, "shift_right", Domain::integers},
});

}  // namespace

std::string_view get_name(ElementwiseOp op) {
  return std::ranges::find(traits, op, &Traits::op)->name;
}

std::optional<ElementwiseOp> find_elementwise_op(std::string_view name, DType dtype) {
  const auto* found = std::ranges::find(traits, name, &Traits::name);
  const Domain domain = is_floating(dtype) ? Domain::floats : Domain::integers;
  if (found == traits.end() || (found->domain != Domain::all && found->domain != domain))
    return std::nullopt;
  return found->op;
}

}  // namespace gradgraph::engine

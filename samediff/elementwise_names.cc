// ND4J's transforms, scalar ops and broadcasts, and our element-wise functions, by name.

#include <absl/strings/str_cat.h>

#include <cmath>
#include <numbers>
#include <set>

#include "autodiff/derivatives.h"
#include "autodiff/gradients.h"
#include "graph/convert.h"
#include "ops/extent.h"
#include "ops/ops.h"
#include "ops/rules.h"
#include "samediff/catalog.h"

namespace gradgraph::samediff {
namespace {

using enum OpType;
using Unary = Variable (*)(const Input&);
using Binary = Variable (*)(const Operand&, const Operand&);

constexpr Counts one_optional_float{.floats = {0, 1}};

Variable reverse_subtract(const Operand& a, const Operand& b) { return b - a; }
Variable reverse_divide(const Operand& a, const Operand& b) { return b / a; }
Variable broadcast_second(const Operand& a, const Operand& b) {
  const Variables both = resolve({&a, &b});
  return broadcast_like(both[1], both[0] == both[1]);
}

/// C's `round`.
Variable round_half_away(const Input& x) {
  const Variable truncated = trunc(x);
  return where(abs(x - truncated) >= 0.5, truncated + sign(x), truncated);
}

/// ND4J cubes the coefficient together with x, so this is not `gelu_tanh`.
Variable build_precise_gelu(const Input& x) {
  return x * sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + cube(0.044715 * x)));
}

/// C's `remainder`: x - n * y, where n is x / y rounded to the nearest integer, and to even on a
/// tie. Every operation here is exact.
Variable build_ieee_remainder(const Call& call) {
  const DType dtype = is_integer(call[0].dtype()) ? DType::f64 : call[0].dtype();
  if (dtype != call[0].dtype() && call.get_float(0) == 0)
    fail(ErrorCode::division_by_zero, "the scalar is 0, and x has the dtype ", call[0].dtype());
  const Variable x = cast(call[0], dtype);
  const Variable y =
      abs(cast(Operand(call.get_float(0)).resolve(x.graph(), call[0].dtype()), dtype));
  const Variable residue = fmod(where(x < 0, -x, x), 2 * y);
  const Variable reduced = residue - y;
  const Variable magnitude =
      where(2 * residue <= y, residue, where(2 * reduced < y, reduced, reduced - y));
  return cast(where(x < 0, -magnitude, magnitude), call[0].dtype());
}

Variable build_clip_by_value(const Call& call) {
  const std::size_t float_count = call.arguments.floats.size();
  if (float_count == 2) return clip(call[0], call.get_float(0), call.get_float(1));
  if (float_count == 0 && call.inputs.size() == 3) return clip(call[0], call[1], call[2]);
  fail(ErrorCode::invalid_argument,
       "it needs at least 2 float arguments, or else its bounds as inputs 1 and 2, but was given ",
       float_count, " float arguments and ", call.inputs.size(), " inputs");
}

/// Each element has its own order, and our op has one, so this selects among the distinct orders.
Variable build_polygamma(const Call& call) {
  require_broadcast(call[0].shape(), call[1].shape());
  const std::vector<double> values = call.read_value(0).to_vector<double>();
  for (const double order : values) {
    if (order != std::floor(order))
      fail(ErrorCode::invalid_argument, "the orders must be integers, not ", order);
  }
  Variable result = zeros_like(call[1]);
  for (const double order : std::set(values.begin(), values.end()))
    result = where(call[0] == order, polygamma(call[1], convert<std::int64_t>(order)), result);
  return result;
}

/// The slopes have x's shape without its first axis, and size 1 along the shared axes.
Variable build_prelu(const Call& call) {
  const Shape& shape = call[0].shape();
  if (!shape.has_rank() || (shape.rank() < 2 && call.get_integers().empty()))
    return prelu(call[0], call[1]);
  const int rank = shape.rank();
  Extents sizes = extents(call[0], 1);
  for (const std::int64_t given : call.get_integers()) {
    const std::int64_t axis = given > 0 ? given : given + rank - 1;  // Not the usual + rank.
    if (axis < 1 || axis >= rank)
      fail(ErrorCode::out_of_range, "the shared axis ", given, " is outside axes 1 to ", rank - 1);
    sizes[axis - 1] = 1;
  }
  const bool is_broadcast = call.get_integers().empty() &&
                            (!call[1].shape().is_known() ||
                             element_count(sizes).known() != call[1].shape().element_count());
  return prelu(call[0], is_broadcast ? call[1] : reshaped(call[1], sizes));
}

/// ND4J's returns the value and writes nothing. A parameter is also written, as by `gg::assign`.
Variable build_assign(const Call& call) {
  return call[0].kind() == VariableKind::parameter ? assign(call[0], call[1])
                                                   : broadcast_second(call[0], call[1]);
}

void add_transforms(EntryTable& table) {
  for (const auto [names, function] :
       NamedFunctions<Unary>{{"negative neg", negative},
                             {"square", square},
                             {"cube", cube},
                             {"bitwise_not", bitwise_not},
                             {"oneminus", [](const Input& x) { return 1 - x; }},
                             {"timesoneminus", [](const Input& x) { return x * (1 - x); }},
                             {"ones_like ones", ones_like},
                             {"zeros_like", zeros_like}})
    table.add(names, same_transform, {}, "",
              [function](const Call& call) { return function(call[0]); });
  for (const auto [names, function] :
       NamedFunctions<Unary>{{"reciprocal", reciprocal},
                             {"rsqrt", rsqrt},
                             {"tan", tan},
                             {"trunc", trunc},
                             {"digamma", digamma},
                             {"normal_cdf", normal_cdf},
                             {"selu", selu},
                             {"silu swish", silu},
                             {"mish", mish},
                             {"softsign", softsign},
                             {"round", round_half_away},
                             {"gelu", gelu_sigmoid},
                             {"precise_gelu", build_precise_gelu},
                             {"hard_tanh hardtanh", hard_tanh},
                             {"log_sigmoid logsigmoid", log_sigmoid},
                             {"gelu_tanh", gelu_tanh},
                             {"gelu_sigmoid", gelu_sigmoid},
                             {"rational_tanh rationaltanh", rational_tanh},
                             {"rectified_tanh rectifiedtanh", rectified_tanh}})
    table.add(names, float_transform, {}, "",
              [function](const Call& call) { return function(call[0]); });
  for (const auto [names, function] : NamedFunctions<Unary>{{"is_nan isnan", is_nan},
                                                            {"is_finite isfinite", is_finite},
                                                            {"is_infinite isinf", is_infinite}})
    table.add(names, custom, {}, "", [function](const Call& call) { return function(call[0]); });

  const auto apply_cutoff = [](const Call& call) {
    return call.get_float(0) == 0 ? relu(call[0]) : maximum(call[0], call.get_float(0));
  };
  table.add("relu", float_transform, one_optional_float, "f: [cutoff]", apply_cutoff);
  table.add("relu6", float_transform, one_optional_float, "f: [cutoff]",
            [=](const Call& call) { return where(call[0] >= 6, 6, apply_cutoff(call)); });
  table.add("heaviside step", same_transform, one_optional_float, "f: [cutoff]",
            [](const Call& call) { return heaviside(call[0], call.get_float(0)); });
  table.add("leaky_relu lrelu leakyrelu", float_transform, one_optional_float, "f: [slope]",
            [](const Call& call) { return leaky_relu(call[0], call.get_float(0, 0.01)); });
  table.add("elu", float_transform, one_optional_float, "f: [alpha]",
            [](const Call& call) { return elu(call[0], call.get_float(0, 1)); });
  table.add("hard_sigmoid hardsigmoid", float_transform, one_optional_float, "f: [slope]",
            [](const Call& call) { return hard_sigmoid(call[0], call.get_float(0, 0.2)); });
  table.add("pow", broadcast, {.floats = {1}}, "f: exponent; or two inputs",
            [](const Call& call) { return pow(call[0], call.get_float(0)); });
  table.add("clipbyvalue", same_transform, {.inputs = {1, 3}, .floats = {0, 2}},
            "x, [low, high]; f: [low, high]", build_clip_by_value);
  table.add("polygamma", float_transform, {.inputs = {2}}, "orders, x; or x with i: order",
            build_polygamma);
  table.add("stabilize", float_transform, one_optional_float, "f: [k]", [](const Call& call) {
    const double bound = 3.79297773665 / std::abs(call.get_float(0, 1));
    return clip(call[0], -bound, bound);
  });
  table.add("softmax", float_transform, {.integers = {0, 1}}, "i: [axis]",
            [](const Call& call) { return softmax(call[0], call.get_integer(0, -1)); });
  table.add("log_softmax logsoftmax", float_transform, {.integers = {0, 1}}, "i: [axis]",
            [](const Call& call) { return log_softmax(call[0], call.get_integer(0, -1)); });
  table.add("maxout", accumulation, one_optional_float, "f: [group size along the last axis = 2]",
            [](const Call& call) {
              const auto pieces = convert<std::int64_t>(call.get_float(0, 2));
              return max(
                  reshaped(call[0], concat_extents(extents(call[0], 0, call[0].shape().rank() - 1),
                                                   {extent(call[0], -1) / pieces, pieces})),
                  -1);
            });
}

/// These give the derivative at x, multiplied by the second input if there is one.
void add_derivatives(EntryTable& table) {
  constexpr Counts counts{.inputs = {1, 2}};
  const auto scale_by_gradient = [](const Call& call, const Variable& slope) {
    return call.has_input(1) ? multiply_or_zero(call[1], slope) : slope;
  };
  for (const auto [names, function] : NamedFunctions<Unary>{
           {"sigmoidderivative", sigmoid},
           {"tanhderivative", tanh},
           {"hardtanhderivative", hard_tanh},
           {"softsignderivative", softsign},
           {"hard_sigmoidderivative", [](const Input& x) { return hard_sigmoid(x); }}}) {
    table.add(names, gradient, counts, "x, [gradient]", [=](const Call& call) {
      return scale_by_gradient(call,
                               derivative([=](const Variable& x) { return function(x); }, call[0]));
    });
  }
  table.add("leakyreluderivative", gradient, {.inputs = {1, 2}, .floats = {0, 1}},
            "x, [gradient]; f: [slope]", [=](const Call& call) {
              const Variable slope = derivative(
                  [&](const Variable& x) { return leaky_relu(x, call.get_float(0, 0.01)); },
                  call[0]);
              return scale_by_gradient(call, where(call[0] == 0, 1, slope));
            });
  table.add("softmaxderivative", gradient, counts, "x, [gradient]", [](const Call& call) {
    const Variable x = identity(call[0]);
    const Variable y = softmax(x);
    return call.has_input(1) ? gradients(y, {x}, call[1])[0] : y * (1 - y);
  });
  table.add("gradientbackwards", gradient, {.inputs = {2}}, "x, gradient",
            [](const Call& call) { return broadcast_second(call[0], call[1]); });
}

/// Reshapes y to broadcast along the listed axes of x. By default those are the last axes.
Variable align_second_operand(const Call& call) {
  if (call.get_integers().empty()) return call[1];
  const std::vector<bool> chosen = get_axis_mask(call.get_integers(), call[0].shape().rank());
  Extents sizes;
  for (int axis = 0; axis < std::ssize(chosen); ++axis)
    sizes.push_back(chosen[axis] ? extent(call[0], axis) : 1);
  return reshaped(call[1], sizes);
}

void add_binary_ops(EntryTable& table) {
  for (const auto [names, function] :
       NamedFunctions<Binary>{{"subtract sub", subtract},
                              {"multiply mul", multiply},
                              {"divide div realdiv", divide},
                              {"reversesubtract rsub", reverse_subtract},
                              {"reversedivide rdiv", reverse_divide},
                              {"set", broadcast_second},
                              {"squared_difference squaredsubtract", squared_difference},
                              {"floor_divide floordiv", floor_divide},
                              {"floor_mod floormod mod", floor_mod},
                              {"equal equals", equal},
                              {"not_equal not_equals", not_equal},
                              {"greater", greater},
                              {"greater_equal", greater_equal},
                              {"rotate_left", rotate_left},
                              {"rotate_right", rotate_right}})
    table.add(names, broadcast, {.inputs = {2}}, "",
              [function](const Call& call) { return function(call[0], call[1]); });
  table.add("logical_xor", broadcast, {.inputs = {2}}, "",
            [](const Call& call) { return logical_xor(call[0], call[1]); });
  table.add("prelu", broadcast, {.inputs = {2}, .integers = {0, unlimited}},
            "x, slopes; i: [shared axes...]", build_prelu);
  table.add("assign", broadcast, {.inputs = {2}}, "x, y", build_assign);
  table.add("remainder_scalar", scalar, {.floats = {1}}, "f: scalar", build_ieee_remainder);

  const NamedFunctions<Binary> arithmetic{
      {"add", add},    {"sub", subtract},          {"mul", multiply},
      {"div", divide}, {"rsub", reverse_subtract}, {"rdiv", reverse_divide}};
  const NamedFunctions<Binary> scalar_only{{"max", maximum},
                                           {"min", minimum},
                                           {"fmod", fmod},
                                           {"equals", equal},
                                           {"notequals", not_equal},
                                           {"greaterthan", greater},
                                           {"greaterthanorequal", greater_equal},
                                           {"lessthan", less},
                                           {"lessthanorequal", less_equal}};
  const NamedFunctions<Binary> broadcast_only{{"copy", broadcast_second}};
  for (const NamedFunctions<Binary> list : {arithmetic, scalar_only}) {
    for (const auto [name, function] : list)
      table.add(absl::StrCat(name, "_scalar"), scalar, {.floats = {1}}, "f: scalar",
                [function](const Call& call) { return function(call[0], call.get_float(0)); });
  }
  for (const NamedFunctions<Binary> list : {arithmetic, broadcast_only}) {
    for (const auto [name, function] : list) {
      table.add(
          absl::StrCat("broadcast", name), broadcast, {.inputs = {2}, .integers = {0, unlimited}},
          "i: [the axes of x that y has...]",
          [function](const Call& call) { return function(call[0], align_second_operand(call)); });
    }
  }
}

}  // namespace

void add_elementwise_entries(EntryTable& table) {
  add_transforms(table);
  add_derivatives(table);
  add_binary_ops(table);
}

}  // namespace gradgraph::samediff

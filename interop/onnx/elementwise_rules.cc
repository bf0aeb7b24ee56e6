// Element-wise ops, reductions, matmuls and random ops.

#include <limits>

#include "interop/branches.h"
#include "interop/onnx/rules.h"
#include "interop/quantization.h"

namespace gradgraph::interop {
namespace {

template <class Function>
using NamedFunctions = std::initializer_list<std::pair<std::string_view, Function>>;
constexpr double infinity = std::numeric_limits<double>::infinity();

/// Before opset 7, the second input is aligned with the first starting at `axis`.
Variable get_second_operand(ForeignNode& node, Role role = Role::weight) {
  node.flag("broadcast");
  Variable b = node.input(1, role);
  const std::optional<std::int64_t> axis = node.find<std::int64_t>("axis");
  if (!axis) return b;
  return expand_dims(b, axis_range(normalize_axis(*axis, node[0].shape().rank()) +
                                       b.shape().rank() - node[0].shape().rank(),
                                   0));
}

Variable import_clip(ForeignNode& node) {
  const auto get_bound = [&](const char* attribute, std::size_t input, double default_value) {
    return node.has(input) ? node.setting(input)
                           : make_scalar_like(node[0], node.real(attribute, default_value));
  };
  return clip(node[0], get_bound("min", 1, -infinity), get_bound("max", 2, infinity));
}

/// Before opset 13, these ops flatten all axes from `axis` to the last.
Variable apply_along_axis(ForeignNode& node, Variable (*function)(const Input&, std::int64_t)) {
  const Variable x = node[0];
  const std::int64_t axis = node.integer("axis", node.version < 13 ? 1 : -1);
  if (node.version >= 13 || axis == -1 || (x.shape().has_rank() && axis == x.shape().rank() - 1))
    return function(x, axis);
  return reshape(function(flatten(x, axis), 1), shape_of(x));
}

void add_activations(RuleTable& table) {
  table.add("Clip", import_clip);
  table.add("LeakyRelu",
            [](ForeignNode& node) { return leaky_relu(node[0], node.real("alpha", 0.01F)); });
  table.add("PRelu", [](ForeignNode& node) {
    return prelu(node[0],
                 node.version < 7 && node[1].shape().rank() == 1 && node[0].shape().rank() > 1
                     ? align_to_axis(node[1], 1, node[0].shape().rank())
                     : node[1]);
  });
  table.add("Elu", [](ForeignNode& node) { return elu(node[0], node.real("alpha", 1)); });
  table.add("Selu", [](ForeignNode& node) {
    return node.real("gamma", 1.0507009873554805) *
           elu(node[0], node.real("alpha", 1.6732632423543772));
  });
  table.add("HardSigmoid", [](ForeignNode& node) {
    return clip(node[0] * node.real("alpha", 0.2F) + node.real("beta", 0.5), 0, 1);
  });
  table.add("HardSwish", [](ForeignNode& node) { return hard_swish(node[0]); });
  table.add("Gelu", [](ForeignNode& node) {
    return node.choice("approximate", {"none", "tanh"}) == "none" ? gelu(node[0])
                                                                  : gelu_tanh(node[0]);
  });
  table.add("Softmax", [](ForeignNode& node) { return apply_along_axis(node, softmax); });
  table.add("LogSoftmax", [](ForeignNode& node) { return apply_along_axis(node, log_softmax); });
  table.add("Hardmax", [](ForeignNode& node) {
    return apply_along_axis(
        node, [](const Input& x, std::int64_t axis) { return cast(is_max(x, axis), x.dtype()); });
  });
}

/// `matmul` takes an operand of unknown rank for a matrix, but the first one may be a vector.
Variable import_matmul(ForeignNode& node) {
  const Variable a = node[0];
  const Variable b = node[1];
  if (a.shape().has_rank() || !b.shape().has_rank()) return matmul(a, b);
  if (b.shape().rank() <= 2) return squeeze(matmul(expand_dims(a, 0), b), 0);
  return build_conditional(
      rank_of(a) == 1, [&] { return Variables{matmul(assume_rank(a, 1), b)}; },
      [&] { return Variables{matmul(a, b)}; })[0];
}

void add_arithmetic(RuleTable& table) {
  using Binary = Variable (*)(const Operand&, const Operand&);
  for (const auto [op, function] : NamedFunctions<Binary>{{"Add", add},
                                                          {"Sub", subtract},
                                                          {"Mul", multiply},
                                                          {"Div", divide},
                                                          {"Equal", equal},
                                                          {"Less", less},
                                                          {"LessOrEqual", less_equal},
                                                          {"Greater", greater},
                                                          {"GreaterOrEqual", greater_equal},
                                                          {"BitwiseAnd", bitwise_and},
                                                          {"BitwiseOr", bitwise_or},
                                                          {"BitwiseXor", bitwise_xor}})
    table.add(
        op, [function](ForeignNode& node) { return function(node[0], get_second_operand(node)); });
  for (const auto [op, function] : NamedFunctions<decltype(&logical_and)>{
           {"And", logical_and}, {"Or", logical_or}, {"Xor", logical_xor}})
    table.add(
        op, [function](ForeignNode& node) { return function(node[0], get_second_operand(node)); });
  for (const auto [op, function] :
       NamedFunctions<decltype(&logical_not)>{{"Not", logical_not},
                                              {"BitwiseNot", bitwise_not},
                                              {"IsNaN", is_nan},
                                              {"Det", determinant}})
    table.add(op, [function](ForeignNode& node) { return function(node[0]); });
  table.add("Pow", [](ForeignNode& node) {
    return build_pow(node[0], get_second_operand(node, Role::setting));
  });
  table.add("Mod", [](ForeignNode& node) {
    return node.flag("fmod") ? fmod(node[0], node[1]) : floor_mod(node[0], node[1]);
  });
  table.add("BitShift", [](ForeignNode& node) {
    return node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? shift_left(node[0], node[1])
                                                                 : shift_right(node[0], node[1]);
  });
  table.add("IsInf", [](ForeignNode& node) {
    const auto equals_if_enabled = [&](const char* attribute, double value) {
      return node[0] == (node.flag(attribute, true) ? value : std::nan(""));
    };
    return logical_or(equals_if_enabled("detect_negative", -infinity),
                      equals_if_enabled("detect_positive", infinity));
  });
  table.add("Sum", [](ForeignNode& node) { return add_n(node.all_inputs()); });
  table.add("Mean", [](ForeignNode& node) { return mean_n(node.all_inputs()); });
  table.add("Max", [](ForeignNode& node) { return maximum_n(node.all_inputs()); });
  table.add("Min", [](ForeignNode& node) {
    Variable result = node[0];
    for (const Variable& other : node.all_inputs(1)) result = minimum(result, other);
    return result;
  });
  table.add("Where", [](ForeignNode& node) { return where(node[0], node[1], node[2]); });
  table.add("Cast CastLike", [](ForeignNode& node) {
    node.ignore({"saturate", "round_mode"});  // Both are for 8-bit floats.
    const DType dtype = node.op == "Cast" ? convert_onnx_dtype(node.required<std::int64_t>("to"))
                                          : node.setting(1).dtype();
    return is_floating(dtype) ? to_float(node[0], dtype) : cast(node[0], dtype);
  });
  table.add("BitCast", [](ForeignNode& node) {
    return bit_cast(node[0], convert_onnx_dtype(node.required<std::int64_t>("to")));
  });

  table.add("MatMul", import_matmul);
  table.add("Einsum", [](ForeignNode& node) {
    return einsum(node.required<std::string>("equation"), node.all_inputs());
  });
  table.add("Gemm", [](ForeignNode& node) {
    node.flag("broadcast");
    const auto scale_by = [&](const Variable& x, double factor) {
      return factor == 1 ? x : x * factor;
    };
    const Variable product = scale_by(matmul(node.flag("transA") ? transpose(node[0]) : node[0],
                                             node.flag("transB") ? transpose(node[1]) : node[1]),
                                      node.real("alpha", 1));
    const double beta = node.real("beta", 1);
    // As in BLAS, C is not read if beta is 0.
    return node.has(2) && beta != 0 ? product + scale_by(node[2], beta) : product;
  });
}

/// ONNX reduces integers with the float ops too, and truncates.
template <class Reduce>
Variable reduce_as_float(const Variable& x, const Reduce& reduce) {
  return is_floating(x.dtype()) ? reduce(x) : cast(reduce(cast(x, DType::f64)), x.dtype());
}

void add_reductions(RuleTable& table) {
  using Reduce = Variable (*)(const Input&, const Axes&, ReduceOptions);
  const auto add_reduction = [&](std::string_view op, Reduce function, bool needs_floats) {
    table.add(op, [=](ForeignNode& node) {
      const std::optional<Variable> list = get_list_argument(node, "axes", 1);
      const bool empty_is_noop = node.flag("noop_with_empty_axes");
      const bool has_unknown_length = list && !list->shape().is_known();
      if (has_unknown_length && !empty_is_noop)
        fail(ErrorCode::shape_mismatch, "the number of axes must be known");
      const Axes axes = has_unknown_length || (list && list->shape().element_count() > 0)
                            ? Axes(*list)
                        : empty_is_noop ? Axes(Integers())
                                        : Axes();
      const auto reduce = [&](const Variable& x) {
        return function(x, axes, {node.flag("keepdims", true)});
      };
      return needs_floats ? reduce_as_float(node[0], reduce) : reduce(node[0]);
    });
  };
  for (const auto [op, function] : NamedFunctions<Reduce>{{"ReduceSum", sum},
                                                          {"ReduceProd", prod},
                                                          {"ReduceMax", max},
                                                          {"ReduceMin", min},
                                                          {"ReduceL1", sum_abs},
                                                          {"ReduceSumSquare", squared_norm}})
    add_reduction(op, function, false);
  for (const auto [op, function] : NamedFunctions<Reduce>{
           {"ReduceMean", mean},
           {"ReduceL2", norm},
           {"ReduceLogSumExp", logsumexp},
           {"ReduceLogSum", [](const Input& x, const Axes& axes, ReduceOptions options) {
              return log(sum(x, axes, options));
            }}})
    add_reduction(op, function, true);
  table.add("ArgMax ArgMin", [](ForeignNode& node) {
    const auto function = node.op == "ArgMax" ? argmax : argmin;
    const std::int64_t axis = node.integer("axis", 0);
    const ReduceOptions options{node.flag("keepdims", true)};
    if (!node.flag("select_last_index")) return function(node[0], axis, options);
    return axis_size(node[0], axis) - 1 - function(flip(node[0], {axis}), axis, options);
  });
  table.add("CumSum CumProd", [](ForeignNode& node) {
    const CumulativeOptions options{node.flag("exclusive"), node.flag("reverse")};
    return dispatch_on_axis(node.setting(1), node[0].shape().rank(), [&](std::int64_t axis) {
      return (node.op == "CumSum" ? cumsum : cumprod)(node[0], axis, options);
    });
  });
}

/// Random ops use the graph's seed. ONNX does not specify the generator, so a node's seed
/// determines no values.
void add_random_ops(RuleTable& table) {
  const auto get_output_type = [](ForeignNode& node) {
    node.ignore({"seed"});
    const std::optional<std::int64_t> dtype = node.find<std::int64_t>("dtype");
    if (node.inputs.empty())
      return Like(node.graph, node.required<Integers>("shape"),
                  dtype ? convert_onnx_dtype(*dtype) : DType::f32);
    return Like(shape_of(node.setting(0)),
                dtype ? convert_onnx_dtype(*dtype) : node.setting(0).dtype());
  };
  table.add("RandomUniform RandomUniformLike", [=](ForeignNode& node) {
    return random_uniform(get_output_type(node), node.real("low", 0), node.real("high", 1));
  });
  table.add("RandomNormal RandomNormalLike", [=](ForeignNode& node) {
    return random_normal(get_output_type(node), node.real("mean", 0), node.real("scale", 1));
  });
  table.add("Bernoulli",
            [=](ForeignNode& node) { return random_bernoulli(get_output_type(node), node[0]); });
}

}  // namespace

void add_onnx_elementwise_rules(RuleTable& table) {
  add_activations(table);
  add_arithmetic(table);
  add_reductions(table);
  add_random_ops(table);
}

}  // namespace gradgraph::interop

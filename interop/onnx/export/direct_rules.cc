// Export rules that write ONNX nodes directly.

#include "interop/onnx/export/rules.h"
#include "interop/onnx/tensors.h"
#include "ops/extent.h"
#include "ops/extent_forms.h"
#include "ops/geometry.h"

namespace gradgraph::interop {
namespace {

template <class T>
using Pairs = std::initializer_list<std::pair<const char*, T>>;

std::int64_t get_axis(const ExportedNode& node) { return node.attribute<std::int64_t>("axis"); }
std::int64_t get_flag(const ExportedNode& node, std::string_view name) {
  return node.attribute<bool>(name) ? 1 : 0;
}
std::string write_cast(const ExportedNode& node, const std::string& name, DType dtype) {
  return node.writer.add("Cast", {name}, {{"to", to_onnx(dtype)}});
}

/// The names of the inputs, with input 1 cast to i64.
Names write_with_i64_indices(const ExportedNode& node) {
  Names names = node.names;
  if (node.dtype(1) != DType::i64) names[1] = write_cast(node, names[1], DType::i64);
  return names;
}

std::int64_t get_single_axis(const ExportedNode& node) {
  const Integers axes = node.get_integers(1);
  if (axes.size() != 1)
    fail(ErrorCode::invalid_argument, "ONNX takes one axis, not ", format_list(axes));
  return axes[0];
}

void add_elementwise(DirectRules& table) {
  for (const auto [op, onnx_op] : Pairs<const char*>{{"abs", "Abs"},
                                                     {"sign", "Sign"},
                                                     {"floor", "Floor"},
                                                     {"ceil", "Ceil"},
                                                     {"round", "Round"},
                                                     {"negative", "Neg"},
                                                     {"sqrt", "Sqrt"},
                                                     {"exp", "Exp"},
                                                     {"log", "Log"},
                                                     {"sin", "Sin"},
                                                     {"cos", "Cos"},
                                                     {"tanh", "Tanh"},
                                                     {"asin", "Asin"},
                                                     {"acos", "Acos"},
                                                     {"atan", "Atan"},
                                                     {"sinh", "Sinh"},
                                                     {"cosh", "Cosh"},
                                                     {"asinh", "Asinh"},
                                                     {"acosh", "Acosh"},
                                                     {"atanh", "Atanh"},
                                                     {"erf", "Erf"},
                                                     {"relu", "Relu"},
                                                     {"sigmoid", "Sigmoid"},
                                                     {"softplus", "Softplus"},
                                                     {"gelu", "Gelu"},
                                                     {"hard_swish", "HardSwish"},
                                                     {"add", "Add"},
                                                     {"subtract", "Sub"},
                                                     {"multiply", "Mul"},
                                                     {"divide", "Div"},
                                                     {"pow", "Pow"},
                                                     {"maximum", "Max"},
                                                     {"minimum", "Min"},
                                                     {"maximum_n", "Max"},
                                                     {"equal", "Equal"},
                                                     {"less", "Less"},
                                                     {"less_equal", "LessOrEqual"},
                                                     {"logical_and", "And"},
                                                     {"logical_or", "Or"},
                                                     {"logical_not", "Not"},
                                                     {"where", "Where"},
                                                     {"bitwise_and", "BitwiseAnd"},
                                                     {"bitwise_or", "BitwiseOr"},
                                                     {"bitwise_xor", "BitwiseXor"},
                                                     {"matmul", "MatMul"},
                                                     {"determinant", "Det"},
                                                     {"shape_of", "Shape"}})
    table[op] = [onnx_op](const ExportedNode& node) {
      return node.writer.add(onnx_op, node.names);
    };
  table["fmod"] = [](const ExportedNode& node) {
    // Both modes agree for unsigned integers, and ONNX Runtime computes mode 1 in f64.
    return node.writer.add("Mod", node.names,
                           {{"fmod", get_traits(node.dtype(0)).is_signed ? 1 : 0}});
  };
  table["cast"] = [](const ExportedNode& node) {
    return write_cast(node, node.names[0], node.outputs[0].dtype());
  };
  table["softmax"] = [](const ExportedNode& node) {
    return node.writer.add("Softmax", {node.names[0]}, {{"axis", get_single_axis(node)}});
  };
  table["log_softmax"] = [](const ExportedNode& node) {
    return node.writer.add("LogSoftmax", {node.names[0]}, {{"axis", get_single_axis(node)}});
  };
  table["layer_norm"] = [](const ExportedNode& node) {
    return node.writer.add(
        "LayerNormalization", node.names,
        {{"axis", -node.shape(1).rank()}, {"epsilon", node.attribute<double>("epsilon")}});
  };
  table["batch_norm"] = [](const ExportedNode& node) {
    return node.writer.add("BatchNormalization", node.names,
                           {{"epsilon", node.attribute<double>("epsilon")}});
  };
  table["random_uniform"] = [](const ExportedNode& node) {
    return node.writer.add("RandomUniformLike",
                           {node.writer.add("ConstantOfShape", {node.write_list(1)})},
                           {{"dtype", to_onnx(node.outputs[0].dtype())}});
  };
  for (const auto [op, onnx_op] : Pairs<const char*>{{"sum", "ReduceSum"},
                                                     {"prod", "ReduceProd"},
                                                     {"max", "ReduceMax"},
                                                     {"min", "ReduceMin"},
                                                     {"mean", "ReduceMean"},
                                                     {"logsumexp", "ReduceLogSumExp"}}) {
    table[op] = [onnx_op](const ExportedNode& node) {
      const bool has_axes = node.names.size() > 1;
      return node.writer.add(
          onnx_op, has_axes ? Names{node.names[0], node.write_list(1)} : node.names,
          {{"keepdims", get_flag(node, "keep_dims")}, {"noop_with_empty_axes", has_axes ? 1 : 0}});
    };
  }
  for (const auto [op, onnx_op] : Pairs<const char*>{{"argmax", "ArgMax"}, {"argmin", "ArgMin"}})
    table[op] = [onnx_op](const ExportedNode& node) {
      return node.writer.add(
          onnx_op, {node.names[0]},
          {{"axis", get_single_axis(node)}, {"keepdims", get_flag(node, "keep_dims")}});
    };
  table["cumsum"] = [](const ExportedNode& node) {
    return node.writer.add(
        "CumSum", {node.names[0], node.writer.add_constant(Tensor::scalar(get_axis(node)))},
        {{"exclusive", get_flag(node, "exclusive")}, {"reverse", get_flag(node, "reverse")}});
  };
}

/// Size codes that refer to an axis of the input are replaced by that axis's size.
std::string export_reshape(const ExportedNode& node) {
  std::string sizes = node.write_list(1);
  const std::optional<Integers> numbers = node.integers(1);
  const std::optional<Node> source = node.inputs[1].producer();
  if (numbers
          ? std::ranges::any_of(*numbers, [](std::int64_t size) { return size <= first_axis_code; })
          : !source || source->function->name != "shape_of") {
    const std::string zero = node.writer.add_constant(Integers{0});
    const std::string axes =
        node.writer.add("Sub", {node.writer.add_constant(Integers{first_axis_code}), sizes});
    const std::string input_sizes =
        node.writer.add("Concat", {node.writer.add("Shape", {node.names[0]}), zero}, {{"axis", 0}});
    sizes = node.writer.add(
        "Where", {node.writer.add("Less", {axes, zero}), sizes,
                  node.writer.add("Gather", {input_sizes, node.writer.add("Max", {axes, zero})})});
  }
  return node.writer.add("Reshape", {node.names[0], sizes}, {{"allowzero", 1}});
}

/// ScatterElements, because ONNX Runtime's ScatterND races on repeated indices.
std::string export_scatter(const ExportedNode& node, const std::string& reduction) {
  const int rank = node.shape(0).rank();
  const int axis = normalize_axis(get_axis(node), rank);
  const std::string indices = node.writer.add_flatten(write_with_i64_indices(node)[1]);
  const std::string sizes =
      node.writer.add("Concat",
                      {node.writer.add("Shape", {node.names[0]}, {{"end", axis}}),
                       node.writer.add("Shape", {indices}),
                       node.writer.add("Shape", {node.names[0]}, {{"start", axis + 1}})},
                      {{"axis", 0}});
  const std::string aligned_indices =
      axis + 1 == rank
          ? indices
          : node.writer.add("Unsqueeze",
                            {indices, node.writer.add_constant(axis_range(1, rank - axis))});
  return node.writer.add("ScatterElements",
                         {node.names[0], node.writer.add("Expand", {aligned_indices, sizes}),
                          node.writer.add("Reshape", {node.names[2], sizes}, {{"allowzero", 1}})},
                         {{"axis", axis}, {"reduction", reduction}});
}

void add_rearrangements(DirectRules& table) {
  table["reshape"] = export_reshape;
  table["flatten"] = [](const ExportedNode& node) {
    return node.writer.add("Flatten", node.names, {{"axis", get_axis(node)}});
  };
  table["expand_dims"] = [](const ExportedNode& node) {
    return node.writer.add("Unsqueeze", {node.names[0], node.write_list(1)});
  };
  table["squeeze"] = [](const ExportedNode& node) {
    if (node.names.size() == 1) return node.writer.add("Squeeze", node.names);
    return node.integers(1) == Integers()
               ? node.names[0]
               : node.writer.add("Squeeze", {node.names[0], node.write_list(1)});
  };
  table["transpose"] = [](const ExportedNode& node) {
    if (node.names.size() > 1 && node.get_integers(1).empty()) return node.names[0];
    return node.writer.add(
        "Transpose", {node.names[0]},
        node.names.size() > 1 ? OnnxAttributes{{"perm", get_permutation(node)}} : OnnxAttributes());
  };
  table["broadcast_to"] = [](const ExportedNode& node) {
    return node.writer.add("Expand", {node.names[0], node.write_list(1)});
  };
  table["slice"] = [](const ExportedNode& node) {
    return node.integers(3) == Integers()
               ? node.names[0]
               : node.writer.add("Slice", {node.names[0], node.write_list(1), node.write_list(2),
                                           node.write_list(3), node.write_list(4)});
  };
  table["concat"] = [](const ExportedNode& node) {
    return node.writer.add("Concat", node.names, {{"axis", get_axis(node)}});
  };
  table["split"] = [](const ExportedNode& node) {
    if (node.names.size() > 1)
      return node.writer.add("Split", {node.names[0], node.write_list(1)},
                             {{"axis", get_axis(node)}}, node.outputs.size());
    return node.writer.add("Split", node.names,
                           {{"axis", get_axis(node)}, {"num_outputs", std::ssize(node.outputs)}},
                           node.outputs.size());
  };
  table["iota"] = [](const ExportedNode& node) {
    const auto write_scalar = [&](std::int64_t value) {
      return node.writer.add_constant(Tensor::scalar(value));
    };
    return node.writer.add(
        "Range",
        {write_scalar(0), node.writer.add("Squeeze", {node.write_list(0)}), write_scalar(1)});
  };
  table["gather"] = [](const ExportedNode& node) {
    return node.writer.add("Gather", write_with_i64_indices(node), {{"axis", get_axis(node)}});
  };
  table["take_along_axis"] = [](const ExportedNode& node) {
    return node.writer.add("GatherElements", write_with_i64_indices(node),
                           {{"axis", get_axis(node)}});
  };
  table["scatter_along_axis"] = [](const ExportedNode& node) {
    return node.writer.add(
        "ScatterElements", write_with_i64_indices(node),
        {{"axis", get_axis(node)}, {"reduction", node.attribute<bool>("add") ? "add" : "none"}});
  };
  for (const auto [op, reduction] : Pairs<const char*>{{"scatter_add", "add"},
                                                       {"scatter_update", "none"},
                                                       {"scatter_multiply", "mul"},
                                                       {"scatter_max", "max"},
                                                       {"scatter_min", "min"}})
    table[op] = [reduction](const ExportedNode& node) { return export_scatter(node, reduction); };
  table["flat_nonzero"] = [](const ExportedNode& node) {
    return node.writer.add_flatten(
        node.writer.add("NonZero", {node.writer.add_flatten(node.names[0])}));
  };
  table["argsort"] = [](const ExportedNode& node) {
    const std::string count = node.names.size() > 1
                                  ? node.write_list(1)
                                  : node.writer.add("Shape", node.names, {{"start", -1}});
    return node.writer.add("TopK", {node.names[0], count},
                           {{"largest", get_flag(node, "descending")}}, 2)[1];
  };
}

/// A forward fft or an rfft. ONNX Runtime needs a batch axis.
std::string export_fourier_transform(const ExportedNode& node) {
  const bool is_real = node.function->name == "rfft";
  const std::string signal = node.writer.add(
      "Unsqueeze",
      {node.names[0], node.writer.add_constant(is_real ? Integers{0, -1} : Integers{0})});
  const std::string spectrum = node.writer.add(
      "DFT", {signal, "", node.writer.add_constant(Tensor::scalar(std::int64_t{-2}))},
      {{"onesided", std::int64_t{is_real ? 1 : 0}}});
  return node.writer.add("Squeeze", {spectrum, node.writer.add_constant(Integers{0})});
}

}  // namespace

const DirectRules& get_direct_rules() {
  static const DirectRules* const rules = [] {
    auto* table = new DirectRules;
    add_elementwise(*table);
    add_rearrangements(*table);
    (*table)["fft"] = (*table)["rfft"] = export_fourier_transform;
    add_window_export_rules(*table);
    add_control_export_rules(*table);
    return table;
  }();
  return *rules;
}

}  // namespace gradgraph::interop

// Constants, and ops that rearrange elements.

#include "graph/graph_data.h"
#include "interop/folding.h"
#include "interop/onnx/rules.h"
#include "interop/patterns.h"

namespace gradgraph::interop {
namespace {

Tensor read_constant(ForeignNode& node) {
  if (const auto value = node.find<double>("value_float"))
    return Tensor::scalar(static_cast<float>(*value));
  if (const auto values = node.find<std::vector<double>>("value_floats"))
    return Tensor::from(*values).cast(DType::f32);
  if (const auto value = node.find<std::int64_t>("value_int")) return Tensor::scalar(*value);
  if (const auto values = node.find<Integers>("value_ints")) return Tensor::from(*values);
  if (!node.attributes.contains("value")) node.require_all_read();
  return node.required<Tensor>("value");
}

/// Unless `allowzero` is set, a size of 0 copies the input's.
Variable import_reshape(ForeignNode& node) {
  const Variable x = node[0];
  const Variable sizes = node.setting(1);
  if (node.flag("allowzero")) return reshape(x, sizes);
  // A size that comes from a Shape op is literal, even if it is 0.
  const auto is_literal = [](const Variable& part) {
    if (part.kind() == VariableKind::constant)
      return std::ranges::count(part.value().to_vector<std::int64_t>(), 0) == 0;
    const std::optional<Node> source = part.producer();
    const std::optional<Node> shape =
        source && source->function->name == "gather" ? source->inputs[0].producer() : source;
    return shape && shape->function->name == "shape_of";
  };
  const std::optional<Node> producer_node = sizes.producer();
  const bool is_concat = producer_node && producer_node->function->name == "concat";
  if (is_concat ? std::ranges::all_of(producer_node->inputs, is_literal) : is_literal(sizes))
    return reshape(x, sizes);
  if (sizes.kind() != VariableKind::constant)
    return reshape(x, where(sizes == 0, first_axis_code - positions(sizes, 0), sizes));
  Integers numbers = node.numbers(1);
  for (std::int64_t axis = 0; axis < std::ssize(numbers); ++axis)
    numbers[axis] = numbers[axis] == 0 ? first_axis_code - axis : numbers[axis];
  return reshape(x, make_list_constant(x, numbers));
}

/// Going backward, ONNX moves a start before the first element onto it, where NumPy's slice is
/// empty.
Variable clamp_backward_starts(const Variable& x, const Variable& starts, const Variable& axes,
                               const Variable& steps) {
  const auto is_constant_from = [](const Variable& list, std::int64_t min_value) {
    return list.kind() == VariableKind::constant &&
           std::ranges::all_of(read_integer_list(list.value()),
                               [&](std::int64_t value) { return value >= min_value; });
  };
  if (is_constant_from(steps, 0) || is_constant_from(starts, -1)) return starts;
  const Variable sizes = fold_constant(fuse_patterns(gather(shape_of(x), axes)));
  return fold_constant(where(steps < 0, maximum(as_indices(starts), -sizes), as_indices(starts)));
}

Variable import_slice(ForeignNode& node) {
  const auto get_list = [&](const char* attribute, std::size_t input,
                            const std::function<Variable()>& make_default) {
    const std::optional<Variable> given = get_list_argument(node, attribute, input);
    return given ? *given : make_default();
  };
  const Variable starts = get_list("starts", 1, [&] { return node.setting(1); });
  const auto count = static_cast<int>(to_extents(starts).size());
  const Variable axes =
      get_list("axes", 3, [&] { return make_list_constant(starts, axis_range(0, count)); });
  const Variable steps =
      node.has(4) ? node.setting(4) : make_list_constant(starts, Integers(count, 1));
  return make("slice", {node[0], clamp_backward_starts(node[0], starts, axes, steps),
                        get_list("ends", 2, [&] { return node.setting(2); }), axes, steps});
}

/// Without sizes, the last part takes the remainder.
Variables import_split(ForeignNode& node) {
  const std::int64_t axis = node.integer("axis", 0);
  const std::int64_t count =
      node.integer("num_outputs", static_cast<std::int64_t>(node.output_count));
  if (std::cmp_not_equal(count, node.output_count) || count == 0)
    fail(ErrorCode::invalid_argument, "it has ", node.output_count, " outputs for ", count,
         " parts");
  std::optional<Variable> sizes = get_list_argument(node, "split", 1);
  if (!sizes) {
    const Extent axis_extent = extent(node[0], axis);
    Extents parts(count, (axis_extent + (count - 1)) / count);
    parts.back() = axis_extent - parts[0] * (count - 1);
    sizes = make_size_list(node[0], parts);
  }
  return call_op("split", {node[0], *sizes}, {{"axis", axis}, {"count", count}});
}

/// Negative pads crop.
Variable import_pad(ForeignNode& node) {
  Variable x = node[0];
  const int rank = x.shape().rank();
  const Variable given = get_list_argument(node, "pads", 1).value_or(Variable());
  Extents pads = to_extents(given.defined() ? given : node.setting(1));
  if (node.has(3) && node.setting(3).kind() == VariableKind::constant) {
    const Integers axes = node.numbers(3);
    if (pads.size() != 2 * axes.size())
      fail(ErrorCode::shape_mismatch, "expected two pads for each axis, got ", pads.size());
    const Extents listed_pads = std::exchange(pads, Extents(2 * rank, 0));
    for (std::size_t i = 0; i < listed_pads.size(); ++i)
      pads[normalize_axis(axes[i % axes.size()], rank) + (i < axes.size() ? 0 : rank)] =
          listed_pads[i];
  } else if (node.has(3)) {
    pads = to_extents(reshape(scatter_update(make_filled(given, {2, rank}, 0), node.setting(3),
                                             reshape(given, {2, -1}), 1),
                              {2 * rank}));
  }
  if (std::ssize(pads) != 2 * rank)
    fail(ErrorCode::shape_mismatch, "expected two pads for each axis, got ", pads.size());
  std::vector<Margins> margins;
  for (int axis = 0; axis < rank; ++axis) {
    const Extent crop_before = min_extent(pads[axis], 0);
    const Extent crop_after = min_extent(pads[axis + rank], 0);
    if (crop_before.known() != 0 || crop_after.known() != 0)
      x = slice_axis(x, axis, 0 - crop_before, extent(x, axis) + crop_before + crop_after);
    margins.push_back({pads[axis] - crop_before, pads[axis + rank] - crop_after});
  }
  const std::string mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const double fill_value = node.real("value", 0);
  if (mode != "constant")
    return pad_from_interior(x, margins,
                             mode == "reflect" ? PadMode::reflect
                             : mode == "edge"  ? PadMode::edge
                                               : PadMode::wrap);
  return pad_with_value(
      x, margins, node.has(2) ? get_scalar_setting(node, 2) : make_scalar_like(x, fill_value));
}

Variable import_range(ForeignNode& node) {
  node.ignore({"stash_type"});  // Narrow floats are computed in f32 anyway.
  const Variables bounds{get_scalar_setting(node, 0), get_scalar_setting(node, 1),
                         get_scalar_setting(node, 2)};
  if (!is_floating(bounds[0].dtype())) return arange(bounds[0], bounds[1], bounds[2]);
  // ONNX Runtime subtracts in the inputs' precision, and divides in f64.
  return build_float_range(bounds[0], bounds[2],
                           cast(bounds[1] - bounds[0], DType::f64) / cast(bounds[2], DType::f64));
}

Variable import_depth_to_space(ForeignNode& node) {
  const auto block = node.required<std::int64_t>("blocksize");
  Variable x = node[0];
  if (node.choice("mode", {"DCR", "CRD"}) == "CRD") {
    const Extent block_area = Extent(block) * block;
    x = reshape(
        swap_axes(reshaped(x, concat_extents({extent(x, 0), extent(x, 1) / block_area, block_area},
                                             extents(x, 2))),
                  1, 2),
        shape_of(x));
  }
  return depth_to_space(x, block);
}

}  // namespace

void add_onnx_shape_rules(RuleTable& table) {
  table.add("Constant", [](ForeignNode& node) { return node.graph.constant(read_constant(node)); });
  table.add("ConstantOfShape", [](ForeignNode& node) {
    return broadcast_to(
        node.graph.constant(node.find<Tensor>("value").value_or(Tensor::scalar(0.0F)).reshaped({})),
        node.setting(0));
  });
  table.add("EyeLike", [](ForeignNode& node) {
    const std::optional<std::int64_t> dtype = node.find<std::int64_t>("dtype");
    return eye(
        {shape_of(node.setting(0)), dtype ? convert_onnx_dtype(*dtype) : node.setting(0).dtype()},
        node.integer("k", 0));
  });
  table.add("Range", import_range);
  table.add("Identity", [](ForeignNode& node) { return node[0]; });
  table.add("Shape", [](ForeignNode& node) {
    const Slice range{.start = node.find<std::int64_t>("start"),
                      .stop = node.find<std::int64_t>("end")};
    return range.start.value_or(0) != 0 || range.stop ? slice(shape_of(node[0]), range)
                                                      : shape_of(node[0]);
  });
  table.add("Size", [](ForeignNode& node) { return element_count(node[0]); });
  table.add("Reshape", import_reshape);
  table.add("Flatten", [](ForeignNode& node) { return flatten(node[0], node.integer("axis", 1)); });
  table.add("Squeeze", [](ForeignNode& node) {
    const std::optional<Variable> axes = get_list_argument(node, "axes", 1);
    return axes ? squeeze(node[0], *axes) : squeeze(node[0]);
  });
  table.add("Unsqueeze", [](ForeignNode& node) {
    const std::optional<Variable> axes = get_list_argument(node, "axes", 1);
    return expand_dims(node[0], axes ? *axes : node.setting(1));
  });
  table.add("Transpose", [](ForeignNode& node) {
    return node.attributes.contains("perm") ? transpose(node[0], node.integers("perm"))
                                            : transpose(node[0]);
  });
  table.add("Concat", [](ForeignNode& node) {
    return concat(node.all_inputs(), node.required<std::int64_t>("axis"));
  });
  table.add("Split", import_split);
  table.add("Slice", import_slice);
  table.add("Expand",
            [](ForeignNode& node) { return broadcast_both_ways(node[0], node.setting(1)); });
  table.add("Tile", [](ForeignNode& node) {
    Extents counts = to_extents(node.setting(1));
    // Before opset 6, it takes one count and an axis.
    if (node.version < 6)
      counts.resize(
          node[0].shape().rank() -
              normalize_axis(node.setting(2).value().item<std::int64_t>(), node[0].shape().rank()),
          1);
    return tile_by_extents(node[0], counts);
  });
  table.add("Pad", import_pad);
  table.add("Trilu", [](ForeignNode& node) {
    const Variable diagonals = positions(node[0], -1) - positions(node[0], -2);
    const Operand offset = node.has(1) ? Operand(get_scalar_setting(node, 1)) : 0;
    return where(node.flag("upper", true) ? diagonals >= offset : diagonals <= offset, node[0], 0);
  });
  table.add("DepthToSpace", import_depth_to_space);
  table.add("SpaceToDepth", [](ForeignNode& node) {
    return space_to_depth(node[0], node.required<std::int64_t>("blocksize"));
  });
  table.add("ReverseSequence", [](ForeignNode& node) {
    return reverse_sequence(node[0], node[1], node.integer("time_axis", 0),
                            node.integer("batch_axis", 1));
  });
}

}  // namespace gradgraph::interop

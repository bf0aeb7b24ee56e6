// Element-wise ops, reductions, matmuls and ops that rearrange elements.

#include "interop/tensorflow/rules.h"

#include "interop/layers.h"
#include "interop/patterns.h"
#include "ops/extent_forms.h"
#include "ops/ops.h"

namespace gradgraph::interop {
namespace {

template <class Function>
using NamedFunctions = std::initializer_list<std::pair<std::string_view, Function>>;

std::int64_t get_integer_input(ForeignNode& node, std::size_t input) {
  const Integers numbers = node.numbers(input);
  if (numbers.size() != 1)
    fail(ErrorCode::shape_mismatch, "input ", input, " must have 1 element, not ", numbers.size());
  return numbers[0];
}

DType get_dtype_attribute(ForeignNode& node, const std::string& attribute, DType default_dtype) {
  const std::optional<std::int64_t> code = node.find<std::int64_t>(attribute);
  return code ? convert_tensorflow_dtype(*code) : default_dtype;
}

/// The mean of integers is truncated.
Variable compute_mean(const Input& x, const Axes& axes, ReduceOptions options) {
  if (is_floating(x.dtype())) return mean(x, axes, options);
  const Variable wide = cast(x, DType::i64);
  return cast(sum(wide, axes, options) / sum(ones_like(wide), axes, options), x.dtype());
}

void add_elementwise(RuleTable& table) {
  for (const auto [ops, function] : NamedFunctions<Variable (*)(const Input&)>{
           {"Rsqrt", rsqrt},
           {"Square", square},
           {"Erfc", erfc},
           {"Expm1", expm1},
           {"Log1p", log1p},
           {"Lgamma", lgamma},
           {"Digamma",
            [](const Input& x) {
              return where(x == 0, std::numeric_limits<double>::quiet_NaN(), digamma(x));
            }},
           {"Rint", round},
           {"Relu6",
            [](const Input& x) { return is_floating(x.dtype()) ? relu6(x) : clip(x, 0, 6); }},
           {"Selu", selu},
           {"LogicalNot", logical_not},
           {"IsNan", is_nan},
           {"IsInf", is_infinite},
           {"IsFinite", is_finite},
           {"ZerosLike", zeros_like},
           {"OnesLike", ones_like},
           {"StopGradient", stop_gradient}})
    table.add(ops, [function](ForeignNode& node) { return function(node[0]); });
  for (const auto [ops, function] : NamedFunctions<Variable (*)(const Operand&, const Operand&)>{
           {"Add AddV2", add},
           {"Sub", subtract},
           {"Mul", multiply},
           {"Div RealDiv", divide},
           {"FloorMod", floor_mod},
           {"Maximum", maximum},
           {"Minimum", minimum},
           {"SquaredDifference", squared_difference},
           {"Atan2", atan2},
           {"Less", less},
           {"LessEqual", less_equal},
           {"Greater", greater},
           {"GreaterEqual", greater_equal}})
    table.add(ops, [function](ForeignNode& node) { return function(node[0], node[1]); });
  table.add("Pow", [](ForeignNode& node) { return build_pow(node[0], node[1]); });
  table.add("FloorDiv", [](ForeignNode& node) {
    // TensorFlow rounds the quotient before the floor, unlike NumPy.
    return is_floating(node[0].dtype()) ? floor(node[0] / node[1]) : floor_divide(node[0], node[1]);
  });
  table.add("Equal NotEqual", [](ForeignNode& node) {
    node.flag("incompatible_shape_error");
    return node.op == "Equal" ? node[0] == node[1] : node[0] != node[1];
  });
  table.add("LogicalAnd", [](ForeignNode& node) { return logical_and(node[0], node[1]); });
  table.add("LogicalOr", [](ForeignNode& node) { return logical_or(node[0], node[1]); });
  table.add("DivNoNan",
            [](ForeignNode& node) { return where(node[1] == 0, 0, node[0] / node[1]); });
  table.add("ClipByValue",
            [](ForeignNode& node) { return clip(node[0], node.setting(1), node.setting(2)); });
  table.add("AddN", [](ForeignNode& node) { return add_n(node.all_inputs()); });
  table.add("Elu", [](ForeignNode& node) { return elu(node[0]); });
  table.add("LeakyRelu",
            [](ForeignNode& node) { return leaky_relu(node[0], node.real("alpha", 0.2F)); });
  table.add("Softmax", [](ForeignNode& node) { return softmax(node[0]); });
  table.add("LogSoftmax", [](ForeignNode& node) { return log_softmax(node[0]); });
  table.add("SelectV2", [](ForeignNode& node) { return where(node[0], node[1], node[2]); });
  table.add("Select", [](ForeignNode& node) {
    return where(
        node[0].shape().rank() == 1 ? align_to_axis(node[0], 0, node[1].shape().rank()) : node[0],
        node[1], node[2]);
  });
  table.add("Cast", [](ForeignNode& node) {
    if (node.flag("Truncate"))
      fail(ErrorCode::invalid_argument, "a cast that truncates floats is not supported");
    return cast(node[0], convert_tensorflow_dtype(node.required<std::int64_t>("DstT")));
  });

  for (const auto [op, function] :
       NamedFunctions<Variable (*)(const Input&, const Axes&, ReduceOptions)>{
           {"Sum", sum},
           {"Mean", compute_mean},
           {"Prod", prod},
           {"Max", max},
           {"Min", min},
           {"Any", any},
           {"All", all}})
    table.add(op, [function](ForeignNode& node) {
      return function(node[0], node.setting(1), {node.flag("keep_dims")});
    });
  table.add("ArgMax ArgMin", [](ForeignNode& node) {
    return cast((node.op == "ArgMax" ? argmax : argmin)(node[0], get_integer_input(node, 1), {}),
                get_dtype_attribute(node, "output_type", DType::i64));
  });
  table.add("Cumsum Cumprod", [](ForeignNode& node) {
    return (node.op == "Cumsum" ? cumsum : cumprod)(node[0], get_integer_input(node, 1),
                                                    {node.flag("exclusive"), node.flag("reverse")});
  });
  table.add("Einsum", [](ForeignNode& node) {
    return einsum(node.required<std::string>("equation"), node.all_inputs());
  });
  table.add("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3", [](ForeignNode& node) {
    // These only mark matmuls in a backward pass.
    node.ignore({"grad_a", "grad_b", "grad_x", "grad_y"});
    const auto get_operand = [&](std::size_t input, const char* flag) {
      const Variable operand =
          cast(node[input], get_dtype_attribute(node, "Tout", node[0].dtype()));
      return node.flag(flag) ? matrix_transpose(operand) : operand;
    };
    return node.op == "MatMul"
               ? matmul(get_operand(0, "transpose_a"), get_operand(1, "transpose_b"))
               : matmul(get_operand(0, "adj_x"), get_operand(1, "adj_y"));
  });
}

/// TensorFlow's shapes are i32. Indexing the i64 list before the cast lets the pattern matcher find
/// known sizes.
Variable index_before_cast(const Variable& x,
                           const std::function<Variable(const Variable&)>& index_list) {
  const std::optional<Node> source = x.producer();
  const bool is_narrowed =
      source && source->function->name == "cast" && source->dtype(0) == DType::i64;
  return is_narrowed ? cast(index_list(source->inputs[0]), x.dtype()) : index_list(x);
}

Variable import_strided_slice(ForeignNode& node) {
  const SliceMasks masks{node.integer("begin_mask", 0), node.integer("ellipsis_mask", 0),
                         node.integer("end_mask", 0), node.integer("new_axis_mask", 0),
                         node.integer("shrink_axis_mask", 0)};
  return index_before_cast(node[0], [&](const Variable& x) {
    return fuse_patterns(masked_slice(x, to_extents(node.setting(1)), to_extents(node.setting(2)),
                                      to_extents(node.setting(3)), masks));
  });
}

Variable import_slice(ForeignNode& node) {
  const Extents begins = to_extents(node.setting(1));
  const Extents sizes = to_extents(node.setting(2));
  if (begins.size() != sizes.size())
    fail(ErrorCode::shape_mismatch, "size has ", sizes.size(), " elements and begin has ",
         begins.size());
  Variable part = node[0];
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    const Extent remaining = extent(part, axis) - begins[axis];
    const Extent count = sizes[axis].known()
                             ? (sizes[axis].known() == -1 ? remaining : sizes[axis])
                             : Extent(where(sizes[axis].list(part) < 0, remaining.list(part),
                                            sizes[axis].list(part)));
    part = slice_axis(part, axis, begins[axis], count);
  }
  return part;
}

void add_arrays(RuleTable& table) {
  table.add("CheckNumerics", [](ForeignNode& node) {
    node.ignore({"message"});
    return check_finite(node[0], absl::StrCat("the input of '", node.name, "'"));
  });
  table.add("Identity IdentityN PlaceholderWithDefault Snapshot EnsureShape",
            [](ForeignNode& node) {
              node.ignore({"shape"});
              return node.all_inputs();
            });
  table.add("Shape", [](ForeignNode& node) {
    return cast(shape_of(node[0]), get_dtype_attribute(node, "out_type", DType::i32));
  });
  table.add("Size", [](ForeignNode& node) {
    return cast(element_count(node[0]), get_dtype_attribute(node, "out_type", DType::i32));
  });
  table.add("Rank", [](ForeignNode& node) { return cast(rank_of(node[0]), DType::i32); });
  table.add("Reshape", [](ForeignNode& node) { return reshape(node[0], node.setting(1)); });
  table.add("ExpandDims", [](ForeignNode& node) { return expand_dims(node[0], node.setting(1)); });
  table.add("Squeeze", [](ForeignNode& node) {
    return node.integers("squeeze_dims").empty() ? squeeze(node[0])
                                                 : squeeze(node[0], node.integers("squeeze_dims"));
  });
  table.add("Transpose", [](ForeignNode& node) { return transpose(node[0], node.setting(1)); });
  table.add("BroadcastTo",
            [](ForeignNode& node) { return broadcast_to(node[0], node.setting(1)); });
  table.add("Fill",
            [](ForeignNode& node) { return broadcast_to(node.setting(1), node.setting(0)); });
  table.add("Range", [](ForeignNode& node) {
    const Variable start = node.setting(0);
    const Variable step = node.setting(2);
    return is_floating(start.dtype())
               ? build_float_range(start, step, (node.setting(1) - start) / step)
               : arange(start, node.setting(1), step);
  });
  table.add("Tile", [](ForeignNode& node) {
    return tile_by_extents(node[0], to_extents(node.setting(1)));
  });
  table.add("ReverseV2", [](ForeignNode& node) { return flip(node[0], node.numbers(1)); });
  table.add("Pack",
            [](ForeignNode& node) { return stack(node.all_inputs(), node.integer("axis", 0)); });
  table.add("Unpack", [](ForeignNode& node) {
    Variables parts = split(node[0], node.required<std::int64_t>("num"), node.integer("axis", 0));
    for (Variable& part : parts) part = squeeze(part, node.integer("axis", 0));
    return parts;
  });
  table.add("Concat ConcatV2", [](ForeignNode& node) {
    Variables parts = node.all_inputs();
    const std::size_t axis_input = node.op == "Concat" ? 0 : parts.size() - 1;
    const std::int64_t axis = get_integer_input(node, axis_input);
    parts.erase(parts.begin() + static_cast<std::ptrdiff_t>(axis_input));
    return concat(parts, axis);
  });
  table.add("Split", [](ForeignNode& node) {
    return split(node[1], node.required<std::int64_t>("num_split"), get_integer_input(node, 0));
  });
  table.add("SplitV", [](ForeignNode& node) {
    const Variable given = as_indices(node.setting(1));
    const Variable sizes = where(
        given < 0, axis_size(node[0], get_integer_input(node, 2)) - sum(maximum(given, 0)), given);
    return call_op("split", {node[0], sizes},
                   {{"axis", get_integer_input(node, 2)},
                    {"count", node.required<std::int64_t>("num_split")}});
  });
  table.add("Slice", import_slice);
  table.add("StridedSlice", import_strided_slice);
  table.add("GatherV2", [](ForeignNode& node) {
    if (node.integer("batch_dims", 0) != 0)
      fail(ErrorCode::invalid_argument, "batch_dims is not supported");
    return index_before_cast(node[0], [&](const Variable& x) {
      return fuse_patterns(gather(x, node[1], get_integer_input(node, 2)));
    });
  });
  table.add("Gather", [](ForeignNode& node) {
    node.ignore({"validate_indices"});
    return gather(node[0], node[1]);
  });
  table.add("TopKV2", [](ForeignNode& node) {
    node.flag("sorted");
    const auto [values, indices] = top_k(node[0], get_integer_input(node, 1));
    return Variables{values, cast(indices, get_dtype_attribute(node, "index_type", DType::i32))};
  });
  table.add("GatherNd", [](ForeignNode& node) {
    node.choice("bad_indices_policy", {"", "DEFAULT", "ERROR"});
    return gather_nd(node[0], node[1]);
  });
  table.add("OneHot", [](ForeignNode& node) {
    return build_one_hot(as_indices(node[0]), node.setting(1), node.integer("axis", -1),
                         node.setting(2), node.setting(3));
  });
  table.add("MatrixBandPart", [](ForeignNode& node) {
    return band_part(node[0], get_integer_input(node, 1), get_integer_input(node, 2));
  });
  table.add("Pad PadV2", [](ForeignNode& node) {
    return pad_with_value(node[0], read_margins(node.setting(1)),
                          node.has(2) ? node.setting(2) : make_scalar_like(node[0], 0));
  });
  table.add("MirrorPad",
            [](ForeignNode& node) { return build_mirror_pad(node, node[0], node.setting(1)); });
}

}  // namespace

std::vector<Margins> read_margins(const Variable& matrix) {
  const Extents sides = to_extents(matrix);
  std::vector<Margins> margins;
  for (std::size_t i = 0; i + 1 < sides.size(); i += 2) margins.push_back({sides[i], sides[i + 1]});
  return margins;
}

Variable build_mirror_pad(ForeignNode& node, const Variable& x, const Variable& margins) {
  return pad_from_interior(x, read_margins(margins),
                           node.choice("mode", {"REFLECT", "SYMMETRIC"}) == "REFLECT"
                               ? PadMode::reflect
                               : PadMode::symmetric);
}

const ImportRules& get_tensorflow_rules() {
  static const RuleTable* const table = [] {
    auto* rules = new RuleTable;
    for (const auto add : {add_common_rules, add_elementwise, add_arrays,
                           add_tensorflow_image_rules, add_tensorflow_layer_rules})
      add(*rules);
    return rules;
  }();
  return table->rules;
}

DType convert_tensorflow_dtype(std::int64_t code) {
  using enum DType;
  constexpr std::array<std::pair<std::int64_t, DType>, 17> codes{{{1, f32},
                                                                  {2, f64},
                                                                  {3, i32},
                                                                  {4, u8},
                                                                  {5, i16},
                                                                  {6, i8},
                                                                  {9, i64},
                                                                  {10, boolean},
                                                                  {11, i8},
                                                                  {12, u8},
                                                                  {14, bf16},
                                                                  {15, i16},
                                                                  {16, u16},
                                                                  {17, u16},
                                                                  {19, f16},
                                                                  {22, u32},
                                                                  {23, u64}}};
  for (const auto [known, dtype] : codes) {
    if (known == code) return dtype;
  }
  fail(ErrorCode::dtype_mismatch, "the element type ", code, " is not supported");
}

}  // namespace gradgraph::interop

// Reshaping, concatenation and padding, by ND4J's names and with its arguments.

#include "ops/extent_forms.h"
#include "ops/ops.h"
#include "samediff/catalog.h"

namespace gradgraph::samediff {
namespace {

using enum OpType;

// ND4J gives an element order as one of these characters.
constexpr std::int64_t row_major = 'c';
constexpr std::int64_t column_major = 'f';

/// The order is negated, to distinguish it from a size.
Variable build_reshape(const Call& call) {
  const std::int64_t first = call.get_integer(0);
  const Integers sizes = call.get_integers(first == -row_major || first == -column_major ? 1 : 0);
  if (std::ranges::any_of(sizes, [](std::int64_t size) { return size < -1; }))
    fail(ErrorCode::invalid_argument, format_list(sizes), " are not sizes");
  if (first != -column_major)
    return reshape(call[0], call.has_input(1) ? call[1] : make_list_constant(call[0], sizes));
  return transpose(reshape(transpose(call[0]),
                           call.has_input(1)
                               ? flip(call[1], {0})
                               : make_list_constant(call[0], {sizes.rbegin(), sizes.rend()})));
}

/// No axis is as large as an order's character, so the argument also selects between the two forms.
Variable build_flatten(const Call& call) {
  const std::int64_t order = call.get_integer(0);
  if (order != row_major && order != column_major) {
    if (call.has_input(1))
      fail(ErrorCode::invalid_argument, "the order must be 99 ('c') or 102 ('f'), not ", order);
    return flatten(call[0], order);
  }
  Variables parts;
  for (const Variable& input : call.inputs)
    parts.push_back(reshape(order == column_major ? transpose(input) : input, {-1}));
  return concat(parts);
}

/// Listed axes whose size is known and is not 1 remain.
Variable build_squeeze(const Call& call) {
  Integers axes = call.get_integers();
  if (axes.empty() && call.has_input(1)) {
    if (!call.can_read(1)) return squeeze(call[0], call[1]);
    axes = call.read_integers(1);
  }
  if (axes.empty()) return squeeze(call[0]);
  const Shape& input_shape = call[0].shape();
  std::erase_if(axes, [&](std::int64_t axis) {
    return input_shape.has_rank() && !compatible(input_shape[axis], Dim(1));
  });
  return squeeze(call[0], axes);
}

/// A scalar counts as a list of one element.
Variable build_concat(const Call& call) {
  Variables parts = call.inputs;
  if (call.get_flag(0)) parts.pop_back();
  for (Variable& part : parts) {
    if (part.shape() == Shape()) part = expand_dims(part, 0);
  }
  return concat(parts, call.get_flag(0) ? call.read_axis(parts.size()) : call.get_integer(0));
}

/// Of two inputs, the axis is the first that is a single integer.
Variables build_split(const Call& call) {
  if (!call.has_input(1)) return split(call[0], call.get_integer(0), call.get_integer(1));
  const bool is_axis_first = is_integer(call[0].dtype()) && call[0].shape().is_known() &&
                             call[0].shape().element_count() == 1;
  return split(call[is_axis_first ? 1 : 0], call.get_integer(0),
               call.get_integer(1, call.read_axis(is_axis_first ? 0 : 1)));
}

Variable build_pad(const Call& call) {
  const Integers sides = call.read_integers(1);
  if (std::ssize(sides) != 2 * call[0].shape().rank())
    fail(ErrorCode::shape_mismatch, "the paddings must have two numbers for each axis of ",
         call[0]);
  if (std::ranges::any_of(sides, [](std::int64_t side) { return side < 0; }))
    fail(ErrorCode::invalid_argument, "the paddings cannot be negative: ", format_list(sides));
  if (call.get_integer(0) < 0 || call.get_integer(0) > 2)
    fail(ErrorCode::invalid_argument, "the mode must be 0, 1 or 2, not ", call.get_integer(0));
  const auto mode = static_cast<PadMode>(call.get_integer(0));
  std::vector<PadWidth> widths;
  std::vector<Margins> margins;
  for (std::size_t i = 0; i < sides.size(); i += 2) {
    widths.push_back({sides[i], sides[i + 1]});
    margins.push_back({sides[i], sides[i + 1]});
  }
  return call.has_input(2) && mode == PadMode::constant
             ? pad_with_value(call[0], margins, reshaped(call[2], {}))
             : pad(call[0], widths, {mode, call.get_float(0)});
}

}  // namespace

void add_array_entries(EntryTable& table) {
  constexpr Counts with_list{{1, 2}, {0, unlimited}};
  table.add("shape_of", custom, {.integers = {0, 1}}, "i: [dtype = i64]", [](const Call& call) {
    const Variable sizes = shape_of(call[0]);
    return call.get_integers().empty() ? sizes
                                       : cast(sizes, get_dtype_from_code(call.get_integer(0)));
  });
  table.add("reshape", shape, with_list,
            "x, [sizes]; i: [-99 for row-major or -102 for column-major], [sizes...]",
            build_reshape);
  table.add("flatten", shape, {{1, unlimited}, {1}},
            "parts...; i: 99 for row-major or 102 for column-major; or x with i: [axis]",
            build_flatten);
  table.add("squeeze", shape, with_list, "x, [axes]; i: [axes...]", build_squeeze);
  table.add("transpose permute", shape, with_list, "x, [order]; i: [order...]",
            [](const Call& call) { return transpose(call[0], call.get_axes(1)); });
  table.add("broadcast_to broadcast", shape, with_list, "x, [sizes]; i: [sizes...]",
            [](const Call& call) {
              return broadcast_to(call[0], call.has_input(1)
                                               ? call[1]
                                               : make_list_constant(call[0], call.get_integers()));
            });
  table.add("tile", shape, with_list, "x, [counts]; i: [counts...]",
            [](const Call& call) { return tile(call[0], call.get_list(1)); });
  table.add("flip", shape, with_list, "x, [axes]; i: [axes... = all]",
            [](const Call& call) { return flip(call[0], call.get_axis_list(1)); });
  table
      .add("reverse", shape, with_list, "x, [axes]; i: [axes... = none]",
           [](const Call& call) {
             const Integers axes = call.get_list(1);
             return axes.empty() ? identity(call[0]) : flip(call[0], axes);
           })
      .descriptor.in_place = true;
  table.add("pad", shape, {{2, 3}, {0, 1}, {0, 1}},
            "x, paddings, [value]; i: [0 constant, 1 reflect, 2 symmetric]; f: [value]", build_pad);
  table.add("concat concat_v2", shape, {{1, unlimited}, {0, 1}, {}, {0, 1}},
            "parts..., [axis]; i: [axis]; b: [the last input is the axis]", build_concat);
  table.add("stack", shape, {{1, unlimited}, {0, 1}}, "parts...; i: [axis]",
            [](const Call& call) { return stack(call.inputs, call.get_integer(0)); });
  table.add(
      "split", shape, {.inputs = {1, 2}, .integers = {1, 2}, .outputs = {1, unlimited}},
      "x and [axis], in either order; i: count, [axis]; or x, [sizes] with by name: [axis, count]",
      build_split);
}

}  // namespace gradgraph::samediff

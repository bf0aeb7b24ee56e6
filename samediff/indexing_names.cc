// Slicing, gathering, scattering and selection, by ND4J's names and with its arguments.

#include <set>

#include "ops/extent_forms.h"
#include "ops/ops.h"
#include "samediff/catalog.h"
#include "samediff/merged_axes.h"

namespace gradgraph::samediff {
namespace {

using enum OpType;

constexpr Count any_count{0, unlimited};

/// `count` lists of one length, from the inputs after the first or else from the integer arguments.
std::vector<Integers> read_equal_lists(const Call& call, std::size_t count,
                                       std::size_t first_integer) {
  const bool from_inputs = call.has_input(1);
  const std::size_t integer_count = call.get_integers(first_integer).size();
  if (from_inputs ? call.inputs.size() != count + 1 : integer_count % count != 0)
    fail(ErrorCode::invalid_argument, "it takes ", count,
         " lists, as inputs or as integer arguments");
  const std::size_t length = integer_count / count;
  std::vector<Integers> lists;
  for (std::size_t i = 0; i < count; ++i) {
    lists.push_back(from_inputs ? call.read_integers(i + 1)
                                : call.get_integers(first_integer + i * length, length));
    if (lists[i].size() != lists[0].size())
      fail(ErrorCode::invalid_argument, "the lists must have one length, not ", lists[0].size(),
           " and ", lists[i].size());
  }
  if (lists[0].size() > 2 * max_rank)
    fail(ErrorCode::invalid_argument, "the lists have ", lists[0].size(),
         " entries, more than any rank allows");
  return lists;
}

Variable build_slice(const Call& call) {
  const std::vector<Integers> lists = read_equal_lists(call, 2, 0);
  Variable part = call[0];
  for (int axis = 0; axis < std::ssize(lists[0]); ++axis) {
    const std::int64_t begin = lists[0][axis];
    const std::int64_t size = lists[1][axis];
    const std::int64_t input_size = extent(part, axis).known().value_or(max_elements);
    if (begin < 0 || size < -1 || std::max<std::int64_t>(size, 0) > input_size - begin)
      fail(ErrorCode::out_of_range, "axis ", axis, " of ", call[0], " has no ", size,
           " elements from ", begin, " on");
    part = slice_axis(part, axis, begin, size < 0 ? extent(part, axis) - begin : size);
  }
  return part;
}

Variable build_strided_slice(const Call& call) {
  const bool has_strides = call.inputs.size() != 3;
  std::vector<Integers> lists = read_equal_lists(call, has_strides ? 3 : 2, 5);
  if (!has_strides) lists.emplace_back(lists[0].size(), 1);
  const auto to_extents = [&](std::size_t i) { return Extents(lists[i].begin(), lists[i].end()); };
  return masked_slice(call[0], to_extents(0), to_extents(1), to_extents(2),
                      {call.get_integer(0), call.get_integer(1), call.get_integer(2),
                       call.get_integer(3), call.get_integer(4)});
}

Variable build_gather(const Call& call) {
  if (call.has_input(1))
    return gather(call[0], call[1], call.has_input(2) ? call.read_axis(2) : call.get_integer(0));
  const Integers indices = call.get_integers(1);
  if (indices.empty()) fail(ErrorCode::invalid_argument, "it needs indices");
  return gather(call[0],
                call[0].graph().constant(indices.size() == 1 ? Tensor::scalar(indices[0])
                                                             : Tensor::from(indices)),
                call.get_integer(0));
}

/// A row or column matrix of indices counts as a list if the updates have the base's rank.
Variable build_scatter(const Call& call, decltype(&scatter_add) function) {
  const auto has_rank = [&](std::size_t input) { return call[input].shape().has_rank(); };
  const bool is_list = has_rank(0) && has_rank(1) && has_rank(2) && call[1].shape().rank() == 2 &&
                       call[2].shape().rank() == call[0].shape().rank();
  return function(call[0], is_list ? reshape(call[1], {-1}) : call[1], call[2],
                  call.get_integer(0));
}

/// The listed axes span a sub-array, and an index counts sub-arrays in row-major order.
Variable build_scatter_update(const Call& call) {
  const auto axis_count = static_cast<std::size_t>(call.get_integer(1));
  if (axis_count > max_rank || call.get_integers().size() < axis_count + 3)
    fail(ErrorCode::invalid_argument, format_list(call.get_integers()),
         " are not an operation and two lists, each after its length");
  const Integers axes = call.get_integers(2, axis_count);
  const Integers index_list = call.get_integers(axis_count + 3);
  const MergedAxes merged(call[0], axes);
  const auto to_rows = [](const MergedAxes& x) {
    return reshaped(x.value, {element_count(x.outer_sizes), extent(x.value, -1)});
  };
  const Variable base = to_rows(merged);
  const Variable indices = make_list_constant(base, index_list);
  Variable updates = slice_axis(to_rows(MergedAxes(call[1], axes)), 0, 0, index_list.size());

  const std::int64_t operation = call.get_integer(0);
  const std::array scatters{scatter_add,    scatter_subtract, scatter_multiply, scatter_divide,
                            scatter_update, scatter_update,   scatter_update};
  if (operation < 0 || operation >= std::ssize(scatters))
    fail(ErrorCode::invalid_argument, "the operation must be from 0 to 6, not ", operation);
  if (operation == 4 || operation == 5) {
    if (std::set(index_list.begin(), index_list.end()).size() != index_list.size())
      fail(ErrorCode::invalid_argument, "operation ", operation, " needs distinct indices, not ",
           format_list(index_list));
    updates = operation == 4 ? updates - gather(base, indices) : updates / gather(base, indices);
  }
  return merged.restore_shape(scatters.at(operation)(base, indices, updates, 0));
}

/// An index outside the depth gives a row that is all off.
Variable build_one_hot(const Call& call) {
  const bool has_depth_argument = call.get_integers().size() > 1;
  if (!has_depth_argument && !call.has_input(1))
    fail(ErrorCode::invalid_argument, "it needs a depth");
  const std::int64_t axis = call.get_integer(0, -1);
  const Variable indices = expand_dims(cast(call[0], DType::i64), axis);
  const Variable classes =
      make("iota", {has_depth_argument ? make_list_constant(indices, {call.get_integer(1)})
                                       : reshape(call[1], {1})});
  return where(indices == align_to_axis(classes, axis, indices.shape().rank()),
               call.has_input(2) ? Operand(call[2]) : call.get_float(0, 1),
               call.has_input(3) ? Operand(call[3]) : call.get_float(1));
}

/// The coordinates of the non-zero elements: [count, rank].
Variable find_coordinates(const Variable& mask) {
  Variable indices = flat_nonzero(mask);
  Variables columns(mask.shape().rank());
  if (columns.empty()) return reshaped(make_filled(indices, {0}, 0), {extent(indices, 0), 0});
  for (int axis = mask.shape().rank() - 1; axis >= 0; --axis) {
    const Variable size = maximum(axis_size(mask, axis), 1);
    columns[axis] = fmod(indices, size);
    indices = indices / size;
  }
  return stack(columns, 1);
}

/// A mask that does not have x's shape selects along the first axis.
Variable build_where(const Call& call) {
  if (!call.has_input(1)) return find_coordinates(call[0]);
  if (!call.has_input(2)) fail(ErrorCode::invalid_argument, "it takes 1 or 3 inputs, not 2");
  const Variable mask = cast(call[0], DType::boolean);
  const Shape& value_shape = call[1].shape();
  if (compatible(mask.shape(), value_shape) || mask.shape() == Shape() || value_shape == Shape())
    return where(mask, call[1], call[2]);
  const Variable row_mask = reshaped(mask, {extent(call[1], 0)});
  return where(align_to_axis(row_mask, 0, value_shape.rank()), call[1], call[2]);
}

}  // namespace

void add_indexing_entries(EntryTable& table) {
  table.add("slice", shape, {{1, 3}, any_count},
            "x, [begins, sizes]; i: [begins..., sizes...], with -1 for the rest; or x, starts, "
            "stops, axes, steps",
            build_slice);
  table.add("strided_slice stridedslice", shape, {{1, 4}, {5, unlimited}},
            "x, [begins, ends, [strides]]; i: the masks begin, ellipsis, end, new axis and shrink, "
            "[begins..., ends..., strides...]",
            build_strided_slice);
  table.add("gather", shape, {{1, 3}, any_count, {}, {0, 1}},
            "x, [indices], [axis]; i: [axis], [indices...]; b: [check, which is always done]",
            build_gather);
  table.add("gather_nd", shape, {.inputs = {2}, .flags = {0, 1}},
            "x, indices; b: [check, which is always done]",
            [](const Call& call) { return gather_nd(call[0], call[1]); });
  for (const auto [names, function] :
       NamedFunctions<decltype(&scatter_add)>{{"scatter_add", scatter_add},
                                              {"scatter_max", scatter_max},
                                              {"scatter_min", scatter_min}}) {
    Entry& entry =
        table.add(names, custom, {{3}, {0, 1}, {}, {0, 2}},
                  "x, indices, updates; i: [axis]; b: [lock, check], which change nothing",
                  [function](const Call& call) { return build_scatter(call, function); });
    entry.descriptor.in_place = true;
  }
  table
      .add(
          "scatter_update", custom, {{2}, {3, unlimited}},
          "x, updates; i: operation (0 add, 1 subtract, 2 multiply, 3 divide, 4 and 5 the reversed "
          "subtract and divide, 6 assign), count, a sub-array's axes..., count, indices...; or x, "
          "indices, updates with i: [axis]",
          build_scatter_update)
      .descriptor.in_place = true;
  table.add("onehot", custom, {{1, 4}, {0, 2}, {0, 2}},
            "indices, [depth, on, off]; i: [axis, depth]; f: [on, off]", build_one_hot);
  table.add("invert_permutation", shape, {}, "",
            [](const Call& call) { return invert_permutation(call[0]); });
  table.add("Where", custom, {.inputs = {1, 3}},
            "mask, [x, y]. A list selects along the first axis; a mask alone gives coordinates",
            build_where);
}

}  // namespace gradgraph::samediff

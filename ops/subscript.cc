#include "ops/subscript.h"

#include <algorithm>

#include "ops/arithmetic.h"
#include "ops/extent.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/rules.h"
#include "ops/scatter.h"
#include "ops/shaping.h"
#include "ops/sorting.h"

namespace gradgraph {
namespace {

/// The index arrays of a subscript, and the axis that each applies to.
struct IndexArrays {
  Variables indices;
  Integers axes;
};

template <class Kind>
bool holds(const Subscript& entry) {
  return std::holds_alternative<Kind>(entry);
}

int count_indexed_axes(const Subscript& entry) {
  if (const auto* array = std::get_if<Variable>(&entry))
    return array->dtype() == DType::boolean ? array->shape().rank() : 1;
  return holds<Range>(entry) || holds<std::int64_t>(entry) ? 1 : 0;
}

/// Whether no range, ellipsis or new axis lies between two indices or index arrays. Only then does
/// NumPy leave the arrays' axes in position; otherwise they come first.
bool are_indices_adjacent(ListView<Subscript> subscripts) {
  int run_count = 0;
  for (bool is_in_run = false; const Subscript& entry : subscripts) {
    const bool is_index = holds<Variable>(entry) || holds<std::int64_t>(entry);
    if (is_index && !is_in_run) ++run_count;
    is_in_run = is_index;
  }
  return run_count <= 1;
}

/// Merges the axes of x that `mask` covers into one, and returns the indices of the true elements.
Variable flatten_mask(Variable& x, const Variable& mask, int axis) {
  const int end = axis + mask.shape().rank();
  const Shape covered(
      std::vector<Dim>(x.shape().dims().begin() + axis, x.shape().dims().begin() + end));
  if (!compatible(covered, mask.shape())) {
    fail(ErrorCode::shape_mismatch, "subscript: the mask ", mask, " must have shape ", covered);
  }
  const Extents sizes = extents(x, axis, end);
  // In a run, the reshape checks the element count and the broadcast checks each size.
  const Variable checked =
      always_equal(covered, mask.shape())
          ? mask
          : reshaped(mask, sizes) && broadcast_to(mask, make_size_list(x, sizes));
  if (sizes.size() != 1) {
    x = reshaped(x, concat_extents(concat_extents(extents(x, 0, axis), {element_count(sizes)}),
                                   extents(x, end)));
  }
  return flat_nonzero(checked);
}

/// Moves `count` consecutive axes from position `from` to position `to`.
Variable move_axes(const Variable& x, int from, int count, int to) {
  if (from == to || count == 0) return x;
  Integers order = axis_range(0, x.shape().rank());
  order.erase(order.begin() + from, order.begin() + from + count);
  const Integers moved = axis_range(from, from + count);
  order.insert(order.begin() + to, moved.begin(), moved.end());
  return transpose(x, order);
}

Variable apply_index_arrays(const Variable& x, const IndexArrays& arrays, bool are_adjacent) {
  const auto first_axis = static_cast<int>(arrays.axes[0]);
  const int destination = are_adjacent ? first_axis : 0;
  if (arrays.indices.size() == 1) {
    Variable gathered = gather(x, arrays.indices[0], first_axis);
    if (destination == first_axis) return gathered;
    return move_axes(gathered, first_axis, arrays.indices[0].shape().rank(), destination);
  }
  Integers order = arrays.axes;
  for (int axis = 0; axis < x.shape().rank(); ++axis) {
    if (std::ranges::count(arrays.axes, axis) == 0) order.push_back(axis);
  }
  Variables zeros;
  for (const Variable& indices : arrays.indices) zeros.push_back(zeros_like(as_indices(indices)));
  const Variable broadcast_zeros = add_n(zeros);
  Variables coordinates;
  for (const Variable& indices : arrays.indices)
    coordinates.push_back(as_indices(indices) + broadcast_zeros);
  return move_axes(gather_nd(transpose(x, order), stack(coordinates, -1)), 0,
                   broadcast_zeros.shape().rank(), destination);
}

}  // namespace

Variable subscript(const Input& x, ListView<Subscript> subscripts) {
  int indexed_axis_count = 0;
  for (const Subscript& entry : subscripts) indexed_axis_count += count_indexed_axes(entry);
  if (x.shape().has_rank() && indexed_axis_count > x.shape().rank())
    fail(ErrorCode::shape_mismatch, "subscript: there are more indices than ", x, " has axes");
  if (std::ranges::count_if(subscripts, holds<Ellipsis>) > 1)
    fail(ErrorCode::invalid_argument, "subscript: there can be only one ellipsis");

  Variable result = x;
  IndexArrays arrays;
  int axis = 0;
  for (const Subscript& entry : subscripts) {
    if (const auto* index = std::get_if<std::int64_t>(&entry)) {
      result = select(result, axis, *index);
    } else if (const auto* range = std::get_if<Range>(&entry)) {
      if (range->start || range->stop || range->step != 1)
        result = slice(result, {axis, range->start, range->stop, range->step});
      ++axis;
    } else if (const auto* array = std::get_if<Variable>(&entry)) {
      const bool is_mask = array->dtype() == DType::boolean;
      arrays.indices.push_back(is_mask ? flatten_mask(result, *array, axis) : *array);
      arrays.axes.push_back(axis++);
    } else if (holds<NewAxis>(entry)) {
      result = expand_dims(result, axis++);
    } else {
      axis += x.shape().rank() - indexed_axis_count;
    }
  }
  if (arrays.indices.empty()) return result;
  return apply_index_arrays(result, arrays, are_indices_adjacent(subscripts));
}

Variable Variable::operator[](const Subscript& first) const {
  return subscript({*this, first.location}, {first});
}

Variable Variable::operator[](std::initializer_list<Subscript> subscripts) const {
  if (subscripts.size() == 0) return *this;
  return subscript({*this, subscripts.begin()->location}, subscripts);
}

}  // namespace gradgraph

#include "executor/ir/view.h"

#include <numeric>

#include "base/fail.h"

namespace gradgraph::engine {

std::int64_t product(absl::Span<const std::int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies());
}

Sizes to_sizes(const Shape& shape) {
  const Integers sizes = shape.sizes();
  return {sizes.begin(), sizes.end()};
}

Sizes get_identity_order(int rank) {
  Sizes order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Sizes invert_order(const Sizes& order) {
  Sizes inverse(order.size());
  for (int i = 0; i < std::ssize(order); ++i) inverse[order[i]] = i;
  return inverse;
}

Sizes permute(const Sizes& values, const Sizes& order) {
  Sizes result;
  for (const std::int64_t index : order) result.push_back(values[index]);
  return result;
}

Sizes expand_to_rank(Sizes shape, std::size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

View View::dense(int buffer, DType dtype, Sizes shape) {
  Sizes strides(shape.size());
  std::int64_t stride = 1;
  for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    strides[axis] = shape[axis] == 1 ? 0 : stride;
    stride *= shape[axis];
  }
  return {buffer, dtype, std::move(shape), std::move(strides)};
}

bool View::is_dense() const {
  return count() == 0 || strides == dense(buffer, dtype, shape).strides;
}

bool View::has_dense_rows() const {
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1) return strides[axis] == 1;
  }
  return true;
}

bool View::is_broadcast() const {
  return !std::ranges::equal(shape, strides, [](std::int64_t size, std::int64_t stride) {
    return size == 1 || stride != 0;
  });
}

View View::transposed(const Sizes& order) const {
  return {buffer, dtype, permute(shape, order), permute(strides, order), offset};
}

View View::broadcast(const Sizes& to) const {
  View result{buffer, dtype, to, strides, offset};
  result.strides.insert(result.strides.begin(), to.size() - shape.size(), 0);
  return result;
}

View View::sliced(int axis, std::int64_t start, std::int64_t size, std::int64_t step) const {
  View result = *this;
  result.offset += start * strides[axis] * size_of(dtype);
  result.shape[axis] = size;
  result.strides[axis] *= size == 1 ? 0 : step;
  return result;
}

View View::selected(int axis, std::int64_t index) const {
  View result = sliced(axis, index, 1);
  result.shape.erase(result.shape.begin() + axis);
  result.strides.erase(result.strides.begin() + axis);
  return result;
}

std::optional<View> View::try_reshape(const Sizes& to) const {
  View result = dense(buffer, dtype, to);
  result.offset = offset;
  if (count() == 0) return result;
  // From the back, each new axis takes its elements from consecutive old axes with a uniform
  // stride.
  int source = rank();
  std::int64_t remaining = 1;
  std::int64_t stride = 0;
  for (int axis = result.rank() - 1; axis >= 0; --axis) {
    if (to[axis] == 1) continue;
    while (remaining % to[axis] != 0) {
      if (shape[--source] == 1) continue;
      if (remaining == 1) stride = strides[source];
      if (strides[source] != stride * remaining) return std::nullopt;
      remaining *= shape[source];
    }
    result.strides[axis] = stride;
    stride *= to[axis];
    remaining /= to[axis];
  }
  return result;
}

View View::reshaped(const Sizes& to) const {
  std::optional<View> result = try_reshape(to);
  if (!result)
    fail(ErrorCode::internal, "a strided ", to_string(*this), " was viewed as ", format_list(to));
  return *std::move(result);
}

std::string to_string(const View& view) {
  return absl::StrCat(view.dtype, format_list(view.shape));
}

Sizes View::get_memory_order() const {
  Sizes order = get_identity_order(rank());
  Sizes strided_axes;
  std::ranges::copy_if(order, std::back_inserter(strided_axes),
                       [&](std::int64_t axis) { return strides[axis] != 0; });
  std::ranges::stable_sort(strided_axes, std::greater(),
                           [&](std::int64_t axis) { return std::abs(strides[axis]); });
  const std::int64_t* next = strided_axes.data();
  for (std::int64_t& axis : order) {
    if (strides[axis] != 0) axis = *next++;
  }
  return order;
}

}  // namespace gradgraph::engine

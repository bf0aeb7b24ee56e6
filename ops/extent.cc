#include "ops/extent.h"

#include <absl/numeric/int128.h>

#include <numeric>

#include "ops/indexing.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {

Variable Extent::list(const Variable& graph_source) const {
  return size_ ? make_list_constant(graph_source, {*size_}) : list_;
}

Variable Extent::scalar(const Variable& graph_source, DType dtype) const {
  return size_ ? graph_source.graph().constant(Tensor::scalar(*size_).cast(dtype))
               : cast(squeeze(list_, 0), dtype);
}

template <class OnNumbers>
Extent Extent::combine(const Extent& a, const Extent& b, std::string_view op,
                       OnNumbers on_numbers) {
  if (a.size_ && b.size_) {
    const absl::int128 exact = on_numbers(absl::int128(*a.size_), absl::int128(*b.size_));
    if (exact > max_elements || exact < -max_elements)
      fail(ErrorCode::out_of_range, "a size of ", exact, " is beyond the limit of ", max_elements);
    return static_cast<std::int64_t>(exact);
  }
  return Extent(make(op, {a.list(b.list_), b.list(a.list_)}));
}

Extent operator+(const Extent& a, const Extent& b) {
  return b.known() == 0 ? a : Extent::combine(a, b, "add", std::plus());
}
Extent operator-(const Extent& a, const Extent& b) {
  return b.known() == 0 ? a : Extent::combine(a, b, "subtract", std::minus());
}
Extent operator*(const Extent& a, const Extent& b) {
  if (a.known() == 1) return b;
  return b.known() == 1 ? a : Extent::combine(a, b, "multiply", std::multiplies());
}
Extent operator/(const Extent& a, const Extent& b) {
  if (b.known() == 0) fail(ErrorCode::division_by_zero, "a size cannot be divided into 0 parts");
  return b.known() == 1 ? a : Extent::combine(a, b, "divide", std::divides());
}
Extent min_extent(const Extent& a, const Extent& b) {
  return Extent::combine(a, b, "minimum",
                         [](auto first, auto second) { return std::min(first, second); });
}

Extent extent(const Variable& x, std::int64_t axis) {
  return x.shape().has_rank() && x.shape()[axis].is_known() ? x.shape()[axis].size()
                                                            : Extent(get_axis_size(x, axis));
}

Extents extents(const Variable& x, int first, int last) {
  Extents sizes;
  for (int axis = first; axis < std::min(last, x.shape().rank()); ++axis)
    sizes.push_back(extent(x, axis));
  return sizes;
}

Extent element_count(const Extents& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), Extent(1), std::multiplies());
}

Extents concat_extents(Extents first, const Extents& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Variable make_size_list(const Variable& graph_source, const Extents& sizes) {
  Integers numbers;
  for (const Extent& size : sizes) {
    if (const std::optional<std::int64_t> number = size.known()) numbers.push_back(*number);
  }
  if (numbers.size() == sizes.size()) return make_list_constant(graph_source, numbers);
  Variables lists;
  for (const Extent& size : sizes) lists.push_back(size.list(graph_source));
  return concat(lists);
}

Variable reshaped(const Variable& x, const Extents& sizes) {
  return reshape(x, make_size_list(x, sizes));
}

Variable make_filled(const Variable& x, const Extents& sizes, double value) {
  return broadcast_to(make_scalar_like(x, value), make_size_list(x, sizes));
}

Variable iota(const Variable& graph_source, const Extent& count) {
  return make("iota", {count.list(graph_source)});
}

Variable positions(const Variable& x, std::int64_t axis) {
  return align_to_axis(iota(x, extent(x, axis)), axis, x.shape().rank());
}

Variable slice_axis(const Variable& x, std::int64_t axis, const Extent& start,
                    const Extent& count) {
  Variable part = make("slice", {x, start.list(x), (start + count).list(x),
                                 make_list_constant(x, {axis}), make_list_constant(x, {1})});
  if (start.known() && count.known() && x.shape()[axis].is_known()) return part;
  // A slice by variables loses the static sizes.
  Extents sizes = extents(x);
  sizes[normalize_axis(axis, x.shape().rank())] = count;
  return reshaped(part, sizes);
}

Variable align_to_axis(const Variable& list, std::int64_t axis, int rank) {
  const int after = rank - 1 - normalize_axis(axis, rank);
  return after == 0 ? list : expand_dims(list, axis_range(-after, 0));
}

Integers axis_range(int first, int last) {
  Integers axes(std::max(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

}  // namespace gradgraph

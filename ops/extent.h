// Arithmetic on sizes that may be known only at run time. Not installed.
#pragma once

#include <optional>

#include "graph/variable.h"

namespace gradgraph {

/// One size: a number, or an i64 variable that holds a list of one.
class Extent {
 public:
  template <std::integral T>
  Extent(T size) : size_(static_cast<std::int64_t>(size)) {}
  explicit Extent(Variable list) : list_(std::move(list)) {}

  std::optional<std::int64_t> known() const { return size_; }
  Variable list(const Variable& graph_source) const;
  Variable scalar(const Variable& graph_source, DType dtype = DType::i64) const;

  friend Extent operator+(const Extent& a, const Extent& b);
  friend Extent operator-(const Extent& a, const Extent& b);
  friend Extent operator*(const Extent& a, const Extent& b);
  friend Extent operator/(const Extent& a, const Extent& b);
  friend Extent min_extent(const Extent& a, const Extent& b);

 private:
  template <class OnNumbers>
  static Extent combine(const Extent& a, const Extent& b, std::string_view op,
                        OnNumbers on_numbers);

  std::optional<std::int64_t> size_;
  Variable list_;
};
using Extents = std::vector<Extent>;

Extent extent(const Variable& x, std::int64_t axis);
/// The sizes of the axes from `first` up to `last`. The rank must be known.
Extents extents(const Variable& x, int first = 0, int last = max_rank);
Extent element_count(const Extents& sizes);
Extents concat_extents(Extents first, const Extents& second);
Variable make_size_list(const Variable& graph_source, const Extents& sizes);

Variable reshaped(const Variable& x, const Extents& sizes);
/// A value of x's dtype that is `value` everywhere.
Variable make_filled(const Variable& x, const Extents& sizes, double value);
/// The i64 values from 0 up to `count`.
Variable iota(const Variable& graph_source, const Extent& count);
/// The indices of one axis of x, shaped to broadcast against it.
Variable positions(const Variable& x, std::int64_t axis);
/// `count` elements of an axis from `start` on.
Variable slice_axis(const Variable& x, std::int64_t axis, const Extent& start, const Extent& count);
/// A list, shaped to broadcast along one axis of a value of this rank.
Variable align_to_axis(const Variable& list, std::int64_t axis, int rank);
/// The axes from `first` up to `last`.
Integers axis_range(int first, int last);

}  // namespace gradgraph

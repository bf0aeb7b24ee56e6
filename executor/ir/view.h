// Strided views of buffers.
#pragma once

#include <absl/container/inlined_vector.h>

#include <optional>
#include <string>

#include "graph/shape.h"

namespace gradgraph::engine {

using Sizes = absl::InlinedVector<std::int64_t, 5>;

std::int64_t product(absl::Span<const std::int64_t> sizes);
Sizes to_sizes(const Shape& shape);
/// 0, 1, ..., rank - 1.
Sizes get_identity_order(int rank);
Sizes invert_order(const Sizes& order);
/// Element i is `values[order[i]]`.
Sizes permute(const Sizes& values, const Sizes& order);
/// Prepends axes of size 1.
Sizes expand_to_rank(Sizes shape, std::size_t rank);

struct View {
  static View dense(int buffer, DType dtype, Sizes shape);

  int rank() const { return static_cast<int>(shape.size()); }
  std::int64_t count() const { return product(shape); }
  std::int64_t bytes() const { return count() * size_of(dtype); }
  /// Row-major without gaps.
  bool is_dense() const;
  /// Whether the last axis longer than 1 has stride 1.
  bool has_dense_rows() const;

  /// Whether an axis is broadcast.
  bool is_broadcast() const;
  /// The axes from outermost to innermost. Those with stride 0 keep their positions.
  Sizes get_memory_order() const;

  View transposed(const Sizes& order) const;
  View broadcast(const Sizes& to) const;
  View sliced(int axis, std::int64_t start, std::int64_t size, std::int64_t step = 1) const;
  /// Without the axis, at one index of it.
  View selected(int axis, std::int64_t index) const;
  /// Empty if strides cannot express it. They always can for a dense view.
  std::optional<View> try_reshape(const Sizes& to) const;
  /// For a reshape that is known to be expressible.
  View reshaped(const Sizes& to) const;

  friend bool operator==(const View&, const View&) = default;
  template <class Hash>
  friend Hash AbslHashValue(Hash hash, const View& view) {  // NOLINT(readability-identifier-naming)
    return Hash::combine(std::move(hash), view.buffer, view.offset, view.shape, view.strides);
  }

  int buffer = -1;
  DType dtype = DType::f32;
  Sizes shape;
  /// In elements. An axis of size 1 has stride 0, so that equal views compare equal.
  Sizes strides;
  /// In bytes.
  std::int64_t offset = 0;
};

/// For example "f32[2, 3]".
std::string to_string(const View& view);

}  // namespace gradgraph::engine

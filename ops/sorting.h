// Ordering and searching. NaN is larger than every number, and sorting is stable.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

struct SortOptions {
  std::int64_t axis = -1;
  bool descending = false;
};

/// For any dtype. Each gradient goes back to where its element came from.
Variable sort(const Input& x, SortOptions options = {});
/// The i64 indices that would sort x.
Variable argsort(const Input& x, SortOptions options = {});

struct Selection {
  Variable values;
  Variable indices;
};
struct TopKOptions {
  std::int64_t axis = -1;
  bool smallest = false;
};
/// The k largest along an axis, largest first, with their i64 indices. k cannot exceed the axis.
Selection top_k(const Input& x, std::int64_t k, TopKOptions options = {});

enum class Side : std::uint8_t { left, right };
/// For each value, the first or the last index in an ascending list where it could be inserted.
Variable search_sorted(const Input& sorted, const Input& values, Side side = Side::left);
/// Whether each element of x equals one of `members`.
Variable is_in(const Input& x, const Input& members);

// The sizes of what follows depend on values. Each distinct size compiles a new plan.

/// The indices of the non-zero elements in x's row-major order.
Variable flat_nonzero(const Input& x);
/// The parts of x along an axis for which the list `keep` is true.
Variable compress(const Input& x, const Input& keep, std::int64_t axis = 0);
/// The elements of the list x that are not in y, in order, and their indices.
Selection list_difference(const Input& x, const Input& y);

}  // namespace gradgraph

// Running sums, products and recurrences along an axis. f32 is accumulated in f64.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

struct CumulativeOptions {
  /// Each result excludes its own element.
  bool exclusive = false;
  /// Runs from the last element to the first.
  bool reverse = false;
};

/// Element i is the sum of the elements up to i. It has x's type, and integers wrap.
Variable cumsum(const Input& x, std::int64_t axis = -1, CumulativeOptions options = {});
/// The same with products. Its gradient uses no division, so it is correct at zeros.
Variable cumprod(const Input& x, std::int64_t axis = -1, CumulativeOptions options = {});

/// y[i] = factors[i] * y[i - 1] + terms[i], from y[0] = terms[0]. The two have one shape.
Variable linear_recurrence(const Input& factors, const Input& terms, std::int64_t axis = -1);

}  // namespace gradgraph

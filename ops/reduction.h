// Reductions. Over no elements, the sum is 0, the product 1, the mean NaN and the maximum -inf.
#pragma once

#include "../graph/operand.h"
#include "axes.h"

namespace gradgraph {

struct ReduceOptions {
  /// Leaves reduced axes in the result, with size 1.
  bool keep_dims = false;
};

struct VarianceOptions {
  bool keep_dims = false;
  /// Subtracted from the count: 1 gives the unbiased estimate.
  int correction = 0;
};

/// These keep x's dtype, which cannot be bool, so integers wrap. The rounding error of a sum grows
/// with the logarithm of the length, and the gradient of a product is correct at zeros.
Variable sum(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
Variable prod(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
/// For any dtype. NaN if any element is. Ties share the gradient equally.
Variable max(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
Variable min(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
/// From here to `logsumexp`, x must be floating point.
Variable mean(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
/// The sum of the squared distances from the mean, over the count minus `correction`.
Variable variance(const Input& x, const Axes& axes = {}, VarianceOptions options = {});
/// The square root of the variance. Where it is 0, so is the gradient.
Variable standard_deviation(const Input& x, const Axes& axes = {}, VarianceOptions options = {});
/// The Euclidean norm, without intermediate overflow or underflow. At 0 the gradient is 0.
Variable norm(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
/// log(sum(exp(x))), without overflow.
Variable logsumexp(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
/// Whether any or all elements are non-zero.
Variable any(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
Variable all(const Input& x, const Axes& axes = {}, ReduceOptions options = {});

/// The i64 index of the first NaN, or else of the first extreme. The axis cannot be empty.
Variable argmax(const Input& x, std::int64_t axis = -1, ReduceOptions options = {});
Variable argmin(const Input& x, std::int64_t axis = -1, ReduceOptions options = {});

/// How many elements of x a reduction over `axes` combines: a scalar in x's dtype, or f32 if that
/// is narrower.
Variable reduced_count(const Input& x, const Axes& axes = {});

}  // namespace gradgraph

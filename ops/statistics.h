// Summaries of a value, and distances between two, over a choice of axes.
#pragma once

#include "reduction.h"

namespace gradgraph {

/// The reductions of abs(x): the 1-norm, the infinity norm, the minimum and the mean.
Variable sum_abs(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
Variable max_abs(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
Variable min_abs(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
Variable mean_abs(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
/// sum(x^2).
Variable squared_norm(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
/// `argmax` and `argmin` of abs(x).
Variable argmax_abs(const Input& x, std::int64_t axis = -1, ReduceOptions options = {});
Variable argmin_abs(const Input& x, std::int64_t axis = -1, ReduceOptions options = {});

/// i64 counts. NaN is not zero.
Variable count_nonzero(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
Variable count_zero(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
/// In x's dtype if that is a float, and else f32.
Variable zero_fraction(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
/// The i64 index of the first or the last non-zero element, or -1 if there is none.
Variable first_index(const Input& x, std::int64_t axis = -1, ReduceOptions options = {});
Variable last_index(const Input& x, std::int64_t axis = -1, ReduceOptions options = {});
/// True only where `argmax` points. Without an axis, that is one element of them all.
Variable is_max(const Input& x, std::optional<std::int64_t> axis = {});
/// Bool scalars about the elements in row-major order.
Variable is_non_decreasing(const Input& x);
Variable is_strictly_increasing(const Input& x);

/// -sum(p log p), where 0 log 0 is 0. Then its logarithm, and the same in bits.
Variable entropy(const Input& p, const Axes& axes = {}, ReduceOptions options = {});
Variable log_entropy(const Input& p, const Axes& axes = {}, ReduceOptions options = {});
Variable shannon_entropy(const Input& p, const Axes& axes = {}, ReduceOptions options = {});

struct Moments {
  Variable mean;
  Variable variance;
};
/// `mean`, and `variance` without a correction.
Moments moments(const Input& x, const Axes& axes = {}, ReduceOptions options = {});
/// From the sums of x - shift and of its square, over `count` values.
Moments normalize_moments(const Operand& count, const Input& sum, const Input& sum_of_squares,
                          const Operand& shift = 0);

/// sum(a * b), which is not NumPy's `dot`. Here and below, the two operands broadcast.
Variable dot(const Input& a, const Input& b, const Axes& axes = {}, ReduceOptions options = {});
/// The 2-norm and the 1-norm of a - b. Where that is 0, so is the gradient.
Variable euclidean_distance(const Input& a, const Input& b, const Axes& axes = {},
                            ReduceOptions options = {});
Variable manhattan_distance(const Input& a, const Input& b, const Axes& axes = {},
                            ReduceOptions options = {});
/// dot(a, b) over the two norms, and 0 where either is all zeros.
Variable cosine_similarity(const Input& a, const Input& b, const Axes& axes = {},
                           ReduceOptions options = {});
/// 1 - cosine_similarity.
Variable cosine_distance(const Input& a, const Input& b, const Axes& axes = {},
                         ReduceOptions options = {});
/// 1 - sum(minimum) / sum(maximum), and 0 where both are all zeros.
Variable jaccard_distance(const Input& a, const Input& b, const Axes& axes = {},
                          ReduceOptions options = {});
/// The i64 count of positions at which they differ.
Variable hamming_distance(const Input& a, const Input& b, const Axes& axes = {},
                          ReduceOptions options = {});

}  // namespace gradgraph

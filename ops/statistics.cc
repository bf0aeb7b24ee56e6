#include "ops/statistics.h"

#include <numbers>

#include "ops/arithmetic.h"
#include "ops/arrays.h"
#include "ops/extent.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "ops/square_scaling.h"

namespace gradgraph {
namespace {

Variable compare_adjacent_elements(const Variable& x,
                                   Variable (*compare)(const Operand&, const Operand&)) {
  const Variable list = reshape(x, {-1});
  return all(compare(slice(list, {.stop = -1}), slice(list, {.start = 1})));
}

}  // namespace

Variable sum_abs(const Input& x, const Axes& axes, ReduceOptions options) {
  return sum(abs(x), axes, options);
}
Variable max_abs(const Input& x, const Axes& axes, ReduceOptions options) {
  return max(abs(x), axes, options);
}
Variable min_abs(const Input& x, const Axes& axes, ReduceOptions options) {
  return min(abs(x), axes, options);
}
Variable mean_abs(const Input& x, const Axes& axes, ReduceOptions options) {
  return mean(abs(x), axes, options);
}
Variable squared_norm(const Input& x, const Axes& axes, ReduceOptions options) {
  return sum(square(x), axes, options);
}
Variable argmax_abs(const Input& x, std::int64_t axis, ReduceOptions options) {
  return argmax(abs(x), axis, options);
}
Variable argmin_abs(const Input& x, std::int64_t axis, ReduceOptions options) {
  return argmin(abs(x), axis, options);
}

Variable count_nonzero(const Input& x, const Axes& axes, ReduceOptions options) {
  return sum(cast(x.dtype() == DType::boolean ? Variable(x) : x != 0, DType::i64), axes, options);
}
Variable count_zero(const Input& x, const Axes& axes, ReduceOptions options) {
  return count_nonzero(x == 0, axes, options);
}
Variable zero_fraction(const Input& x, const Axes& axes, ReduceOptions options) {
  return mean(cast(x == 0, is_floating(x.dtype()) ? x.dtype() : DType::f32), axes, options);
}

Variable first_index(const Input& x, std::int64_t axis, ReduceOptions options) {
  const Variable from_end = last_index(flip(x, {axis}), axis, options);
  return where(from_end < 0, -1, (extent(x, axis) - 1).scalar(x) - from_end);
}

Variable last_index(const Input& x, std::int64_t axis, ReduceOptions options) {
  return maximum(max(where(cast(x, DType::boolean), positions(x, axis), -1), axis, options), -1);
}

Variable is_max(const Input& x, std::optional<std::int64_t> axis) {
  if (!axis) return reshape(is_max(reshape(x, {-1}), 0), shape_of(x));
  return positions(x, *axis) == argmax(x, *axis, {.keep_dims = true});
}

Variable is_non_decreasing(const Input& x) { return compare_adjacent_elements(x, less_equal); }
Variable is_strictly_increasing(const Input& x) { return compare_adjacent_elements(x, less); }

Variable entropy(const Input& p, const Axes& axes, ReduceOptions options) {
  return 0 - sum(multiply_or_zero(p, log(p)), axes, options);
}
Variable log_entropy(const Input& p, const Axes& axes, ReduceOptions options) {
  return log(entropy(p, axes, options));
}
Variable shannon_entropy(const Input& p, const Axes& axes, ReduceOptions options) {
  return entropy(p, axes, options) * std::numbers::log2e;
}

Moments moments(const Input& x, const Axes& axes, ReduceOptions options) {
  return {mean(x, axes, options), variance(x, axes, {.keep_dims = options.keep_dims})};
}

Moments normalize_moments(const Operand& count, const Input& sum, const Input& sum_of_squares,
                          const Operand& shift) {
  const Variable shifted_mean = sum / count;
  return {shifted_mean + shift, sum_of_squares / count - square(shifted_mean)};
}

Variable dot(const Input& a, const Input& b, const Axes& axes, ReduceOptions options) {
  return sum(a * b, axes, options);
}
Variable euclidean_distance(const Input& a, const Input& b, const Axes& axes,
                            ReduceOptions options) {
  return norm(a - b, axes, options);
}
Variable manhattan_distance(const Input& a, const Input& b, const Axes& axes,
                            ReduceOptions options) {
  // An unsigned difference would wrap.
  return sum(is_floating(a.dtype()) ? abs(a - b) : maximum(a, b) - minimum(a, b), axes, options);
}

Variable cosine_similarity(const Input& a, const Input& b, const Axes& axes,
                           ReduceOptions options) {
  const Variable products = a * b;
  const Variable left = ScaledForSquares(broadcast_like(a, products), axes).values;
  const Variable right = ScaledForSquares(broadcast_like(b, products), axes).values;
  const Variable lengths =
      sqrt(sum(square(left), axes, options)) * sqrt(sum(square(right), axes, options));
  return dot(left, right, axes, options) / where(lengths == 0, 1, lengths);
}

Variable cosine_distance(const Input& a, const Input& b, const Axes& axes, ReduceOptions options) {
  return 1 - cosine_similarity(a, b, axes, options);
}

Variable jaccard_distance(const Input& a, const Input& b, const Axes& axes, ReduceOptions options) {
  if (!is_floating(a.dtype()))
    fail(ErrorCode::dtype_mismatch, "jaccard_distance takes floating-point values, not ", a);
  const Variable union_size = sum(maximum(a, b), axes, options);
  return manhattan_distance(a, b, axes, options) / where(union_size == 0, 1, union_size);
}
Variable hamming_distance(const Input& a, const Input& b, const Axes& axes, ReduceOptions options) {
  return count_nonzero(a != b, axes, options);
}

}  // namespace gradgraph

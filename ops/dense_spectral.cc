// Householder reflections reduce the matrix to tridiagonal or bidiagonal form, and implicitly
// shifted QR sweeps diagonalize that (Golub and Van Loan, Matrix Computations, 8.3 and 8.6).

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "base/kernel_threads.h"
#include "base/vectorized.h"
#include "ops/dense_matrix.h"
#include "ops/dense_reflections.h"
#include "ops/dense_rotations.h"

namespace gradgraph::dense {
namespace {

using Values = std::vector<double>;

constexpr double epsilon = std::numeric_limits<double>::epsilon();
constexpr std::int64_t max_sweeps_per_value = 60;
/// A multiply-add on rows that stream from the cache costs as much as this many in a product.
constexpr std::int64_t streaming_cost = 2;

struct Band {
  explicit Band(std::int64_t size) : diagonal(size), above(size) {}

  Values diagonal;
  /// The last one is 0.
  Values above;
};

/// Calls `body(row, sums)` for the rows from `first` on, and sets `total` to the sum of the
/// threads' `sums`. A row stays with one thread from call to call, and so in its cache.
template <class Body>
void accumulate_rows(std::int64_t first, std::int64_t end, std::int64_t multiply_adds,
                     Values& total, const Body& body) {
  constexpr std::int64_t block_rows = 8;
  const int part_count = ScopedKernelThreads::choose_part_count(streaming_cost * multiply_adds);
  Matrix partial_sums(part_count - 1, std::ssize(total));
  ScopedKernelThreads::run_parts(part_count, [&](int part) {
    double* const sums = part == 0 ? total.data() : &partial_sums(part - 1, 0);
    std::fill_n(sums, total.size(), 0.0);
    run_vectorized([&] {
      for (std::int64_t block = part * block_rows; block < end; block += part_count * block_rows) {
        for (std::int64_t row = std::max(block, first); row < std::min(block + block_rows, end);
             ++row)
          body(row, sums);
      }
    });
  });
  for (std::int64_t part = 0; part < partial_sums.rows; ++part) {
    for (std::int64_t j = 0; j < partial_sums.columns; ++j) total[j] += partial_sums(part, j);
  }
}

/// Reads the upper triangle, and leaves reflection k in row k, right of the diagonal. One pass over
/// the rows applies a reflection's update and multiplies by the next one's vector.
Band tridiagonalize(const MatrixView& a, Values& scales) {
  const std::int64_t n = a.rows;
  Band band(n);
  // The pending update is a -= v w^T + w v^T.
  Values v(n);
  Values w(n);
  Values product(n);
  const auto update_row = [&](std::int64_t i) {
    double* __restrict const row = &a(i, 0);
    const double v_i = v[i];
    const double w_i = w[i];
    for (std::int64_t j = i; j < n; ++j) row[j] = row[j] - v_i * w[j] - w_i * v[j];
  };
  for (std::int64_t k = 0; k < n; ++k) {
    update_row(k);
    band.diagonal[k] = a(k, k);
    const std::int64_t count = n - k - 1;
    if (count == 0) break;
    double* const next = &a(k, 0);
    const Reflection reflection = make_reflection(next + k + 1, count);
    band.above[k] = reflection.result;
    const double scale = scales[k] = reflection.scale;
    accumulate_rows(k + 1, n, count * count, product, [&](std::int64_t i, double* __restrict sums) {
      update_row(i);
      const double* const row = &a(i, 0);
      const double factor = next[i];
      for (std::int64_t j = i + 1; j < n; ++j) sums[j] += factor * row[j];
      sums[i] += compute_dot(row + i, next + i, n - i);
    });
    const double correction = scale / 2 * compute_dot(&product[k + 1], next + k + 1, count);
    for (std::int64_t j = k + 1; j < n; ++j) {
      v[j] = next[j];
      w[j] = scale * (product[j] - correction * next[j]);
    }
  }
  return band;
}

/// Leaves right reflection k in row k of `a`, right of the diagonal, and left reflection k in row k
/// of `left`, from the diagonal on. One pass over the rows applies both, and multiplies by the next
/// column.
Band bidiagonalize(const MatrixView& a, const MatrixView& left, Values& left_scales,
                   Values& right_scales) {
  const std::int64_t n = a.columns;
  Band band(n);
  // The sum of the rows below the pivot, each times its element in the pivot's column.
  Values product(n);
  Values w(n);
  const auto add_row = [&](std::int64_t i, std::int64_t k, double* __restrict sums) {
    const double* const row = &a(i, 0);
    const double factor = left(k, i) = row[k];
    for (std::int64_t j = k + 1; i > k && j < n; ++j) sums[j] += factor * row[j];
  };
  accumulate_rows(0, a.rows, a.rows * n, product,
                  [&](std::int64_t i, double* sums) { add_row(i, 0, sums); });
  for (std::int64_t k = 0; k < n; ++k) {
    const Reflection reflection = make_reflection(&left(k, k), a.rows - k);
    band.diagonal[k] = reflection.result;
    left_scales[k] = reflection.scale;
    const std::int64_t count = n - k - 1;
    if (count == 0) break;
    double* const v = &a(k, 0);
    for (std::int64_t j = k + 1; j < n; ++j)
      v[j] -= w[j] = reflection.scale * (v[j] + reflection.tail_factor * product[j]);
    const Reflection right = make_reflection(v + k + 1, count);
    band.above[k] = right.result;
    right_scales[k] = right.scale;
    const double overlap = compute_dot(&w[k + 1], v + k + 1, count);
    accumulate_rows(
        k + 1, a.rows, 2 * (a.rows - k) * count, product, [&](std::int64_t i, double* sums) {
          double* __restrict const row = &a(i, 0);
          const double u_i = left(k, i);
          const double factor =
              right.scale * (compute_dot(row + k + 1, v + k + 1, count) - u_i * overlap);
          for (std::int64_t j = k + 1; j < n; ++j) row[j] = row[j] - u_i * w[j] - factor * v[j];
          add_row(i, k + 1, sums);
        });
  }
  return band;
}

/// The rotation that maps (x, y) to (length, 0).
struct Givens {
  Givens(double x, double y) : length(std::sqrt(x * x + y * y)) {
    if (length < min_magnitude) length = std::hypot(x, y);
    if (length < std::numeric_limits<double>::min()) return;
    cosine = x / length;
    sine = y / length;
  }

  double length;
  double cosine = 1;
  double sine = 0;
};

/// The eigenvalue of [[a, b], [b, c]] that is closer to c.
double compute_wilkinson_shift(double a, double b, double c) {
  const double half_gap = (a - c) / 2;
  return b == 0 ? c : c - b * (b / (half_gap + std::copysign(std::hypot(half_gap, b), half_gap)));
}

/// Calls `sweep(first, last)` on the last unreduced block until there is none. Returns whether that
/// happened within the limit.
template <class Sweep>
bool diagonalize(Band& band, const Sweep& sweep) {
  const Values& d = band.diagonal;
  const auto is_negligible = [&](std::int64_t i) {
    return std::abs(band.above[i]) <=
           std::max(epsilon / 2 * (std::abs(d[i]) + std::abs(d[i + 1])), min_magnitude);
  };
  std::int64_t remaining_sweeps = max_sweeps_per_value * std::ssize(d);
  for (std::int64_t last = std::ssize(d) - 1; last > 0;) {
    std::int64_t first = last;
    while (first > 0 && !is_negligible(first - 1)) --first;
    if (first > 0) band.above[first - 1] = 0;
    if (first == last) {
      --last;
      continue;
    }
    if (--remaining_sweeps < 0) return false;
    sweep(first, last);
  }
  return true;
}

void sweep_tridiagonal(Band& band, std::int64_t first, std::int64_t last,
                       RotationProduct& vectors) {
  Values& d = band.diagonal;
  Values& e = band.above;
  double x = d[first] - compute_wilkinson_shift(d[last - 1], e[last - 1], d[last]);
  double bulge = e[first];
  for (std::int64_t k = first; k < last; ++k) {
    const auto [length, c, s] = Givens(x, bulge);
    if (k > first) e[k - 1] = length;
    const double mixed = s * (d[k + 1] - d[k]) + 2 * c * e[k];
    d[k] += s * mixed;
    d[k + 1] -= s * mixed;
    x = e[k] = c * mixed - e[k];
    bulge = s * e[k + 1];
    e[k + 1] *= c;
    vectors.append({k, k + 1, c, s});
  }
}

/// Rotates the row of a 0 on the diagonal to zeros, or its column if it is the last.
void clear_zero_pivot(Band& band, std::int64_t zero, std::int64_t first, std::int64_t last,
                      RotationProduct& left, RotationProduct& right) {
  const bool is_row = zero < last;
  const std::int64_t step = is_row ? 1 : -1;
  band.diagonal[zero] = 0;
  double bulge = std::exchange(band.above[is_row ? zero : zero - 1], 0);
  for (std::int64_t j = zero + step; j >= first && j <= last; j += step) {
    const auto [length, c, s] = Givens(band.diagonal[j], bulge);
    band.diagonal[j] = length;
    (is_row ? left : right).append({j, zero, c, s});
    if (!is_row && j == first) break;
    double& next = band.above[is_row ? j : j - 1];
    bulge = -s * next;
    next *= c;
  }
}

void sweep_bidiagonal(Band& band, std::int64_t first, std::int64_t last, RotationProduct& left,
                      RotationProduct& right) {
  Values& d = band.diagonal;
  Values& e = band.above;
  double largest = 0;
  for (std::int64_t k = first; k <= last; ++k)
    largest = std::max(largest, std::abs(d[k]) + std::abs(e[k]));
  for (std::int64_t k = last; k >= first; --k) {
    if (std::abs(d[k]) <= epsilon * largest)
      return clear_zero_pivot(band, k, first, last, left, right);
  }
  const double before = last - 1 > first ? e[last - 2] : 0;
  double x =
      d[first] * d[first] - compute_wilkinson_shift(d[last - 1] * d[last - 1] + before * before,
                                                    d[last - 1] * e[last - 1],
                                                    d[last] * d[last] + e[last - 1] * e[last - 1]);
  double bulge = d[first] * e[first];
  for (std::int64_t k = first; k < last; ++k) {
    const Givens columns(x, bulge);
    if (k > first) e[k - 1] = columns.length;
    const Givens rows(columns.cosine * d[k] + columns.sine * e[k], columns.sine * d[k + 1]);
    const double above = columns.cosine * e[k] - columns.sine * d[k];
    const double next = columns.cosine * d[k + 1];
    d[k] = rows.length;
    x = e[k] = rows.cosine * above + rows.sine * next;
    d[k + 1] = rows.cosine * next - rows.sine * above;
    bulge = rows.sine * e[k + 1];
    e[k + 1] *= rows.cosine;
    right.append({k, k + 1, columns.cosine, columns.sine});
    left.append({k, k + 1, rows.cosine, rows.sine});
  }
}

template <class Key>
std::vector<std::int64_t> sort_indices(std::int64_t count, const Key& get_key) {
  std::vector<std::int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::int64_t i) { return std::pair(get_key(i), i); });
  return order;
}

/// For the reflections that start right of the diagonal.
void apply_right_reflections(const MatrixView& a, const Values& scales, const MatrixView& x) {
  const std::int64_t count = a.columns - 1;
  apply_reflections(a.get_rows(0, count).get_columns(1, count), scales, x.get_rows(1, count));
}

}  // namespace

bool compute_eigensystem(const MatrixView& a, std::span<double> values, const MatrixView& vectors) {
  const std::int64_t n = a.rows;
  if (n == 0) return true;
  const int exponent = normalize_magnitude(a);
  Values scales(n);
  Band band = tridiagonalize(a, scales);
  RotationProduct rotations(n);
  if (!diagonalize(band, [&](std::int64_t first, std::int64_t last) {
        sweep_tridiagonal(band, first, last, rotations);
      }))
    return false;
  const auto order = sort_indices(n, [&](std::int64_t i) { return band.diagonal[i]; });
  for (std::int64_t i = 0; i < n; ++i) values[i] = std::ldexp(band.diagonal[order[i]], exponent);
  rotations.copy_columns(order, vectors);
  apply_right_reflections(a, scales, vectors);
  return true;
}

bool compute_svd(const MatrixView& a, const MatrixView& u, std::span<double> values,
                 const MatrixView& v) {
  const std::int64_t n = a.columns;
  const int exponent = normalize_magnitude(a);
  const Matrix left_vectors(n, a.rows);
  Values left_scales(n);
  Values right_scales(n);
  Band band = bidiagonalize(a, left_vectors, left_scales, right_scales);
  RotationProduct left(n);
  RotationProduct right(n);
  if (!diagonalize(band, [&](std::int64_t first, std::int64_t last) {
        sweep_bidiagonal(band, first, last, left, right);
      }))
    return false;
  const auto order = sort_indices(n, [&](std::int64_t i) { return -std::abs(band.diagonal[i]); });
  left.copy_columns(order, u);
  right.copy_columns(order, v);
  for (std::int64_t j = 0; j < n; ++j) {
    values[j] = std::ldexp(std::abs(band.diagonal[order[j]]), exponent);
    for (std::int64_t i = 0; band.diagonal[order[j]] < 0 && i < n; ++i) v(i, j) = -v(i, j);
  }
  for (std::int64_t i = n; i < u.rows; ++i) std::fill_n(&u(i, 0), n, 0.0);
  apply_reflections(left_vectors, left_scales, u);
  apply_right_reflections(a, right_scales, v);
  return true;
}

}  // namespace gradgraph::dense

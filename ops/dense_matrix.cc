// The factorizations halve their matrix recursively, which puts nearly all work into products.

#include "ops/dense_matrix.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/kernel_threads.h"
#include "base/memory.h"
#include "base/vectorized.h"

namespace gradgraph::dense {
namespace {

/// The tile of a product that stays in 12 vector registers.
constexpr std::int64_t tile_rows = 6;
constexpr std::int64_t tile_columns = 2 * lane_count;
/// The packed block of b takes 256 KB of the L2 cache.
constexpr std::int64_t block_depth = 128;
constexpr std::int64_t block_columns = 256;
/// The recursion ends at this size.
constexpr std::int64_t max_unblocked_size = 8;

void subtract_tile(const MatrixView& c, const double* a, const double* b, std::int64_t depth) {
  Vector sums[tile_rows][2]{};
  for (std::int64_t k = 0; k < depth; ++k, a += tile_rows, b += tile_columns) {
    const auto* const row = reinterpret_cast<const StoredVector*>(b);
#pragma GCC unroll 6
    for (int i = 0; i < tile_rows; ++i) {
      sums[i][0] += a[i] * row[0].value;
      sums[i][1] += a[i] * row[1].value;
    }
  }
#pragma GCC unroll 6
  for (int i = 0; i < tile_rows; ++i) {
    if (i >= c.rows) break;
    if (c.columns == tile_columns) {
      auto* const row = reinterpret_cast<StoredVector*>(&c(i, 0));
      row[0].value -= sums[i][0];
      row[1].value -= sums[i][1];
    } else {
      const Vector parts[]{sums[i][0], sums[i][1]};
      for (int j = 0; j < c.columns; ++j) c(i, j) -= parts[j / lane_count][j % lane_count];
    }
  }
}

/// Copies up to `Width` columns into rows of that width, padded with zeros.
template <std::int64_t Width>
void pack_panel(const MatrixView& source, std::int64_t first_column, double* __restrict packed) {
  const std::int64_t count = source.columns - first_column;
  for (std::int64_t k = 0; k < source.rows; ++k, packed += Width) {
    const double* const row = &source(k, first_column);
    if (count >= Width && source.column_stride == 1) {
      for (int j = 0; j < Width; ++j) packed[j] = row[j];
    } else {
      for (int j = 0; j < Width; ++j) packed[j] = j < count ? row[j * source.column_stride] : 0;
    }
  }
}

void subtract_block(const MatrixView& c, const MatrixView& a, const MatrixView& b,
                    double* packed_b) {
  const std::int64_t depth = b.rows;
  for (std::int64_t j = 0; j < b.columns; j += tile_columns)
    pack_panel<tile_columns>(b, j, packed_b + j * depth);
  double packed_a[tile_rows * block_depth];
  for (std::int64_t i = 0; i < c.rows; i += tile_rows) {
    pack_panel<tile_rows>(a.transpose(), i, packed_a);
    const MatrixView rows = c.get_rows(i, std::min(tile_rows, c.rows - i));
    for (std::int64_t j = 0; j < c.columns; j += tile_columns)
      subtract_tile(rows.get_columns(j, std::min(tile_columns, c.columns - j)), packed_a,
                    packed_b + j * depth, depth);
  }
}

/// Calls `body(first, count)` for ranges of columns, on as many threads as the work is worth.
template <class Body>
void split_columns(std::int64_t columns, std::int64_t multiply_adds, const Body& body) {
  const int part_count = ScopedKernelThreads::choose_part_count(multiply_adds);
  if (part_count == 1) return body(0, columns);
  const std::int64_t width = round_up(divide_up(columns, part_count), tile_columns);
  ScopedKernelThreads::run_parts(static_cast<int>(divide_up(columns, width)), [&](int part) {
    body(part * width, std::min(width, columns - part * width));
  });
}

std::int64_t get_first_half(std::int64_t size) { return round_up(size / 2, max_unblocked_size); }

/// Forward substitution, one column at a time.
void substitute_columns(const MatrixView& a, Diagonal diagonal, const MatrixView& b) {
  for (std::int64_t i = 0; i < a.rows; ++i) {
    for (std::int64_t j = 0; j < b.columns; ++j) {
      double even = b(i, j);
      double odd = i % 2 == 1 ? a(i, 0) * b(0, j) : 0;
      for (std::int64_t k = i % 2; k < i; k += 2) {
        even -= a(i, k) * b(k, j);
        odd += a(i, k + 1) * b(k + 1, j);
      }
      b(i, j) = diagonal == Diagonal::unit ? even - odd : (even - odd) / a(i, i);
    }
  }
}

void solve_lower(const MatrixView& a, Diagonal diagonal, const MatrixView& b) {
  if (b.columns <= lane_count) return substitute_columns(a, diagonal, b);
  if (a.rows <= max_unblocked_size) {
    return run_vectorized([&] {
      for (std::int64_t i = 0; i < a.rows; ++i) {
        double* __restrict const row = &b(i, 0);
        for (std::int64_t k = 0; k < i; ++k) {
          const double factor = a(i, k);
          const double* const solved = &b(k, 0);
          for (std::int64_t j = 0; j < b.columns; ++j) row[j] -= factor * solved[j];
        }
        if (diagonal == Diagonal::unit) continue;
        const double pivot = a(i, i);
        for (std::int64_t j = 0; j < b.columns; ++j) row[j] /= pivot;
      }
    });
  }
  const std::int64_t half = get_first_half(a.rows);
  const MatrixView rest = b.get_rows(half, a.rows - half);
  solve_lower(a.get_leading(half), diagonal, b.get_rows(0, half));
  subtract_product(rest, a.get_rows(half, rest.rows).get_columns(0, half), b.get_rows(0, half));
  solve_lower(a.get_trailing(half), diagonal, rest);
}

/// Factorizes the columns [first, first + count), whose earlier updates are complete.
int factorize_lu_columns(const MatrixView& a, std::int64_t first, std::int64_t count,
                         std::span<std::int64_t> rows) {
  if (count > max_unblocked_size) {
    const std::int64_t half = get_first_half(count);
    const int sign = factorize_lu_columns(a, first, half, rows);
    const MatrixView left = a.get_trailing(first).get_columns(0, half);
    const MatrixView right = a.get_trailing(first).get_columns(half, count - half);
    solve_triangular(left.get_leading(half), Triangle::lower, Diagonal::unit,
                     right.get_rows(0, half));
    subtract_product(right.get_rows(half, left.rows - half), left.get_rows(half, left.rows - half),
                     right.get_rows(0, half));
    return sign * factorize_lu_columns(a, first + half, count - half, rows);
  }
  int sign = 1;
  for (std::int64_t k = first; k < first + count; ++k) {
    std::int64_t best = k;
    double best_magnitude = std::abs(a(k, k));
    for (std::int64_t i = k + 1; i < a.rows; ++i) {
      if (std::abs(a(i, k)) > best_magnitude) best_magnitude = std::abs(a(best = i, k));
    }
    if (best != k) {
      std::swap_ranges(&a(k, 0), &a(k, 0) + a.columns, &a(best, 0));
      std::swap(rows[k], rows[best]);
      sign = -sign;
    }
    const double pivot = best_magnitude == 0 ? 1 : a(k, k);
    for (std::int64_t i = k + 1; i < a.rows; ++i) {
      const double factor = a(i, k) /= pivot;
      for (std::int64_t j = k + 1; j < first + count; ++j) a(i, j) -= factor * a(k, j);
    }
  }
  return sign;
}

}  // namespace

void copy_matrix(const MatrixView& source, const MatrixView& destination) {
  // Keeps a transposed access in the cache.
  constexpr std::int64_t block_size = 64;
  for (std::int64_t row = 0; row < source.rows; row += block_size) {
    for (std::int64_t column = 0; column < source.columns; column += block_size) {
      for (std::int64_t i = row; i < std::min(row + block_size, source.rows); ++i) {
        for (std::int64_t j = column; j < std::min(column + block_size, source.columns); ++j)
          destination(i, j) = source(i, j);
      }
    }
  }
}

void subtract_product(const MatrixView& c, const MatrixView& a, const MatrixView& b) {
  split_columns(c.columns, c.rows * c.columns * b.rows,
                [&](std::int64_t first, std::int64_t count) {
                  Matrix packed(std::min(b.rows, block_depth),
                                std::min(round_up(count, tile_columns), block_columns));
                  for (std::int64_t j = first; j < first + count; j += block_columns) {
                    const std::int64_t width = std::min(block_columns, first + count - j);
                    for (std::int64_t k = 0; k < b.rows; k += block_depth) {
                      const std::int64_t depth = std::min(block_depth, b.rows - k);
                      run_vectorized([&] {
                        subtract_block(c.get_columns(j, width), a.get_columns(k, depth),
                                       b.get_rows(k, depth).get_columns(j, width), packed.data);
                      });
                    }
                  }
                });
}

void solve_triangular(const MatrixView& a, Triangle triangle, Diagonal diagonal,
                      const MatrixView& b) {
  if (b.rows == 0 || b.columns == 0) return;
  // With the unknowns in reverse order, an upper triangle is a lower one.
  const std::int64_t last = a.rows - 1;
  const bool is_upper = triangle == Triangle::upper;
  const MatrixView lower =
      is_upper ? MatrixView{&a(last, last), a.rows, a.rows, -a.row_stride, -a.column_stride} : a;
  const MatrixView x = is_upper ? MatrixView{&b(last, 0), b.rows, b.columns, -b.row_stride} : b;
  split_columns(b.columns, a.rows * a.rows * b.columns / 2,
                [&](std::int64_t first, std::int64_t count) {
                  solve_lower(lower, diagonal, x.get_columns(first, count));
                });
}

bool factorize_cholesky(const MatrixView& a) {
  if (a.rows <= max_unblocked_size) {
    for (std::int64_t k = 0; k < a.rows; ++k) {
      if (a(k, k) <= 0) return false;
      const double root = a(k, k) = std::sqrt(a(k, k));
      for (std::int64_t j = k + 1; j < a.rows; ++j) a(k, j) /= root;
      for (std::int64_t i = k + 1; i < a.rows; ++i) {
        for (std::int64_t j = i; j < a.rows; ++j) a(i, j) -= a(k, i) * a(k, j);
      }
    }
    return true;
  }
  const std::int64_t half = std::min(get_first_half(a.rows), block_depth);
  if (!factorize_cholesky(a.get_leading(half))) return false;
  const MatrixView rest = a.get_trailing(half);
  const MatrixView right = a.get_rows(0, half).get_columns(half, rest.rows);
  solve_triangular(a.get_leading(half).transpose(), Triangle::lower, Diagonal::stored, right);
  // Strips of the upper triangle, dealt to the threads in turn.
  constexpr std::int64_t strip_columns = 64;
  const int part_count = ScopedKernelThreads::choose_part_count(half * rest.rows * rest.rows / 2);
  ScopedKernelThreads::run_parts(part_count, [&](int part) {
    for (std::int64_t j = part * strip_columns; j < rest.rows; j += part_count * strip_columns) {
      const std::int64_t width = std::min(strip_columns, rest.rows - j);
      subtract_product(rest.get_rows(0, j + width).get_columns(j, width),
                       right.get_columns(0, j + width).transpose(), right.get_columns(j, width));
    }
  });
  return factorize_cholesky(rest);
}

int factorize_lu(const MatrixView& a, std::span<std::int64_t> rows) {
  std::iota(rows.begin(), rows.end(), 0);
  return factorize_lu_columns(a, 0, a.columns, rows);
}

}  // namespace gradgraph::dense

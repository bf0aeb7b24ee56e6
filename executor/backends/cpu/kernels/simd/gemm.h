// A single-threaded GEMM: for f64, for small matrices, and for tiles.
#pragma once

#include "executor/backends/cpu/kernels/kernel.h"
#include "graph/dtype.h"

namespace gradgraph::engine::simd {

/// c[rows, columns] = a[rows, depth] * b[depth, columns] + addend. Strides are in elements, and the
/// rows of b, c and the addend are dense.
struct GemmShape {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t depth = 0;
  std::int64_t a_row = 0;
  std::int64_t a_column = 1;
  std::int64_t b_row = 0;
  std::int64_t c_row = 0;
  std::int64_t addend_row = 0;
  /// If not 0, b is packed: it is split into panels of columns that lie this far apart.
  std::int64_t b_panel = 0;
  /// The depth that is summed in registers at most.
  std::int64_t depth_block = 256;
  /// If not 0, the kernel prefetches this many bytes, at most a cache line, for each term of each
  /// strip. So memory delivers what the caller reads next while the FMA units are busy.
  std::int64_t prefetch_step = 0;
  /// For each panel, prefetching starts this many bytes after its part of b.
  std::int64_t prefetch_offset = 0;
};

/// The rows of c that the registers hold, beside a full panel.
inline constexpr int gemm_strip_rows = 6;

struct Gemm {
  /// The addend may be null, or c itself.
  void (*multiply)(const GemmShape& shape, const void* a, const void* b, const void* addend,
                   void* c);
  std::int64_t panel_columns;
  /// Copies b, whose rows are dense, into panels. Only for f32 and f64.
  void (*pack_rows)(const GemmShape& shape, const void* b, void* panels) = nullptr;
};

/// For bf16, each element of a and b is a `pair_in_bf16` and c is f32. Only AMD's CPUs have that
/// one; on the others its `multiply` is null.
Gemm get_gemm(DType dtype);

/// The part of `get_gemm` that takes integers.
Gemm get_integer_gemm(DType dtype);

}  // namespace gradgraph::engine::simd

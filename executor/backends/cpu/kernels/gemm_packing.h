// The packed layout of a blocked GEMM's right operand. Its depth is split into slabs and its
// columns into panels. The panels of one slab are consecutive, and each is row-major.
#pragma once

#include <array>

#include "executor/backends/cpu/kernels/simd/gemm.h"
#include "executor/runtime/threads.h"

namespace gradgraph::engine {

/// The same on every CPU, since it sets the order of the sums.
inline constexpr std::int64_t max_slab_depth = 384;

class GemmPacker {
 public:
  /// The elements of b lie `b_column` apart in a row, and either that or `shape.b_row` is 1.
  GemmPacker(DType dtype, const simd::GemmShape& shape, std::int64_t b_column);

  std::int64_t slab_count() const { return slab_count_; }
  std::int64_t panel_count() const { return panel_count_; }
  /// With one more row than a slab has, so that panels fall into different cache sets.
  std::int64_t panel_bytes() const { return (slab_depth_ + 1) * panel_row_bytes(); }
  std::int64_t panel_row_bytes() const { return gemm_.panel_columns * element_bytes_; }
  std::int64_t get_offset(std::int64_t slab, std::int64_t panel) const {
    return (slab * panel_count_ + panel) * panel_bytes();
  }
  Range get_terms(std::int64_t slab) const;
  Range get_columns(Range panels) const;

  /// `terms` must be a full slab unless the rows of b are dense.
  void pack(std::byte* b, Range terms, Range panels, std::byte* packed) const;

 private:
  simd::Gemm gemm_;
  simd::GemmShape shape_;
  std::int64_t element_bytes_;
  std::int64_t b_column_;
  std::int64_t slab_count_;
  std::int64_t slab_depth_;
  std::int64_t panel_count_;
  /// By whether the slab is the last, and whether the panel is.
  std::array<std::array<KernelPtr, 2>, 2> transposers_;
};

/// Operands: b, and its packed copy of `get_offset(slab_count(), 0)` bytes.
KernelPtr prepare_gemm_packing(GemmPacker packer, int threads);

}  // namespace gradgraph::engine

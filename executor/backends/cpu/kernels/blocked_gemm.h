// A threaded GEMM for matrices that do not fit the caches.
#pragma once

#include <optional>

#include "executor/backends/cpu/kernels/gemm_epilogue.h"
#include "executor/backends/cpu/kernels/simd/gemm.h"

namespace gradgraph::engine {

/// The first two operands are a, whose rows are dense, and b. The others have the given indices.
struct BlockedGemmSpec {
  DType dtype;
  /// These two are as `GemmPacker` takes them.
  simd::GemmShape shape;
  std::int64_t b_column;
  /// Whether the operand b is the result of `prepare_gemm_packing`.
  bool is_b_packed = false;
  std::optional<std::size_t> addend_index{};
  /// The result of `prepare_zero_term_mask`. The rows of b must then be dense and not packed.
  std::optional<std::size_t> zero_term_mask_index{};
  std::size_t c_index = 0;
  std::size_t scratch_index = 0;
  std::vector<EpilogueStage> epilogue{};
};

KernelWithScratch prepare_blocked_gemm(BlockedGemmSpec spec, int threads);

}  // namespace gradgraph::engine

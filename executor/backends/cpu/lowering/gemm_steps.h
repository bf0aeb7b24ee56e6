// Steps that multiply matrices with our own GEMM kernel, and pack its operands.
#pragma once

#include "executor/backends/cpu/kernels/simd/gemm.h"
#include "executor/backends/cpu/lowering/block_builder.h"
#include "executor/backends/cpu/passes/blocked_matmul.h"

namespace gradgraph::engine {

/// Of one rank. The batch axes of a, b and the addend may have size 1 where c's do not.
struct MatmulOperands {
  View a;
  View b;
  View c;
  std::optional<View> addend;
  bool in_bf16 = false;

  int rank() const { return c.rank(); }
  std::int64_t rows() const { return c.shape[rank() - 2]; }
  std::int64_t columns() const { return c.shape.back(); }
  std::int64_t depth() const { return a.shape.back(); }
  std::int64_t multiply_adds() const { return c.count() * depth(); }
  MatmulSizes get_sizes() const { return {c.dtype, rows(), depth(), columns()}; }
};

/// `b` has one more axis than the others if it is packed.
simd::GemmShape get_gemm_shape(const MatmulOperands& operands);

/// The view itself if it is row-major or column-major, with no axis that is broadcast or reversed.
View ensure_plain_matrix(BlockBuilder& builder, const View& view);
/// Copies the addend to c if a vector cannot load its rows.
void make_addend_rows_dense(BlockBuilder& builder, MatmulOperands& operands);

void add_gemm_steps(BlockBuilder& builder, MatmulOperands operands);

/// For f32 or f64 matrices without batch axes.
void add_blocked_gemm_steps(BlockBuilder& builder, MatmulOperands operands);

}  // namespace gradgraph::engine

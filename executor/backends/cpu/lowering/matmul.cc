// Matmul: chooses between oneDNN and our own GEMM kernels.

#include "executor/backends/cpu/kernels/onednn/onednn.h"
#include "executor/backends/cpu/kernels/simd/gemm.h"
#include "executor/backends/cpu/lowering/gemm_steps.h"
#include "executor/backends/cpu/lowering/grid_steps.h"
#include "executor/backends/cpu/lowering/lowering_table.h"

namespace gradgraph::engine {
namespace {

/// Rounding an operand to bf16 is profitable once each of its elements is used this often.
constexpr std::int64_t min_reuse_for_bf16 = 16;
/// Bounds the number of steps in a plan.
constexpr int max_depth_splits = 8;

/// If one b is shared by the batch, the batch axes fold into the rows.
void fold_batch_into_rows(MatmulOperands& operands) {
  if (operands.b.count() != operands.depth() * operands.columns()) return;
  const Sizes shape{operands.c.count() / operands.columns(), operands.columns()};
  const std::optional<View> a = operands.a.try_reshape({shape[0], operands.depth()});
  const std::optional<View> c = operands.c.try_reshape(shape);
  const std::optional<View> addend =
      operands.addend ? operands.addend->try_reshape(shape) : std::nullopt;
  if (a && c && addend.has_value() == operands.addend.has_value())
    operands = {*a, operands.b.reshaped({operands.depth(), shape[1]}), *c, addend};
}

bool try_add_blocked_gemm(BlockBuilder& builder, MatmulOperands& operands) {
  if (builder.is_tile() || operands.rank() != 2) return false;
  const MatmulSizes sizes = operands.get_sizes();
  if (!is_blocked_gemm_profitable(sizes) &&
      !(builder.is_reused(operands.b) && is_packed_gemm_profitable(sizes)))
    return false;
  add_blocked_gemm_steps(builder, std::move(operands));
  return true;
}

bool try_add_onednn_matmul(BlockBuilder& builder, MatmulOperands& operands) {
  const bool is_small =
      builder.is_tile() || operands.multiply_adds() < min_large_matmul_multiply_adds;
  const bool has_simd_kernel = !operands.in_bf16 || simd::get_gemm(DType::bf16).multiply != nullptr;
  if (operands.c.dtype != DType::f32 || (is_small && has_simd_kernel)) return false;
  for (View* matrix : {&operands.a, &operands.b}) *matrix = ensure_plain_matrix(builder, *matrix);
  if (operands.addend) add_copy(builder, std::exchange(*operands.addend, operands.c), operands.c);
  return onednn::add_matmul(builder, operands.a, operands.b, operands.c,
                            operands.addend.has_value(), operands.in_bf16);
}

/// The kernels add blocks of the depth in sequence. So a long depth is halved, up to
/// `remaining_splits` times, and the two products are added.
void add_matmul_steps(BlockBuilder& builder, MatmulOperands operands, int remaining_splits) {
  if (operands.c.dtype != DType::f32 || operands.depth() <= max_sequential_matmul_depth ||
      remaining_splits == 0) {
    if (!try_add_blocked_gemm(builder, operands) && !try_add_onednn_matmul(builder, operands))
      add_gemm_steps(builder, std::move(operands));
    return;
  }
  const auto multiply_part = [&](std::int64_t first, std::int64_t count,
                                 const std::optional<View>& addend) {
    View product = builder.allocate(DType::f32, operands.c.shape);
    add_matmul_steps(
        builder,
        {operands.a.sliced(operands.rank() - 1, first, count),
         operands.b.sliced(operands.rank() - 2, first, count), product, addend, operands.in_bf16},
        remaining_splits - 1);
    return product;
  };
  const std::int64_t half = operands.depth() / 2;
  add_map(builder, ElementwiseOp::add,
          std::array{multiply_part(0, half, operands.addend),
                     multiply_part(half, operands.depth() - half, std::nullopt)},
          operands.c);
}

}  // namespace

void lower_matmul(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const View& c = bufferized.outputs[0];
  const auto expand_to_result_rank = [&](const View& view) {
    return view.broadcast(expand_to_rank(view.shape, c.rank()));
  };
  MatmulOperands operands{expand_to_result_rank(bufferized.inputs[0]),
                          expand_to_result_rank(bufferized.inputs[1]), c, std::nullopt};
  if (bufferized.inputs.size() > 2) operands.addend = bufferized.inputs[2].broadcast(c.shape);
  fold_batch_into_rows(operands);
  operands.in_bf16 =
      builder.uses_bf16() && c.dtype == DType::f32 &&
      std::min({operands.rows(), operands.columns(), operands.depth()}) >= min_reuse_for_bf16;
  add_matmul_steps(builder, std::move(operands), max_depth_splits);
}

void lower_contraction(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  Views inputs(bufferized.inputs.begin(), bufferized.inputs.end());
  for (View& input : std::span(inputs).first(2)) {
    const Sizes rows{input.count() / input.shape.back(), input.shape.back()};
    input = input.try_reshape(rows) ? input.reshaped(rows)
                                    : get_dense_copy(builder, input).reshaped(rows);
  }
  inputs[0] = inputs[0].transposed({1, 0});
  lower_matmul(builder, {bufferized.instruction, inputs, bufferized.outputs});
}

}  // namespace gradgraph::engine

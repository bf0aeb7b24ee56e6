// How the CPU computes each primitive that is not a view, and at what cost.
#pragma once

#include "executor/ir/primitive.h"

namespace gradgraph::engine {

/// Below this, the cost per call and the packing of the kernels for large matmuls outweigh their
/// blocking.
inline constexpr std::int64_t min_large_matmul_multiply_adds = 1 << 24;
/// Up to this depth, the relative error of an f32 sum of equal terms stays below 1e-5.
inline constexpr std::int64_t max_sequential_matmul_depth = 1 << 16;

class BlockBuilder;

struct LoweringRule {
  /// Adds the steps that compute the outputs.
  void (*lower)(BlockBuilder&, const BufferizedInstruction&) = nullptr;
  /// For compute-bound primitives: how often a tile must use each weight to amortize loading it.
  std::int64_t target_weight_reuse = 128;
  /// In multiples of a vector loop's time.
  std::int64_t relative_cost_per_byte = 1;
  /// Whether an output may alias an input. Without it, none may.
  bool (*may_overwrite)(const Instruction&, std::size_t output, std::size_t input) = nullptr;
  /// Whether outputs may have gaps between rows. Otherwise they are dense.
  bool writes_strided = false;
  /// If not 0, the index of an optional last input that is added to the output.
  std::size_t addend = 0;
};

LoweringRule get_lowering_rule(const Instruction& instruction);

/// A rough time on one core.
std::int64_t estimate_cycles(const Program& program, const Instruction& instruction);
std::int64_t estimate_cycles(const Program& program);

/// Adds a step that saves in the run's `UndoLog` the rows that a scatter is about to overwrite in
/// its output. Returns the buffer that holds them.
View add_undo_record(BlockBuilder& builder, const BufferizedInstruction& scatter);

void lower_concat(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_pad_with_zeros(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_map(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_reduce(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_arg_reduce(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_matmul(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_blocked_matmul(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_gemv(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_contraction(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_gather(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_scatter_add(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_scatter(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_one_hot(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_iota(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_checked_indices(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_checked_divisor(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_require_finite(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_attention(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_custom_call(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_conv(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_pool(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_loop(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_conditional(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_tile_loop(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_generated(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_commit(BlockBuilder& builder, const BufferizedInstruction& bufferized);
void lower_host_callback(BlockBuilder& builder, const BufferizedInstruction& bufferized);

}  // namespace gradgraph::engine

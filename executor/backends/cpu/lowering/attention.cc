// Attention and its gradient.

#include "executor/backends/cpu/kernels/simd/attention.h"

#include "executor/backends/cpu/lowering/grid_steps.h"
#include "executor/backends/cpu/lowering/lowering_table.h"

namespace gradgraph::engine {
namespace {

View with_dense_rows(BlockBuilder& builder, const View& view) {
  return view.shape.back() == 1 || view.strides.back() == 1 ? view : get_dense_copy(builder, view);
}

/// With one query for each head, makes the heads that share a key head the queries of one head. The
/// kernel then reads the values once for the group. A causal query sees all valid keys.
void fold_head_groups_into_queries(simd::AttentionSpec& spec) {
  if (spec.is_gradient || spec.mask || !spec.key_lengths || spec.operands[0].shape[1] != 1) return;
  const std::int64_t key_head_count = spec.operands[1].shape[2];
  for (View* view : {&spec.operands.front(), &spec.operands.back()}) {
    const Sizes shape = view->shape;
    *view = view->reshaped({shape[0], key_head_count, shape[2] / key_head_count, shape[3]})
                .transposed({0, 2, 1, 3});
  }
  spec.causal = false;
}

}  // namespace

void lower_attention(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const Instruction& instruction = bufferized.instruction;
  simd::AttentionSpec spec{.operands = {},
                           .mask = {},
                           .is_gradient = instruction.is(primitives::attention_gradient),
                           .causal = instruction.attributes[0] != 0,
                           .scale = get_scale(instruction)};
  for (const View& input : bufferized.inputs.first(get_mask_index(instruction)))
    spec.operands.push_back(with_dense_rows(builder, input));
  Views reads(spec.operands.begin(), spec.operands.end());
  if (has_mask(instruction)) {
    const View& mask = bufferized.inputs[get_mask_index(instruction)];
    Sizes shape = mask.shape;
    shape.back() = reads[1].shape[1];
    spec.mask = reads.emplace_back(with_dense_rows(builder, mask.broadcast(shape)));
  }
  if (has_key_lengths(instruction)) spec.key_lengths = reads.emplace_back(bufferized.inputs.back());
  spec.operands.insert(spec.operands.end(), bufferized.outputs.begin(), bufferized.outputs.end());
  fold_head_groups_into_queries(spec);
  auto [kernel, scratch_bytes] = simd::prepare_attention(spec);
  Views writes(bufferized.outputs.begin(), bufferized.outputs.end());
  writes.push_back(builder.scratch(scratch_bytes));
  builder.add({{std::string(instruction.primitive->name), "simd"},
               std::move(kernel),
               std::move(reads),
               std::move(writes)});
}

}  // namespace gradgraph::engine

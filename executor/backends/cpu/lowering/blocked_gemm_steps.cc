// Steps for the blocked GEMM: packing its weights, finding its zero terms, and its epilogue.

#include <absl/strings/str_cat.h>

#include "executor/backends/cpu/kernels/blocked_gemm.h"
#include "executor/backends/cpu/kernels/gemm_packing.h"
#include "executor/backends/cpu/kernels/simd/simd.h"
#include "executor/backends/cpu/kernels/zero_terms.h"
#include "executor/backends/cpu/lowering/gemm_steps.h"
#include "executor/backends/cpu/lowering/grid_steps.h"
#include "executor/backends/cpu/lowering/lowering_table.h"

namespace gradgraph::engine {
namespace {

/// A term of a smaller result takes too little time to be worth testing for zeros.
constexpr std::int64_t min_masked_result_count = 1 << 16;

/// A view of an operand of the product, of its result or of its epilogue, as a matrix.
View flatten_to_matrix(BlockBuilder& builder, const View& view, const Sizes& shape) {
  const Sizes matrix{product(shape) / shape.back(), shape.back()};
  const std::optional<View> flat = view.broadcast(shape).try_reshape(matrix);
  return flat ? *flat : get_dense_copy(builder, view.broadcast(shape)).reshaped(matrix);
}

class BlockedGemmStepBuilder {
 public:
  BlockedGemmStepBuilder(BlockBuilder& builder, MatmulOperands operands,
                         bool prefers_packed_weights)
      : builder_(builder), operands_(std::move(operands)), spec_{operands_.c.dtype, {}, 0} {
    operands_.b = ensure_plain_matrix(builder, operands_.b);
    // Each use of a packed copy saves little if the product has many rows.
    spec_.is_b_packed =
        builder.is_reused(operands_.b) &&
        (prefers_packed_weights || !is_blocked_gemm_profitable(operands_.get_sizes()));
    const std::optional<View> mask = try_add_zero_term_mask();
    if (operands_.a.strides.back() != 1) operands_.a = get_dense_copy(builder, operands_.a);
    make_addend_rows_dense(builder, operands_);
    spec_.shape = get_gemm_shape(operands_);
    spec_.b_column = operands_.b.strides.back();
    step_.reads = {operands_.a, spec_.is_b_packed ? add_packed_weights() : operands_.b};
    step_.writes = {operands_.c};
    if (operands_.addend) {
      spec_.addend_index = add_read(*operands_.addend);
      step_.reusable_reads = {2};
    }
    if (mask) spec_.zero_term_mask_index = add_read(*mask);
  }

  /// A null input is the previous result. `output` is a new operand, unless it holds that result.
  void add_stage(ElementwiseOp function, std::span<const std::optional<View>> inputs,
                 const View& output) {
    absl::StrAppend(&step_.label.name, ", ", get_name(function));
    EpilogueStage& stage =
        spec_.epilogue.emplace_back(EpilogueStage{simd::find_map(function, output.dtype), {}});
    const auto add_operand = [&](std::size_t index, const View& view) {
      stage.operands.push_back(
          {index, view.strides[0] * size_of(view.dtype), view.strides[1] * size_of(view.dtype)});
    };
    const auto add_last_write = [&] {
      add_operand(first_write + step_.writes.size() - 1, step_.writes.back());
    };
    for (const std::optional<View>& input : inputs)
      input ? add_operand(add_read(*input), *input) : add_last_write();
    if (output != step_.writes.back()) step_.writes.push_back(output);
    add_last_write();
  }

  void finish() && {
    spec_.c_index = step_.reads.size();
    spec_.scratch_index = step_.reads.size() + step_.writes.size();
    for (EpilogueStage& stage : spec_.epilogue) {
      for (EpilogueStage::Operand& operand : stage.operands) {
        if (operand.index >= first_write)
          operand.index = operand.index - first_write + spec_.c_index;
      }
    }
    step_.label.kernel = spec_.is_b_packed ? "simd, blocked, packed" : "simd, blocked";
    KernelWithScratch prepared =
        prepare_blocked_gemm(std::move(spec_), get_thread_count(operands_.multiply_adds() / 32));
    step_.kernel = std::move(prepared.kernel);
    step_.writes.push_back(builder_.scratch(prepared.scratch_bytes));
    builder_.add(std::move(step_));
  }

 private:
  /// Writes are numbered from here until the number of reads is known.
  static constexpr std::size_t first_write = 1 << 16;

  int get_thread_count(std::int64_t cycles) const {
    return choose_thread_count(builder_.threads(), cycles);
  }

  std::size_t add_read(const View& view) {
    step_.reads.push_back(view);
    return step_.reads.size() - 1;
  }

  /// For x' y, which is the form of a weight gradient.
  std::optional<View> try_add_zero_term_mask() {
    const auto& [a, b, c, addend, in_bf16] = operands_;
    if (spec_.is_b_packed || a.strides[0] != 1 || b.strides[1] != 1 ||
        c.count() < min_masked_result_count)
      return std::nullopt;
    const auto describe_rows = [](const View& view) {
      return MatrixRows{view.dtype, view.shape[0], view.shape[1],
                        view.strides[0] * size_of(view.dtype)};
    };
    constexpr std::int64_t cycles_per_term = 100;
    View mask = builder_.allocate(DType::boolean, {operands_.depth()});
    builder_.add({{"find zero terms", "simd"},
                  prepare_zero_term_mask(describe_rows(a.transposed({1, 0})), describe_rows(b),
                                         get_thread_count(cycles_per_term * operands_.depth())),
                  {a, b},
                  {mask}});
    return mask;
  }

  View add_packed_weights() {
    return builder_.get_or_create_packed_copy(
        operands_.b, "slabs", [&](BlockBuilder& owner, const View& source) {
          GemmPacker packer(spec_.dtype, spec_.shape, spec_.b_column);
          View packed = owner.scratch(packer.get_offset(packer.slab_count(), 0));
          owner.add({{"pack", "simd"},
                     prepare_gemm_packing(std::move(packer),
                                          choose_thread_count(owner.threads(), source.bytes() / 8)),
                     {source},
                     {packed}});
          return packed;
        });
  }

  BlockBuilder& builder_;
  MatmulOperands operands_;
  BlockedGemmSpec spec_;
  StepSpec step_{{"matmul", ""}, nullptr, {}, {}};
};

}  // namespace

void add_blocked_gemm_steps(BlockBuilder& builder, MatmulOperands operands) {
  BlockedGemmStepBuilder(builder, std::move(operands), /*prefers_packed_weights=*/false).finish();
}

void lower_blocked_matmul(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const auto& [instruction, inputs, outputs] = bufferized;
  const BlockedMatmul matmul = BlockedMatmul::unpack(instruction.attributes);
  const Sizes& shape = outputs[0].shape;
  const auto get_stage_input = [&](std::int64_t index) -> std::optional<View> {
    if (index == BlockedMatmul::previous_result) return std::nullopt;
    View matrix = flatten_to_matrix(builder, inputs[index], shape);
    if (matrix.strides[1] == 0 || matrix.strides[1] == 1) return matrix;
    return flatten_to_matrix(builder, get_dense_copy(builder, inputs[index]), shape);
  };
  // Each result is computed in the next output that is stored.
  const View* output = outputs.data();
  MatmulOperands operands{flatten_to_matrix(builder, inputs[0], inputs[0].shape), inputs[1],
                          flatten_to_matrix(builder, *output, shape), std::nullopt};
  std::span stages(matmul.epilogue);
  if (!stages.empty() && stages[0].function == ElementwiseOp::add &&
      !stages[0].stores_previous_result) {
    operands.addend = get_stage_input(std::ranges::max(stages[0].operands));
    if (operands.addend) stages = stages.subspan(1);
  }
  BlockedGemmStepBuilder step(builder, std::move(operands),
                              matmul.packs_weights && !builder.saves_memory());
  for (const BlockedMatmul::Stage& stage : stages) {
    std::vector<std::optional<View>> stage_inputs;
    for (const std::int64_t index : stage.operands) stage_inputs.push_back(get_stage_input(index));
    if (stage.stores_previous_result) ++output;
    step.add_stage(stage.function, stage_inputs, flatten_to_matrix(builder, *output, shape));
  }
  std::move(step).finish();
}

}  // namespace gradgraph::engine

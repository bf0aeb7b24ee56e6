#include "executor/backends/cuda/passes/ir_passes.h"

#include "executor/ir/dead_code.h"

namespace gradgraph::engine::cuda {

void fold_biases(Program& program) {
  rewrite_bodies(program, fold_biases);
  const std::vector<int> uses = program.count_uses();
  for (Instruction& sum : program.instructions) {
    if (!sum.is(primitives::map) || sum.function != ElementwiseOp::add || uses[sum.inputs[0]] != 1)
      continue;
    const Instruction* matmul = program.find_producer(sum.inputs[0], primitives::matmul);
    if (matmul == nullptr || matmul->inputs.size() > 2 ||
        program[sum.inputs[1]].shape != Sizes{program[sum.inputs[0]].shape.back()})
      continue;
    Instruction biased = *matmul;
    biased.inputs.push_back(sum.inputs[1]);
    biased.outputs = sum.outputs;
    sum = std::move(biased);
  }
  remove_dead_code(program);
}

}  // namespace gradgraph::engine::cuda

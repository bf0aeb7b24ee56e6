// The comment on each rule gives its pattern and its replacement. The inner result must have no
// other use.

#include "executor/backends/cpu/lowering/lowering_table.h"
#include "executor/backends/cpu/passes/cpu_passes.h"
#include "executor/ir/dead_code.h"

namespace gradgraph::engine {
namespace {

class PeepholeFuser {
 public:
  explicit PeepholeFuser(Program& program) : program_(program), uses_(program.count_uses()) {}

  void run() {
    for (Instruction& instruction : program_.instructions) {
      if (instruction.is(primitives::commit)) first_movable_ = position_;
      if (instruction.is(primitives::reduce)) fuse_dot_product(instruction);
      if (instruction.is(primitives::map) && !fuse_addend(instruction)) fuse_product(instruction);
      ++position_;
    }
    remove_dead_code(program_);
  }

 private:
  /// The producer of a value that only the current instruction reads.
  const Instruction* find_single_use_producer(ValueId id) const {
    const int producer = program_[id].producer;
    return uses_[id] == 1 && producer >= first_movable_ ? &program_.instructions[producer]
                                                        : nullptr;
  }

  /// sum(a * b) -> dot(a, b)
  void fuse_dot_product(Instruction& sum) const {
    const Instruction* inner = find_single_use_producer(sum.inputs[0]);
    if (sum.function != ElementwiseOp::add || sum.inputs.size() > 1 || inner == nullptr ||
        !inner->is(primitives::map) || !is_floating(program_[sum.outputs[0]].dtype))
      return;
    if (inner->function != ElementwiseOp::multiply &&
        inner->function != ElementwiseOp::multiply_or_zero)
      return;
    if (inner->function == ElementwiseOp::multiply_or_zero) sum.attributes = {1};
    sum.inputs = inner->inputs;
  }

  /// matmul(a, b) + c -> matmul(a, b, c)
  bool fuse_addend(Instruction& sum) const {
    if (sum.function != ElementwiseOp::add) return false;
    for (const std::size_t side : {1, 0}) {
      const Instruction* inner = find_single_use_producer(sum.inputs[side]);
      if (inner == nullptr || get_lowering_rule(*inner).addend == 0 ||
          inner->inputs.size() != get_lowering_rule(*inner).addend ||
          program_[sum.inputs[side]].shape != program_[sum.outputs[0]].shape) {
        continue;
      }
      Instruction fused = *inner;
      fused.inputs.push_back(sum.inputs[1 - side]);
      fused.outputs = sum.outputs;
      sum = std::move(fused);
      return true;
    }
    return false;
  }

  /// a * b + c -> multiply_add(a, b, c), and likewise for a difference
  void fuse_product(Instruction& sum) const {
    const Value& result = program_[sum.outputs[0]];
    if ((sum.function != ElementwiseOp::add && sum.function != ElementwiseOp::subtract) ||
        !is_floating(result.dtype))
      return;
    for (const std::size_t side : {0, 1}) {
      const Instruction* inner = find_single_use_producer(sum.inputs[side]);
      if (inner == nullptr || !inner->is(primitives::map) ||
          inner->function != ElementwiseOp::multiply ||
          program_[sum.inputs[side]].count() != result.count())
        continue;
      sum.function = sum.function == ElementwiseOp::add ? ElementwiseOp::multiply_add
                     : side == 0                        ? ElementwiseOp::multiply_subtract
                                                        : ElementwiseOp::subtract_product;
      sum.inputs = {inner->inputs[0], inner->inputs[1], sum.inputs[1 - side]};
      return;
    }
  }

  Program& program_;
  std::vector<int> uses_;
  int position_ = 0;
  /// Nothing moves across the commit.
  int first_movable_ = 0;
};

}  // namespace

void fuse_adjacent_instructions(Program& program) { PeepholeFuser(program).run(); }

}  // namespace gradgraph::engine

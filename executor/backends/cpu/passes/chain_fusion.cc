// Fuses each expression of cheap element-wise functions into one instruction.

#include "executor/backends/cpu/kernels/generated/map_chain.h"
#include "executor/backends/cpu/kernels/generated/vector_program.h"
#include "executor/backends/cpu/passes/cpu_passes.h"
#include "executor/ir/dead_code.h"
#include "executor/ir/primitive.h"

namespace gradgraph::engine {
namespace {

bool is_chainable(const Program& program, const Instruction& instruction) {
  if (!instruction.is(primitives::map)) return false;
  const DType dtype = program[instruction.inputs.back()].dtype;
  return (dtype == DType::f32 || dtype == DType::f64) &&
         generated::is_traceable(instruction.function);
}

class ChainFuser {
 public:
  explicit ChainFuser(Program& program) : program_(program), uses_(program.count_uses()) {
    Epoch epoch;
    for (const Instruction& instruction : program.instructions) {
      epoch.commit_count += instruction.is(primitives::commit) ? 1 : 0;
      epoch.large_step_count +=
          instruction.loop || instruction.primitive->multiply_adds != nullptr ? 1 : 0;
      epochs_.push_back(epoch);
    }
  }

  /// From the end, so that each chain takes in all that only it reads.
  void run() {
    for (root_ = std::ssize(program_.instructions); root_-- > 0;) {
      Instruction& root = program_.instructions[root_];
      if (!is_chainable(program_, root) || uses_[root.outputs[0]] == 0 ||
          program_[root.outputs[0]].dtype == DType::boolean)
        continue;
      members_ = {root.outputs[0]};
      reads_.assign(root.inputs.begin(), root.inputs.end());
      while (std::ssize(members_) < generated::max_chain_nodes && try_add_member()) {
      }
      if (members_.size() > 1) replace_root(root);
    }
    remove_dead_code(program_);
  }

 private:
  /// What precedes an instruction.
  struct Epoch {
    int commit_count = 0;
    int large_step_count = 0;
  };

  const Instruction& get_producer(ValueId id) const {
    return program_.instructions[program_[id].producer];
  }

  bool can_inline(ValueId id) const {
    const Value& value = program_[id];
    const Instruction& root = program_.instructions[root_];
    if (value.producer < 0 || !is_chainable(program_, get_producer(id)) ||
        value.count() != program_[root.outputs[0]].count() ||
        epochs_[value.producer].commit_count != epochs_[root_].commit_count)
      return false;
    const ValueIds& inputs = get_producer(id).inputs;
    if (program_[inputs.back()].dtype != program_[root.inputs.back()].dtype) return false;
    // Delaying it past a large step must not keep more values in memory.
    const auto is_full_size = [&](ValueId input) {
      return program_[input].count() == value.count() && uses_[input] == 1;
    };
    if (epochs_[value.producer].large_step_count != epochs_[root_].large_step_count &&
        std::ranges::count_if(inputs, is_full_size) > 1)
      return false;
    // Comparing again is cheaper than storing and loading a mask.
    return value.dtype == DType::boolean || std::ranges::count(reads_, id) == uses_[id];
  }

  static std::vector<ValueId> remove_duplicates(std::vector<ValueId> ids) {
    std::ranges::sort(ids);
    ids.erase(std::ranges::unique(ids).begin(), ids.end());
    return ids;
  }

  bool is_member(ValueId id) const { return std::ranges::count(members_, id) > 0; }

  bool try_add_member() {
    for (const ValueId id : remove_duplicates(reads_)) {
      if (!can_inline(id)) continue;
      const ValueIds& inputs = get_producer(id).inputs;
      std::vector<ValueId> reads = reads_;
      const auto read_count = static_cast<int>(std::erase(reads, id));
      reads.insert(reads.end(), inputs.begin(), inputs.end());
      if (std::ssize(remove_duplicates(reads)) > generated::max_chain_inputs) continue;
      uses_[id] -= read_count;
      for (const ValueId input : inputs) uses_[input] += uses_[id] > 0 ? 1 : 0;
      reads_ = std::move(reads);
      members_.push_back(id);
      return true;
    }
    return false;
  }

  /// Appends members in post-order, which keeps few values live, and inputs in the
  /// order of their first use.
  void sort_values(ValueId id, ValueIds& inputs, ValueIds& nodes) const {
    if (std::ranges::count(nodes, id) > 0) return;
    for (const ValueId input : get_producer(id).inputs) {
      if (is_member(input)) sort_values(input, inputs, nodes);
    }
    for (const ValueId input : get_producer(id).inputs) {
      if (!is_member(input) && std::ranges::count(inputs, input) == 0) inputs.push_back(input);
    }
    nodes.push_back(id);
  }

  void replace_root(Instruction& root) {
    ValueIds inputs;
    ValueIds nodes;
    sort_values(root.outputs[0], inputs, nodes);
    ValueIds values = inputs;
    values.insert(values.end(), nodes.begin(), nodes.end());
    generated::MapChain chain{static_cast<int>(inputs.size()), {}};
    for (const ValueId id : nodes) {
      generated::ChainNode& node = chain.nodes.emplace_back();
      node.function = get_producer(id).function;
      for (const ValueId input : get_producer(id).inputs)
        node.operands.push_back(
            static_cast<int>(std::ranges::find(values, input) - values.begin()));
    }
    root.inputs = std::move(inputs);
    root.function = ElementwiseOp::chain;
    root.attributes = chain.pack();
  }

  Program& program_;
  std::vector<int> uses_;
  std::vector<Epoch> epochs_;
  std::ptrdiff_t root_ = 0;
  /// The values that the current chain computes, and each of its reads of another value.
  std::vector<ValueId> members_;
  std::vector<ValueId> reads_;
};

}  // namespace

void fuse_chains(Program& program) {
  if (generated::can_generate_code()) ChainFuser(program).run();
}

}  // namespace gradgraph::engine

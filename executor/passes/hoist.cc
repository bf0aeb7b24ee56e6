// Hoists instructions out of scans, to run once for all steps. The comment on each rule gives its
// pattern and its replacement.

#include "base/hash_map.h"
#include "executor/ir/builder.h"
#include "executor/ir/dead_code.h"
#include "executor/passes/passes.h"

namespace gradgraph::engine {
namespace {

/// Up to this size, the overhead of an element-wise step exceeds the cost of storing and reloading
/// its result.
constexpr std::int64_t small_value_bytes = 1024;

class Hoister {
 public:
  Hoister(Builder& builder, const Instruction& scan)
      : builder_(builder), scan_(scan), loop_(*scan.loop), body_(loop_.bodies[0]) {
    for (std::size_t i = loop_.carries; i < body_.inputs.size(); ++i)
      outer_values_[body_.inputs[i]] = {scan_.inputs[i], loop_.input_axes[i] != unsplit_axis};
    for (const ValueId output : scan.outputs) types_.push_back(builder[output]);
  }

  ValueIds run() {
    const std::vector<int> uses = body_.count_uses();
    std::vector<std::size_t> widened_carries;
    for (std::size_t carry = 0; carry < loop_.carries; ++carry) {
      if (sink_reduction(carry, uses)) widened_carries.push_back(carry);
    }
    for (Instruction& instruction : std::exchange(body_.instructions, {})) {
      if (!hoist_batched_instruction(instruction)) body_.append(std::move(instruction));
    }
    remove_dead_code(body_);
    const ValueIds initial = scan_.inputs;
    for (const std::size_t carry : widened_carries)
      scan_.inputs[carry] = builder_.zeros(types_[carry].dtype, types_[carry].shape);
    scan_.loop = std::make_shared<const Loop>(loop_);
    ValueIds outputs = builder_.add(scan_, types_);
    for (const std::size_t carry : widened_carries) {
      const ValueId total =
          builder_.reduce(ElementwiseOp::add, outputs[carry], reduced_shapes_[carry]);
      outputs[carry] =
          builder_.map(ElementwiseOp::add,
                       {initial[carry], builder_.reshape(total, builder_[initial[carry]].shape)});
    }
    // A carry that no step changes keeps its initial value.
    for (std::size_t carry = 0; carry < loop_.carries; ++carry) {
      if (body_.outputs[carry] == body_.inputs[carry]) outputs[carry] = scan_.inputs[carry];
    }
    return outputs;
  }

 private:
  /// The counterpart of a body value outside the loop: a loop invariant, or its stack.
  struct OuterValue {
    ValueId id;
    bool is_stack;
  };

  /// total += sum(x) in each step -> wide += x in each step, and total + sum(wide) afterwards
  bool sink_reduction(std::size_t carry, const std::vector<int>& uses) {
    const ValueId total = body_.inputs[carry];
    const Instruction* found = body_.find_producer(body_.outputs[carry], primitives::map);
    if (found == nullptr ||
        (found->function != ElementwiseOp::add && found->function != ElementwiseOp::subtract) ||
        found->inputs[0] != total || uses[total] != 1 || uses[body_.outputs[carry]] != 1)
      return false;
    ValueId term = found->inputs[1];
    if (const Instruction* reshape = body_.find_producer(term, primitives::reshape))
      term = reshape->inputs[0];
    const Instruction* sum = body_.find_producer(term, primitives::reduce);
    if (sum == nullptr || sum->function != ElementwiseOp::add ||
        body_[term].count() != body_[total].count())
      return false;

    const Sizes& shape = body_[sum->inputs[0]].shape;
    reduced_shapes_[carry] = body_[term].shape;
    body_.values[total].shape = body_.values[body_.outputs[carry]].shape = types_[carry].shape =
        shape;
    body_.instructions[body_[body_.outputs[carry]].producer].inputs[1] = sum->inputs[0];
    return true;
  }

  /// f(element, invariant) in each step -> an element of f(sequence, invariant)
  bool hoist_batched_instruction(const Instruction& instruction) {
    const bool is_matmul = instruction.is(primitives::matmul);
    if (!is_matmul && (!instruction.is(primitives::map) ||
                       body_[instruction.outputs[0]].bytes() > small_value_bytes))
      return false;
    const auto is_stack = [&](ValueId id) {
      return outer_values_.contains(id) && outer_values_[id].is_stack;
    };
    const auto is_available = [&](ValueId id) {
      return outer_values_.contains(id) || body_[id].constant.defined();
    };
    if (!std::ranges::all_of(instruction.inputs, is_available) ||
        std::ranges::none_of(instruction.inputs, is_stack))
      return false;

    const ValueId id = instruction.outputs[0];
    const auto get_stacked_shape = [&](ValueId value) {
      Sizes shape = expand_to_rank(body_[value].shape, body_[id].shape.size());
      shape.insert(shape.begin(), loop_.count);
      return shape;
    };
    Instruction outer = instruction;
    for (ValueId& input : outer.inputs) {
      if (body_[input].constant.defined()) {
        input = builder_.constant(body_[input].constant);
      } else {
        input = is_stack(input)
                    ? builder_.reshape(outer_values_[input].id, get_stacked_shape(input))
                    : outer_values_[input].id;
      }
    }
    outer_values_[id] = {scan_.inputs.emplace_back(builder_.add(std::move(outer), body_[id].dtype,
                                                                get_stacked_shape(id))),
                         true};
    body_.values[id].producer = -1;
    body_.inputs.push_back(id);
    loop_.input_axes.push_back(0);
    return true;
  }

  Builder& builder_;
  Instruction scan_;
  Loop loop_;
  Program& body_;
  std::vector<Value> types_;
  HashMap<ValueId, OuterValue> outer_values_;
  HashMap<std::size_t, Sizes> reduced_shapes_;
};

}  // namespace

void hoist_from_scans(Program& program) {
  if (std::ranges::none_of(program.instructions, [](const Instruction& instruction) {
        return instruction.is(primitives::scan);
      }))
    return;
  rewrite(program, [](Builder& builder, const Instruction& instruction) -> std::optional<ValueIds> {
    if (!instruction.is(primitives::scan) || instruction.loop->count == 0) return std::nullopt;
    return Hoister(builder, instruction).run();
  });
}

}  // namespace gradgraph::engine

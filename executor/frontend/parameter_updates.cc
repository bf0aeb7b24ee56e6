#include "executor/frontend/parameter_updates.h"

#include "base/fail.h"
#include "executor/ir/dead_code.h"
#include "graph/differential_function.h"

namespace gradgraph::engine {

void ParameterUpdates::assign(Parameter parameter, ValueId value, const Node& node) {
  if (!updates_.emplace(parameter.input, value).second)
    fail(ErrorCode::invalid_argument, node, ": the run assigns to this parameter twice");
}

void ParameterUpdates::track_average(Parameter parameter, ValueId value, double rate) {
  ValueId& average = updates_.try_emplace(parameter.input, parameter.value).first->second;
  const auto scale = [&](ValueId x, double weight) {
    return builder_.map(ElementwiseOp::multiply, {x, builder_.scalar(weight, builder_[x].dtype)});
  };
  average = builder_.map(ElementwiseOp::add, {scale(average, 1 - rate), scale(value, rate)});
}

std::vector<std::size_t> ParameterUpdates::finish(Program& program) {
  const std::size_t result_count = program.outputs.size();
  for (auto& [input, value] : updates_)
    program.outputs.push_back(value = builder_.cast(value, program[program.inputs[input]].dtype));
  remove_dead_code(program);
  const auto is_draw = [](const Instruction& instruction) {
    return instruction.op && instruction.op->function->name == "draw";
  };
  if (draw_counter_ && !updates_.contains(draw_counter_->input) &&
      std::ranges::any_of(program.instructions, is_draw)) {
    Builder builder(program);  // Removing dead code has invalidated `builder_`.
    updates_[draw_counter_->input] =
        builder.map(ElementwiseOp::add, {draw_counter_->value, builder.scalar(1, DType::u64)});
  }
  program.outputs.resize(result_count);
  program.update_count = updates_.size();
  std::vector<std::size_t> inputs;
  for (const auto& [input, value] : updates_) {
    inputs.push_back(input);
    program.outputs.push_back(value);
  }
  return inputs;
}

}  // namespace gradgraph::engine

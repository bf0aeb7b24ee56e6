#include "executor/backends/cpu/runtime/block.h"

#include <absl/strings/str_cat.h>

#include "executor/backends/cpu/runtime/profiler.h"
#include "executor/runtime/cancellation.h"

namespace gradgraph::engine {

void Block::run_cancellable(std::byte** frame, Profiler* profiler) const {
  if (Cancellation::current() == nullptr) return run(frame, profiler);
  const ScopedCancellationContext context(Cancellation::current());
  check_cancellation();
  if (profiler != nullptr) return run_profiled(frame, *profiler);
  for_each_step(frame, [](const Step& step, Pointers operands) {
    step.kernel->run(operands);
    check_cancellation();
  });
}

void Block::run_profiled(std::byte** frame, Profiler& profiler) const {
  for_each_step(frame, [&](const Step& step, Pointers operands) {
    profiler.time(labels[&step - steps.data()], *step.kernel, operands);
  });
}

void Block::print(std::string& text, int depth) const {
  // Not with StrFormat, which ends the process if the text cannot grow.
  const auto pad_column = [](std::string cell, std::size_t width) {
    cell.resize(std::max(cell.size(), width) + 1, ' ');
    return cell;
  };
  const std::string indent(2UL * depth, ' ');
  for (const StepLabel& label : labels) {
    absl::StrAppend(&text, pad_column(indent + label.name, 56), pad_column(label.result, 24),
                    label.kernel, "\n");
    for (const Block* body : label.bodies) {
      if (body != label.bodies.front()) absl::StrAppend(&text, indent, label.second_body, "\n");
      body->print(text, depth + 1);
    }
  }
}

}  // namespace gradgraph::engine

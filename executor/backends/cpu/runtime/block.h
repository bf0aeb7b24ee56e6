// A list of prepared steps, ready to run.
#pragma once

#include <string>
#include <vector>

#include "executor/backends/cpu/kernels/kernel.h"
#include "executor/memory/step_list.h"

namespace gradgraph::engine {

class Profiler;
struct Block;

/// An operand's address: an offset from one of the pointers that the caller binds.
struct Address {
  std::int64_t slot = 0;
  std::int64_t offset = 0;
};

/// What printing and profiling know about a step.
struct StepLabel {
  /// It is no aggregate, so that it can be written in bare braces inside one. See .clang-tidy.
  StepLabel(std::string step_name, std::string kernel_name, std::string result_type = {})
      : name(std::move(step_name)),
        kernel(std::move(kernel_name)),
        result(std::move(result_type)) {}

  std::string name;
  /// For example oneDNN's name for its implementation.
  std::string kernel;
  std::string result;
  /// A loop's bodies, which its kernel owns.
  std::vector<const Block*> bodies;
  /// Whether a profile looks inside the bodies. The steps of a fused loop are too short to time.
  bool profile_children = false;
  /// The heading of a second body.
  std::string_view second_body;
};

/// What a `StepList::Step` refers to.
struct LabeledKernel {
  StepLabel label;
  std::shared_ptr<const Kernel> kernel;
  /// A copy is dropped if its source and its destination share memory.
  bool is_copy = false;
};

struct Block {
  struct Step {
    /// A rematerialized step shares it.
    std::shared_ptr<const Kernel> kernel;
    std::size_t operand_count;
  };

  /// The size of a frame: the slots, followed by the pointers to one step's operands.
  std::size_t frame_size() const { return slot_count + max_operand_count; }

  template <class Call>
  void for_each_step(std::byte** frame, const Call& call) const {
    std::byte** operands = frame + slot_count;
    const Address* address = addresses.data();
    for (const Step& step : steps) {
      for (std::size_t i = 0, count = step.operand_count; i < count; ++i, ++address)
        operands[i] = frame[address->slot] + address->offset;
      call(step, operands);
    }
  }

  /// Times each step if `profiler` is not null.
  void run(std::byte** frame, Profiler* profiler) const {
    if (profiler != nullptr) return run_profiled(frame, *profiler);
    for_each_step(frame, [](const Step& step, Pointers operands) { step.kernel->run(operands); });
  }
  /// As `run`, for a plan's top-level block. It can be cancelled between steps, up to the commit.
  void run_cancellable(std::byte** frame, Profiler* profiler) const;
  void run_profiled(std::byte** frame, Profiler& profiler) const;

  /// Appends one line per step.
  void print(std::string& text, int depth) const;

  std::vector<Step> steps;
  std::vector<Address> addresses;
  std::vector<StepLabel> labels;
  std::size_t slot_count = 1;
  std::size_t max_operand_count = 0;
  /// Whether running it twice has no side effect.
  bool is_repeatable = true;
};

}  // namespace gradgraph::engine

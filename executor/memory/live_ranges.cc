#include "executor/memory/live_ranges.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace gradgraph::engine {

std::vector<std::pair<int, std::int64_t>> extract_persistent_buffers(StepList& list,
                                                                     std::int64_t first_slot) {
  std::vector<std::pair<int, std::int64_t>> persistent;
  for (const StepList::Step& step : list.steps) {
    for (const StepList::Operand& operand : step.operands) {
      StepList::Buffer& buffer = list.buffers[operand.buffer];
      if (step.in_initialization || !buffer.is_run_invariant || buffer.slot != arena_slot) continue;
      buffer.slot = first_slot + std::ssize(persistent);
      persistent.emplace_back(operand.buffer, std::exchange(buffer.bytes, 0));
    }
  }
  const auto is_outside = [&](int buffer) { return list.buffers[buffer].slot != arena_slot; };
  for (StepList::Step& step : list.steps) {
    if (!step.reusable.empty() && is_outside(step.written[0])) step.reusable.clear();
    step.reusable.erase(std::ranges::remove_if(step.reusable, is_outside).begin(),
                        step.reusable.end());
  }
  return persistent;
}

LiveRanges find_live_ranges(const StepList& list) {
  const auto& [buffers, steps] = list;
  const int step_count = static_cast<int>(steps.size());
  std::vector<LiveRange> ranges(buffers.size(), {.first = step_count});
  for (int index = 0; index < step_count; ++index) {
    for (const StepList::Operand& operand : steps[index].operands) {
      const StepList::Buffer& buffer = buffers[operand.buffer];
      ranges[operand.buffer] = {buffer.bytes, std::min(ranges[operand.buffer].first, index), index};
    }
  }

  // In-place reuse: a new buffer aliases one whose live range ends at the same step.
  std::vector<int> alias_roots(buffers.size());
  std::iota(alias_roots.begin(), alias_roots.end(), 0);
  for (int index = 0; index < step_count; ++index) {
    const StepList::Step& step = steps[index];
    const auto dying = std::ranges::find(
        step.reusable, index, [&](int buffer) { return ranges[alias_roots[buffer]].last; });
    if (dying == step.reusable.end() || ranges[step.written[0]].first != index) continue;
    alias_roots[step.written[0]] = alias_roots[*dying];
    ranges[alias_roots[*dying]].last = ranges[step.written[0]].last;
    ranges[step.written[0]].bytes = 0;
  }
  return {std::move(ranges), std::move(alias_roots)};
}

}  // namespace gradgraph::engine

#include "executor/backends/cpu/lowering/memory_checks.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/fail.h"
#include "base/memory.h"

namespace gradgraph::engine {
namespace {

/// As f32 and as f64 it holds signalling NaNs, which no arithmetic copies.
constexpr auto guard = [] {
  std::array<std::byte, memory_alignment> bytes{};
  for (std::size_t i = 0; i < bytes.size(); ++i)
    bytes[i] = std::byte(std::array{0xa5, 0xa5, 0xa5, 0x7f, 0xa5, 0xa5, 0xf4, 0x7f}[i % 8]);
  return bytes;
}();

LabeledKernel make_guard_writer(std::int64_t bytes) {
  return {{"poison", "memory check"}, make_kernel([bytes](Pointers operands) {
            poison(operands[0], bytes);
            std::ranges::copy(guard, operands[0] + bytes);
          })};
}

LabeledKernel make_guard_checker(std::int64_t bytes, const std::string& last_user) {
  return {{"check the guard", "memory check"}, make_kernel([bytes, last_user](Pointers operands) {
            if (!std::ranges::equal(guard, std::span(operands[0] + bytes, guard.size())))
              fail(ErrorCode::internal, "a step up to '", last_user, "' wrote past a buffer of ",
                   bytes, " bytes");
            poison(operands[0], bytes);
          })};
}

}  // namespace

void poison(std::byte* memory, std::int64_t bytes) { std::fill_n(memory, bytes, std::byte{0xff}); }

void add_memory_checks(StepList& list, std::deque<LabeledKernel>& kernels,
                       std::vector<LiveRange>& ranges) {
  const std::size_t count = list.steps.size();
  std::vector<std::vector<StepList::Step>> before(count);
  std::vector<std::vector<StepList::Step>> after(count);
  for (int buffer = 0; buffer < std::ssize(ranges); ++buffer) {
    LiveRange& range = ranges[buffer];
    if (range.bytes == 0) continue;
    const auto make_step = [&](LabeledKernel kernel, int user) {
      kernels.push_back(std::move(kernel));
      return StepList::Step{.kernel = kernels.size() - 1,
                            .operands = {{buffer}},
                            .in_initialization = list.steps[user].in_initialization};
    };
    before[range.first].push_back(make_step(make_guard_writer(range.bytes), range.first));
    after[range.last].push_back(make_step(
        make_guard_checker(range.bytes, kernels[list.steps[range.last].kernel].label.name),
        range.last));
    range.bytes += guard.size();
  }
  std::deque<StepList::Step> steps;
  for (std::size_t i = 0; i < count; ++i) {
    std::ranges::move(before[i], std::back_inserter(steps));
    steps.push_back(std::move(list.steps[i]));
    std::ranges::move(after[i], std::back_inserter(steps));
  }
  list.steps = std::move(steps);
}

}  // namespace gradgraph::engine

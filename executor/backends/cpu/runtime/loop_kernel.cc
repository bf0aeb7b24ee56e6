#include "executor/backends/cpu/runtime/loop_kernel.h"

#include <cstring>

#include "base/fail.h"
#include "base/memory.h"
#include "executor/backends/cpu/runtime/profiler.h"
#include "executor/runtime/cancellation.h"
#include "executor/runtime/threads.h"

namespace gradgraph::engine {
namespace {

/// Left unused after a thread's scratch area, so that no prefetcher reads on into another's.
constexpr std::int64_t scratch_gap = 2048;

/// Its operands are each body's outer buffers, the accumulators, each thread's scratch area, and
/// the condition.
class LoopKernel final : public Kernel {
 public:
  explicit LoopKernel(LoopSpec spec) : spec_(std::move(spec)) {
    std::int64_t arena_bytes = 0;
    for (const Schedule& schedule : spec_.bodies) {
      Body body{.block = &schedule.main, .first_operand = first_accumulator_};
      for (const Binding& binding : schedule.bindings) {
        body.strides.push_back(binding.strides);
        if (binding.strides.per_iteration != 0)
          body.advancing_slots.push_back({std::ssize(body.strides), binding.strides.per_iteration});
      }
      first_accumulator_ += body.strides.size();
      bodies_.push_back(std::move(body));
      frame_bytes_ =
          std::max(frame_bytes_,
                   round_up(static_cast<std::int64_t>(schedule.main.frame_size() * sizeof(void*)),
                            memory_alignment));
      arena_bytes = std::max(arena_bytes, schedule.arena_bytes);
    }
    thread_bytes_ = frame_bytes_ + arena_bytes;
  }

  const LoopSpec& spec() const { return spec_; }
  std::int64_t scratch_bytes() const { return thread_bytes_; }

  void run(Pointers operands) const override {
    Profiler* profiler = spec_.profile_children ? Profiler::take_loop_profiler() : nullptr;
    const Cancellation* cancellation = Cancellation::current();
    if (spec_.control != Control::none)
      return run_control_flow({operands, 0, 0, profiler, cancellation});
    run_in_parallel(spec_.threads, [&](int thread) {
      std::optional<ScopedCancellationContext> context;
      if (cancellation != nullptr) context.emplace(cancellation);
      const auto [first, last] = get_partition_range(spec_.segments, thread, spec_.threads);
      for (std::int64_t segment = first; segment < last; ++segment) {
        const Position position{operands, thread, segment, profiler, cancellation};
        reset_accumulators(position, segment == first);
        const auto [begin, end] = get_partition_range(spec_.count, segment, spec_.segments);
        const std::int64_t full_end =
            std::max(begin, bodies_.size() > 1 && end == spec_.count ? end - 1 : end);
        run_body(bodies_.front(), position, begin, full_end);
        run_body(bodies_.back(), position, full_end, end);
      }
    });
  }

 private:
  struct Body {
    const Block* block;
    std::size_t first_operand;
    std::vector<LoopStrides> strides{};
    /// The slots that advance in each iteration, and their byte strides.
    std::vector<Address> advancing_slots{};
  };

  struct Position {
    Pointers operands;
    int thread;
    std::int64_t segment;
    Profiler* profiler;
    const Cancellation* cancellation;

    std::byte* at(std::size_t operand, const LoopStrides& strides, std::int64_t iteration) const {
      return operands[operand] + iteration * strides.per_iteration + segment * strides.per_segment +
             thread * strides.per_thread;
    }
  };

  void run_control_flow(const Position& position) const {
    const bool* condition = as<bool>(position.operands[first_accumulator_ + 1]);
    if (spec_.control == Control::conditional)
      return run_body(*condition ? bodies_.front() : bodies_.back(), position, 0, 1);
    while (*condition) run_body(bodies_.front(), position, 0, 1);
  }

  void reset_accumulators(const Position& position, bool is_first_segment) const {
    std::size_t operand = first_accumulator_;
    for (const Accumulator& accumulator : spec_.accumulators) {
      std::byte* row = position.at(operand++, accumulator.strides, 0);
      if (accumulator.strides.per_segment == 0 && !is_first_segment) continue;
      const std::int64_t bytes = accumulator.strides.per_segment + accumulator.strides.per_thread;
      const std::span identity(static_cast<const std::byte*>(accumulator.identity.data()),
                               accumulator.identity.byte_count());
      if (std::ranges::all_of(identity, [](std::byte part) { return part == std::byte{0}; })) {
        std::memset(row, 0, bytes);
      } else {
        for (std::byte* next = row; next < row + bytes;)
          next = std::ranges::copy(identity, next).out;
      }
    }
  }

  void run_body(const Body& body, const Position& position, std::int64_t begin,
                std::int64_t end) const {
    if (begin == end) return;
    std::byte* scratch =
        position.operands[first_accumulator_ + spec_.accumulators.size() + position.thread];
    auto** frame = as<std::byte*>(scratch);
    frame[arena_slot] = scratch + frame_bytes_;
    for (std::size_t i = 0; i < body.strides.size(); ++i)
      frame[i + 1] = position.at(body.first_operand + i, body.strides[i], begin);
    for (std::int64_t iteration = begin; iteration < end; ++iteration) {
      if (position.cancellation != nullptr) [[unlikely]]
        position.cancellation->check();
      body.block->run(frame, position.profiler);
      for (const Address& move : body.advancing_slots) frame[move.slot] += move.offset;
    }
  }

  LoopSpec spec_;
  std::vector<Body> bodies_;
  std::size_t first_accumulator_ = 0;
  std::int64_t frame_bytes_ = 0;
  std::int64_t thread_bytes_ = 0;
};

}  // namespace

void add_loop(BlockBuilder& builder, LoopSpec spec) {
  auto kernel = std::make_unique<LoopKernel>(std::move(spec));
  const LoopSpec& loop = kernel->spec();
  StepLabel label(loop.name, loop.threads > 1 ? absl::StrCat(loop.threads, " threads") : "");
  label.profile_children = loop.profile_children;
  label.second_body = loop.control == Control::conditional ? "or else" : "and for the last tile";
  Views operands;
  absl::InlinedVector<int, 4> modified_reads;
  bool is_repeatable = true;
  const auto add_operand = [&](const View& view, bool is_written) {
    if (is_written) modified_reads.push_back(static_cast<int>(operands.size()));
    operands.push_back(view);
  };
  for (const Schedule& body : loop.bodies) {
    label.bodies.push_back(&body.main);
    is_repeatable &= body.main.is_repeatable;
    for (const Binding& binding : body.bindings)
      add_operand(View::dense(binding.outer_buffer, DType::u8, {}), binding.is_written);
  }
  for (const Accumulator& accumulator : loop.accumulators) add_operand(accumulator.rows, true);
  Views scratch;
  for (int thread = 0; thread < loop.threads; ++thread) {
    scratch.push_back(
        loop.threads > 1 ? builder.get_thread_scratch(thread, kernel->scratch_bytes() + scratch_gap)
                         : builder.scratch(kernel->scratch_bytes()));
  }
  if (loop.control != Control::none) scratch.push_back(loop.condition);
  builder.add({.label = std::move(label),
               .kernel = std::move(kernel),
               .reads = std::move(operands),
               .writes = std::move(scratch),
               .modified_read_indices = std::move(modified_reads),
               .is_repeatable = is_repeatable});
}

}  // namespace gradgraph::engine

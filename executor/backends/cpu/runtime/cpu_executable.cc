#include "executor/backends/cpu/runtime/cpu_executable.h"

#include <absl/strings/str_cat.h>

#include <ranges>

#include "executor/backends/cpu/kernels/onednn/onednn.h"
#include "executor/backends/cpu/lowering/memory_checks.h"
#include "executor/backends/cpu/runtime/profiler.h"
#include "executor/backends/cpu/runtime/undo_log.h"
#include "executor/runtime/cancellation.h"

namespace gradgraph::engine {
namespace {

class CpuWorkspace final : public Executable::Workspace {
 public:
  CpuWorkspace(const Schedule& schedule, const CompileOptions& options,
               std::span<const std::shared_ptr<InvariantValue>> values)
      : schedule_(schedule),
        options_(options),
        values_(values),
        frame_(std::max(schedule.initialization_block.frame_size(), schedule.main.frame_size())) {
    for (std::size_t i = 0; i < schedule.bindings.size(); ++i)
      frame_[1 + i] = schedule.bindings[i].address;
    for (std::size_t i = 0; i < options.inputs.size(); ++i) {
      if (options.inputs[i].feed >= 0) feed_slots_.emplace_back(options.inputs[i].feed, 1 + i);
    }
  }

  void initialize(std::byte* arena) override {
    if (schedule_.initialization_steps.empty()) return;
    const std::scoped_lock lock(options_.memory->get_value_mutex());
    frame_[arena_slot] = arena;
    find_stale_buffers();
    auto step = schedule_.initialization_steps.begin();
    schedule_.initialization_block.for_each_step(
        frame_.data(), [&](const Block::Step& block_step, Pointers operands) {
          while (!step->is_in_block) ++step;
          if (!is_needed(*step++)) return;
          check_cancellation();
          block_step.kernel->run(operands);
        });
    for_each_value(
        [](InvariantValue& value, const BufferState& buffer) { value.version = buffer.version; });
  }

  void run(std::byte* arena, ListView<Feed> feeds, ListView<Tensor> results,
           Profile* profile) override {
    frame_[arena_slot] = arena;
    for (const auto& [feed, slot] : feed_slots_) frame_[slot] = get_address(feeds[feed].value);
    for (std::size_t i = 0; i < results.size(); ++i) {
      frame_[1 + options_.inputs.size() + i] = get_address(results[i]);
      if (options_.check_memory) poison(get_address(results[i]), results[i].byte_count());
    }
    UndoLog undo_log;
    if (profile == nullptr) return schedule_.main.run_cancellable(frame_.data(), nullptr);
    Profiler profiler(options_.threads);
    schedule_.main.run_cancellable(frame_.data(), &profiler);
    *profile = profiler.finish(schedule_.main);
  }

 private:
  struct BufferState {
    /// The latest among the parameters that it depends on.
    std::uint64_t version = 0;
    bool is_stale = false;
  };

  void for_each_value(absl::FunctionRef<void(InvariantValue&, BufferState&)> visit) {
    for (const InitializationStep& step : schedule_.initialization_steps) {
      for (const InitializationStep::Use& use : step.uses) {
        if (values_[use.slot]) visit(*values_[use.slot], buffers_[use.buffer]);
      }
    }
  }

  /// A step that writes nothing is a memory check of its operand.
  bool is_needed(const InitializationStep& step) {
    const bool writes = std::ranges::any_of(step.uses, &InitializationStep::Use::is_written);
    return std::ranges::any_of(step.uses, [&](const InitializationStep::Use& use) {
      return use.is_written == writes && buffers_[use.buffer].is_stale;
    });
  }

  /// Marks the values whose parameters have changed, and the temporaries that computing them needs.
  void find_stale_buffers() {
    for (const InitializationStep& step : schedule_.initialization_steps) {
      std::uint64_t version = 0;
      for (const InitializationStep::Use& use : step.uses) {
        const bool is_input = use.slot != arena_slot && use.slot <= std::ssize(options_.inputs);
        const std::uint64_t* const parameter =
            is_input ? options_.inputs[use.slot - 1].version : nullptr;
        version =
            std::max(version, parameter != nullptr ? *parameter : buffers_[use.buffer].version);
        if (values_[use.slot]) frame_[use.slot] = options_.memory->get_address(*values_[use.slot]);
      }
      for (const InitializationStep::Use& use : step.uses)
        buffers_[use.buffer] = {use.is_written ? version : buffers_[use.buffer].version};
    }
    for_each_value([](InvariantValue& value, BufferState& buffer) {
      buffer.is_stale = value.version != buffer.version;
      if (buffer.is_stale) value.version.reset();
    });
    for (const InitializationStep& step : std::views::reverse(schedule_.initialization_steps)) {
      if (!is_needed(step)) continue;
      for (const InitializationStep::Use& use : step.uses)
        buffers_[use.buffer].is_stale |= use.slot == arena_slot;
    }
  }

  const Schedule& schedule_;
  const CompileOptions& options_;
  std::span<const std::shared_ptr<InvariantValue>> values_;
  std::vector<std::byte*> frame_;
  /// Those that the initialization block uses.
  HashMap<int, BufferState> buffers_;
  std::vector<std::pair<int, std::size_t>> feed_slots_;
};

}  // namespace

CpuExecutable::CpuExecutable(Schedule schedule, CompileOptions options)
    : schedule_(std::move(schedule)), options_(std::move(options)), values_(1) {
  for (const Binding& binding : schedule_.bindings)
    values_.push_back(binding.bytes < 0 ? nullptr
                                        : options_.memory->get_value(binding.key, binding.bytes));
}

PlanSummary CpuExecutable::get_summary() const {
  PlanSummary summary{"", get_footprint().get_total(),
                      schedule_.peak_live_bytes + schedule_.invariant_bytes};
  if (options_.mixed_precision)
    summary.text += onednn::has_bf16()
                        ? "mixed precision: steps marked bf16 round their operands\n"
                        : "mixed precision: this CPU has no bf16 arithmetic, so all is f32\n";
  if (!schedule_.initialization_block.steps.empty()) {
    summary.text += "once, and after parameters that the plan only reads have changed\n";
    schedule_.initialization_block.print(summary.text, 1);
  }
  summary.text += "in each run\n";
  schedule_.main.print(summary.text, 1);
  absl::StrAppend(&summary.text, "arena: ", summary.arena_bytes, " bytes, of which at most ",
                  summary.peak_live_bytes, " are in use at once\n");
  return summary;
}

std::unique_ptr<Executable::Workspace> CpuExecutable::create_workspace() const {
  return std::make_unique<CpuWorkspace>(schedule_, options_, values_);
}

}  // namespace gradgraph::engine

#include "executor/backends/cuda/runtime/cuda_executable.h"

#include <cstring>

#include "base/fail.h"
#include "base/memory.h"
#include "executor/runtime/cancellation.h"

namespace gradgraph::engine::cuda {
namespace {

/// Kernels write smaller results straight to pinned host memory, which saves a transfer.
constexpr std::int64_t max_pinned_result_bytes = 4096;
/// A CUDA graph holds every iteration of a scan, and takes about 10 us a node to build.
constexpr double max_graph_nodes = 50'000;
constexpr std::size_t max_cached_graphs = 16;
constexpr std::int64_t feed_alignment = 256;

/// As in the device library.
struct CheckRecord {
  std::int32_t has_failed;
  std::int32_t is_cancelled;
  std::int64_t value;
};

/// Infinite if the host takes part in the launch.
double count_graph_nodes(const Launch& launch) {
  if (launch.operation) return 1;
  if (!launch.flow || launch.flow->opcode != Opcode::scan) return HUGE_VAL;
  double count = 0;
  for (const LaunchStage& stage : launch.bodies[0]) {
    for (const Launch& inner : stage) count += count_graph_nodes(inner);
  }
  return count * static_cast<double>(launch.flow->count);
}

class CudaExecutable final : public Executable {
 public:
  CudaExecutable(LaunchPlan launch_plan, const CompileOptions& options, Gpu& device,
                 DeviceMemory& device_memory)
      : plan(std::move(launch_plan)),
        gpu(device),
        memory(device_memory),
        plan_memory(options.memory) {
    for (const auto& [buffer, bytes] : plan.persistent_buffers)
      values.emplace_back(buffer, plan_memory->get_value(make_unique_value_key(), bytes));
    for (std::size_t i = 0; i < options.inputs.size(); ++i) {
      if (options.inputs[i].version != nullptr &&
          std::ranges::count(options.updated_inputs, i) == 0)
        read_only_versions.push_back(options.inputs[i].version);
    }
    for (Buffer& buffer : plan.resources.buffers) {
      if (buffer.kind != BufferKind::constant) continue;
      buffer.address = constants_.emplace_back(memory.allocate(buffer.bytes)).get();
      memory.copy(buffer.address, std::exchange(buffer.constant, {}).data(), buffer.bytes);
    }
    double node_count = 0;
    for (const LaunchPlan::Execution& execution : plan.main) {
      for (const Launch& launch : plan.stages[execution.stage])
        node_count += count_graph_nodes(launch);
    }
    is_replayed = node_count > 0 && node_count <= max_graph_nodes;
  }

  PlanSummary get_summary() const override {
    std::string text = absl::StrCat("on ", gpu.get_properties().name, "\n");
    if (!plan.initialization.empty())
      text += "once, and after parameters that the plan only reads have changed\n";
    print_executions(plan.initialization, text);
    text += is_replayed ? "in each run, as one CUDA graph\n" : "in each run\n";
    print_executions(plan.main, text);
    PlanSummary summary{std::move(text), get_footprint().get_total(),
                        plan.peak_live_bytes + plan.invariant_bytes};
    absl::StrAppend(&summary.text, "arena: ", summary.arena_bytes, " bytes, of which at most ",
                    summary.peak_live_bytes, " are in use at once\n");
    return summary;
  }

  Footprint get_footprint() const override { return {plan.arena_bytes, plan.invariant_bytes}; }
  std::unique_ptr<Workspace> create_workspace() const override;

  LaunchPlan plan;
  Gpu& gpu;
  DeviceMemory& memory;
  std::shared_ptr<PlanMemory> plan_memory;
  /// By buffer.
  std::vector<std::pair<int, std::shared_ptr<InvariantValue>>> values;
  /// Of the parameters that the values may depend on.
  std::vector<const std::uint64_t*> read_only_versions;
  bool is_replayed = false;

 private:
  void print_executions(std::span<const LaunchPlan::Execution> executions,
                        std::string& text) const {
    for (const LaunchPlan::Execution& execution : executions) {
      for (const Launch& launch : plan.stages[execution.stage]) {
        // A plus marks a launch that runs beside the one before it.
        visit_launches(launch, [&](const Launch& each, int depth) {
          absl::StrAppend(
              &text, depth == 0 && &launch != plan.stages[execution.stage].data() ? "+ " : "  ",
              std::string(2UL * depth, ' '), each.name,
              execution.is_rematerialized ? ", again" : "", " (", each.kernel, ")\n");
        });
      }
    }
  }

  std::vector<std::shared_ptr<std::byte>> constants_;
};

class CudaWorkspace final : public Executable::Workspace {
 public:
  explicit CudaWorkspace(const CudaExecutable& executable)
      : executable_(executable),
        plan_(executable.plan),
        stream_(executable.gpu.create_stream()),

        addresses_(plan_.resources.buffers.size()),
        iterations_(plan_.resources.loop_count) {
    Gpu& gpu = executable.gpu;
    const auto& buffers = plan_.resources.buffers;
    const auto is_pinned = [](const Buffer& buffer) {
      return buffer.kind == BufferKind::result && buffer.bytes <= max_pinned_result_bytes;
    };
    const auto check_count = plan_.resources.checks.size();
    std::int64_t pinned_bytes =
        round_up(static_cast<std::int64_t>(check_count * sizeof(CheckRecord)), feed_alignment);
    std::vector<std::int64_t> pinned_offsets;
    for (const Buffer& buffer : buffers)
      pinned_offsets.push_back(
          is_pinned(buffer)
              ? std::exchange(pinned_bytes, pinned_bytes + round_up(buffer.bytes, feed_alignment))
              : 0);
    std::byte* const pinned = allocations_.emplace_back(gpu.allocate_pinned(pinned_bytes)).get();
    records_ = {reinterpret_cast<CheckRecord*>(pinned), check_count};
    for (int id = 0; id < std::ssize(buffers); ++id) {
      const Buffer& buffer = buffers[id];
      addresses_[id] = buffer.address;
      if (buffer.kind == BufferKind::check_record)
        addresses_[id] = pinned + buffer.index * sizeof(CheckRecord);
      if (buffer.kind == BufferKind::feed) feeds_.push_back({id});
      if (buffer.kind != BufferKind::result) continue;
      results_.push_back(id);
      addresses_[id] = is_pinned(buffer)
                           ? pinned + pinned_offsets[id]
                           : allocations_.emplace_back(gpu.allocate(buffer.bytes)).get();
    }
    addresses_[Resources::failure_flag] =
        allocations_.emplace_back(gpu.allocate(sizeof(std::int32_t))).get();
    reset_checks();
  }

  void initialize(std::byte* arena) override {
    std::uint64_t version = 0;
    for (const std::uint64_t* each : executable_.read_only_versions)
      version = std::max(version, *each);
    const std::scoped_lock lock(executable_.plan_memory->get_value_mutex());
    bool is_stale = false;
    for (const auto& [buffer, value] : executable_.values) {
      addresses_[buffer] = executable_.plan_memory->get_address(*value);
      is_stale |= value->version != version;
    }
    if (!is_stale) return;
    arena_ = arena;
    run_guarded([&] { enqueue_executions(plan_.initialization); });
    for (const auto& [buffer, value] : executable_.values) value->version = version;
  }

  void run(std::byte* arena, ListView<Feed> feeds, ListView<Tensor> results,
           Profile* profile) override {
    arena_ = arena;
    run_guarded([&] {
      for (BoundFeed& feed : feeds_)
        bind_feed(feed, feeds[plan_.resources.buffers[feed.buffer].index].value);
      profile_ = profile;
      // A plan that runs only once is not worth capturing.
      if (!executable_.is_replayed || profile != nullptr || !std::exchange(has_run_, true))
        return enqueue_executions(plan_.main);
      if (graphs_.size() > max_cached_graphs) graphs_.clear();
      std::unique_ptr<Operation>& graph = graphs_[arena];
      if (!graph) graph = stream_->capture([&] { enqueue_executions(plan_.main); });
      graph->enqueue(*stream_, {});
    });
    for (const int id : results_) {
      const Buffer& buffer = plan_.resources.buffers[id];
      std::byte* const destination = get_address(results[buffer.index]);
      if (buffer.bytes > max_pinned_result_bytes)
        executable_.memory.copy(destination, addresses_[id], buffer.bytes);
      else
        std::copy_n(addresses_[id], buffer.bytes, destination);
    }
  }

 private:
  struct BoundFeed {
    int buffer;
    /// Allocated once the feed cannot be read where it lies.
    std::shared_ptr<std::byte> staging{};
  };

  /// A CUDA graph has fixed addresses, so a feed is read in place only while its address stays the
  /// same.
  void bind_feed(BoundFeed& feed, const Tensor& value) {
    const void* const resident = value.find_device_data(&executable_.memory);
    std::byte*& address = addresses_[feed.buffer];
    if (!feed.staging && resident != nullptr &&
        reinterpret_cast<std::uintptr_t>(resident) % feed_alignment == 0 &&
        (graphs_.empty() || address == resident)) {
      address = static_cast<std::byte*>(const_cast<void*>(resident));
      return;
    }
    if (!feed.staging) {
      feed.staging = executable_.gpu.allocate(value.byte_count());
      address = feed.staging.get();
      graphs_.clear();
    }
    stream_->copy(address, resident != nullptr ? resident : value.data(), value.byte_count());
  }

  /// Enqueues work and waits for it. After a failure, the workspace is ready for another run.
  void run_guarded(absl::FunctionRef<void()> enqueue) {
    check_cancellation();
    const ScopedCancellationContext restored_after_commit(Cancellation::current());
    profile_ = nullptr;
    try {
      enqueue();
      synchronize();
    } catch (...) {
      stream_->synchronize();
      reset_checks();
      throw;
    }
  }

  void reset_checks() {
    std::ranges::fill(records_, CheckRecord{});
    const std::int32_t zero = 0;
    executable_.memory.copy(addresses_[Resources::failure_flag], &zero, sizeof(zero));
  }

  /// Waits for the stream, and throws the error of the first check that has failed.
  void synchronize() {
    std::exception_ptr cancellation;
    // Only while loops look at the flag, so anything else runs to its end.
    while (Cancellation::current() != nullptr && !cancellation && !stream_->is_idle()) {
      try {
        check_cancellation();
      } catch (const Error&) {
        cancellation = std::current_exception();
        for (CheckRecord& record : records_) record.is_cancelled = 1;
      }
    }
    stream_->synchronize();
    for (std::size_t i = 0; i < records_.size(); ++i) {
      if (cancellation) records_[i].is_cancelled = 0;
      if (records_[i].has_failed == 0) continue;
      const CheckError& error = plan_.resources.checks[i];
      if (error.code == ErrorCode::cancelled && cancellation) std::rethrow_exception(cancellation);
      const std::int64_t value = records_[i].value;
      fail(error.code, error.message,
           error.suffix.empty()      ? ""
           : error.is_value_unsigned ? absl::StrCat(static_cast<std::uint64_t>(value))
                                     : absl::StrCat(value),
           error.suffix);
    }
  }

  std::byte* resolve_address(int id) const {
    const Buffer& buffer = plan_.resources.buffers[id];
    if (buffer.kind != BufferKind::loop_slice) return addresses_[id];
    return resolve_address(buffer.index) + iterations_[buffer.loop] * buffer.iteration_stride;
  }

  void enqueue_executions(std::span<const LaunchPlan::Execution> executions) {
    for (const LaunchPlan::Execution& execution : executions) {
      for (const auto& [buffer, offset] : execution.arena_offsets)
        addresses_[buffer] = arena_ + offset;
      if (profile_ == nullptr)
        enqueue_stage(plan_.stages[execution.stage]);
      else
        profile_stage(plan_.stages[execution.stage]);
    }
  }

  void profile_stage(const LaunchStage& stage) {
    for (const Launch& launch : stage) {
      const double start = profile_->events.empty() ? 0
                                                    : profile_->events.back().start_us +
                                                          profile_->events.back().duration_us;
      profile_->events.push_back(
          {profile_->steps.size(), 0, start, stream_->measure([&] { enqueue_launch(launch); })});
      profile_->steps.push_back({.name = launch.name, .kernel = launch.kernel, .result = ""});
    }
  }

  void enqueue_stage(const LaunchStage& stage) {
    if (stage.size() == 1) return enqueue_launch(stage[0]);
    stream_->fork_and_join(static_cast<int>(stage.size()),
                           [&](int index) { enqueue_launch(stage[index]); });
  }

  void enqueue_launch(const Launch& launch) {
    std::vector<std::byte*> operands;
    for (const Launch::Operand& operand : launch.operands)
      operands.push_back(resolve_address(operand.buffer) + operand.offset);
    // Once a parameter may be written, the run must finish.
    if (std::ranges::any_of(launch.written_buffers,
                            [&](int id) { return plan_.resources.buffers[id].is_updated; }) &&
        !executable_.is_replayed) {
      if (Cancellation::current() != nullptr) synchronize();
      Cancellation::ignore();
    }
    if (launch.operation) return launch.operation->enqueue(*stream_, operands);
    if (launch.host_call) return run_on_host(*launch.host_call, operands);
    const ControlFlow& flow = *launch.flow;
    const auto enqueue_body = [&](const std::vector<LaunchStage>& body) {
      if (!executable_.is_replayed) check_cancellation();
      for (const LaunchStage& stage : body) enqueue_stage(stage);
    };
    if (flow.opcode == Opcode::conditional)
      return enqueue_body(launch.bodies[read_condition(operands[0]) ? 0 : 1]);
    for (std::int64_t i = 0;
         flow.opcode == Opcode::scan ? i < flow.count : read_condition(operands[0]); ++i) {
      iterations_[flow.id] = flow.is_reversed ? flow.count - 1 - i : i;
      enqueue_body(launch.bodies[0]);
    }
  }

  bool read_condition(const std::byte* address) {
    bool condition = false;
    synchronize();
    executable_.memory.copy(&condition, address, sizeof(condition));
    return condition;
  }

  void run_on_host(const Call& call, std::span<std::byte* const> operands) {
    const auto allocate = [](const View& view) {
      return Tensor::uninitialized(Integers(view.shape.begin(), view.shape.end()), view.dtype);
    };
    // A kernel must not see the values that follow a failed check.
    synchronize();
    Feeds inputs;
    for (const View& view : call.reads) {
      inputs.push_back({Variable(), allocate(view)});
      executable_.memory.copy(get_address(inputs.back().value), operands[inputs.size() - 1],
                              view.bytes());
    }
    std::vector<Tensor> outputs;
    for (const View& view : call.writes) outputs.push_back(allocate(view));
    run_once(*call.host_executable, inputs, outputs);
    for (std::size_t i = 0; i < outputs.size(); ++i)
      executable_.memory.copy(operands[inputs.size() + i], outputs[i].data(),
                              outputs[i].byte_count());
  }

  const CudaExecutable& executable_;
  const LaunchPlan& plan_;
  std::unique_ptr<Stream> stream_;
  std::byte* arena_ = nullptr;
  std::vector<std::shared_ptr<std::byte>> allocations_;
  /// By buffer. Those of temporaries are set before each stage.
  std::vector<std::byte*> addresses_;
  /// By loop.
  std::vector<std::int64_t> iterations_;
  std::span<CheckRecord> records_;
  std::vector<BoundFeed> feeds_;
  std::vector<int> results_;

  /// By the arena's address, which changes as it grows and among concurrent runs.
  HashMap<std::byte*, std::unique_ptr<Operation>> graphs_;
  bool has_run_ = false;
  Profile* profile_ = nullptr;
};

std::unique_ptr<Executable::Workspace> CudaExecutable::create_workspace() const {
  return std::make_unique<CudaWorkspace>(*this);
}

}  // namespace

std::unique_ptr<Executable> make_executable(LaunchPlan plan, const CompileOptions& options,
                                            Gpu& gpu, DeviceMemory& memory) {
  return std::make_unique<CudaExecutable>(std::move(plan), options, gpu, memory);
}

}  // namespace gradgraph::engine::cuda

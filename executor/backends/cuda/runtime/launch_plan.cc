#include "executor/backends/cuda/runtime/launch_plan.h"

#include <set>

#include "base/fail.h"
#include "base/memory.h"
#include "executor/backends/cuda/codegen/kernel_emitter.h"
#include "executor/memory/live_ranges.h"
#include "executor/memory/rematerialization.h"

namespace gradgraph::engine::cuda {
namespace {

/// The libraries require this alignment of their workspaces.
constexpr std::int64_t buffer_alignment = 256;

/// Converts stages, and collects their kernels to compile them all at once.
class LaunchBuilder {
 public:
  LaunchBuilder(const Resources& resources, const KernelEmitter& emitter)
      : resources_(resources), emitter_(emitter) {}

  std::vector<LaunchStage> convert(const Stages& stages) {
    std::vector<LaunchStage> result;
    for (const Stage& stage : stages) {
      LaunchStage& launches = result.emplace_back();
      for (GeneratedKernel& kernel : emitter_.emit_kernels(stage.groups))
        launches.push_back(convert_kernel(std::move(kernel)));
      for (const Call* call : stage.calls) launches.push_back(convert_call(*call));
      for (const HostLoop& loop : stage.loops) launches.push_back(convert_loop(loop));
    }
    return result;
  }

  void compile_kernels(Gpu& gpu) {
    std::vector<std::unique_ptr<Operation>> operations = gpu.compile(sources_);
    for (std::size_t i = 0; i < operations.size(); ++i)
      pending_[i]->compiled = std::move(operations[i]);
  }

 private:
  /// A placeholder for a kernel until it is compiled.
  struct PendingKernel final : Operation {
    void enqueue(Stream& stream, std::span<std::byte* const> operands) const override {
      compiled->enqueue(stream, operands);
    }
    std::unique_ptr<Operation> compiled;
  };

  Launch convert_kernel(GeneratedKernel kernel) {
    Launch launch{std::move(kernel.description),
                  absl::StrCat("generated, ", kernel.source.block_count, " x ",
                               kernel.source.threads_per_block, " threads")};
    for (const int buffer : kernel.operands) launch.operands.push_back({buffer});
    launch.written_buffers = std::move(kernel.written_buffers);
    launch.operation = pending_.emplace_back(std::make_shared<PendingKernel>());
    sources_.push_back(std::move(kernel.source));
    return launch;
  }

  Launch convert_call(const Call& call) const {
    Launch launch{
        call.writes.empty() ? call.name : absl::StrCat(call.name, " ", to_string(call.writes[0])),
        call.library};
    for (const View& view : call.reads) launch.operands.push_back({view.buffer, view.offset});
    for (const View& view : call.writes) {
      launch.operands.push_back({view.buffer, view.offset});
      launch.written_buffers.push_back(resources_.get_root(view.buffer));
    }
    launch.operation = call.operation;
    if (call.host_executable) launch.host_call = std::make_shared<const Call>(call);
    return launch;
  }

  Launch convert_loop(const HostLoop& loop) {
    const ControlFlow& flow = *loop.flow;
    Launch launch{flow.opcode == Opcode::scan ? absl::StrCat("scan of ", flow.count, " steps")
                  : flow.opcode == Opcode::while_loop ? "while loop"
                                                      : "branch",
                  "launched by the host"};
    if (flow.opcode != Opcode::scan)
      launch.operands.push_back({flow.condition.buffer, flow.condition.offset});
    launch.flow = std::make_shared<const ControlFlow>(
        ControlFlow{flow.opcode, flow.id, flow.count, flow.is_reversed});
    for (const Stages& body : loop.bodies) launch.bodies.push_back(convert(body));
    return launch;
  }

  const Resources& resources_;
  const KernelEmitter& emitter_;
  std::vector<KernelSource> sources_;
  std::vector<std::shared_ptr<PendingKernel>> pending_;
};

/// A stage is one step of the memory planner, since its launches overlap in time.
StepList make_step_list(const LaunchPlan& plan, std::size_t initialization_count) {
  const Resources& resources = plan.resources;
  StepList list;
  for (const Buffer& buffer : resources.buffers) {
    const bool is_temporary = buffer.kind == BufferKind::temporary;
    list.buffers.push_back({is_temporary ? round_up(buffer.bytes, buffer_alignment) : 0,
                            is_temporary ? arena_slot : arena_slot + 1});
  }
  for (std::size_t index = 0; index < plan.stages.size(); ++index) {
    StepList::Step& step = list.steps.emplace_back(
        StepList::Step{.kernel = index, .in_initialization = index < initialization_count});
    std::set<int> used;
    std::set<int> written;
    for (const Launch& launch : plan.stages[index]) {
      visit_launches(launch, [&](const Launch& each, int) {
        for (const Launch::Operand& operand : each.operands)
          used.insert(resources.get_root(operand.buffer));
        written.insert(each.written_buffers.begin(), each.written_buffers.end());
        step.is_repeatable &= !each.host_call;
      });
    }
    for (const int buffer : used) step.operands.push_back({buffer});
    for (const int buffer : written) {
      step.written.push_back(buffer);
      list.buffers[buffer].is_run_invariant = step.in_initialization;
    }
  }
  return list;
}

void assign_buffers(LaunchPlan& plan, const StepList& original, double rematerialization_fraction) {
  StepList list = original;
  if (rematerialization_fraction > 0) rematerialize(list, rematerialization_fraction);
  const ArenaLayout layout = plan_arena(find_live_ranges(list).ranges);
  plan.arena_bytes = layout.bytes;
  plan.peak_live_bytes = layout.peak_live_bytes;
  plan.initialization = plan.main = {};
  for (const StepList::Step& step : list.steps) {
    LaunchPlan::Execution execution{.stage = step.kernel,
                                    .is_rematerialized = step.is_rematerialized};
    for (std::size_t i = 0; i < step.operands.size(); ++i) {
      // Rematerialization has renamed the buffers, but not reordered them.
      const int buffer = original.steps[step.kernel].operands[i].buffer;
      if (original.buffers[buffer].slot == arena_slot)
        execution.arena_offsets.emplace_back(buffer, layout.offsets[step.operands[i].buffer]);
    }
    (step.in_initialization ? plan.initialization : plan.main).push_back(std::move(execution));
  }
}

}  // namespace

LaunchPlan make_launch_plan(const Steps& initialization, const Steps& main, Resources resources,
                            Gpu& gpu, const CompileOptions& options) {
  LaunchPlan plan{std::move(resources)};
  const Stages initialization_stages =
      schedule_steps(initialization, plan.resources, gpu.get_properties(), options.optimize);
  const Stages main_stages =
      schedule_steps(main, plan.resources, gpu.get_properties(), options.optimize);
  const KernelEmitter emitter(plan.resources, gpu.get_properties(),
                              {&initialization_stages, &main_stages});
  LaunchBuilder builder(plan.resources, emitter);
  plan.stages = builder.convert(initialization_stages);
  const std::size_t initialization_count = plan.stages.size();
  for (LaunchStage& stage : builder.convert(main_stages)) {
    // Under a memory limit, launches run one by one, so that each can be repeated alone.
    if (options.memory_limit == 0) {
      plan.stages.push_back(std::move(stage));
      continue;
    }
    for (Launch& launch : stage) plan.stages.emplace_back().push_back(std::move(launch));
  }
  StepList list = make_step_list(plan, initialization_count);
  plan.persistent_buffers = extract_persistent_buffers(list, arena_slot + 1);
  for (const auto& [buffer, bytes] : plan.persistent_buffers) plan.invariant_bytes += bytes;
  plan_within_memory_limit(options.memory_limit, [&](double fraction) {
    assign_buffers(plan, list, fraction);
    return plan.arena_bytes + plan.invariant_bytes;
  });
  builder.compile_kernels(gpu);
  return plan;
}

void visit_launches(const Launch& launch, absl::FunctionRef<void(const Launch&, int)> visit,
                    int depth) {
  visit(launch, depth);
  for (const std::vector<LaunchStage>& body : launch.bodies) {
    for (const LaunchStage& stage : body) {
      for (const Launch& inner : stage) visit_launches(inner, visit, depth + 1);
    }
  }
}

}  // namespace gradgraph::engine::cuda

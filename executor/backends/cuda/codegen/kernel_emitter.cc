#include "executor/backends/cuda/codegen/kernel_emitter.h"

#include <map>
#include <numeric>
#include <set>

#include "base/fail.h"
#include "base/memory.h"
#include "executor/backends/cuda/codegen/device_library.h"
#include "executor/backends/cuda/codegen/task_emitter.h"
#include "executor/memory/arena_planner.h"

namespace gradgraph::engine::cuda {
namespace {

constexpr int default_block_size = 256;
/// For a group that leaves each multiprocessor at most one block, and has this much work for it.
constexpr int large_block_size = 512;
constexpr double min_time_for_large_blocks = 4;
constexpr std::int64_t resident_threads_per_multiprocessor = 1024;

/// Shared memory takes capacity from the L1 cache, and limits how many blocks are resident.
constexpr std::int64_t max_shared_bytes_for_one_wave = 96 << 10;
constexpr std::int64_t max_shared_bytes = 40 << 10;

/// A longer group gets a kernel of its own, with its own register allocation.
constexpr double max_time_to_share_kernel = 10;
constexpr std::size_t max_kernel_code_bytes = 48 << 10;
/// A kernel's parameters take at most 4 KB on every GPU.
constexpr std::size_t max_kernel_operands = 500;

struct EmittedGroup {
  /// It reads its operands from the index `first_operand` on.
  std::string code;
  std::vector<int> operands{};
  std::vector<int> written_buffers{};
  std::int64_t block_count = 1;
  int block_size = default_block_size;
  std::int64_t shared_bytes = 0;
  std::string description{};
  double time = 0;
};

std::string describe_step(const Step& step) {
  if (const auto* flow = std::get_if<ControlFlow>(&step))
    return flow->opcode == Opcode::scan         ? absl::StrCat("scan of ", flow->count, " steps")
           : flow->opcode == Opcode::while_loop ? "while loop"
                                                : "branch";
  const auto* task = std::get_if<Task>(&step);
  if (task == nullptr) return absl::StrCat("scatter ", to_string(std::get<Scatter>(step).updates));
  int axis = -1;
  const Task coalesced = coalesce_axes(*task, axis);
  const absl::Span<const std::int64_t> shape = coalesced.shape;
  const std::string outputs = format_list(shape.first(coalesced.output_rank));
  if (coalesced.has_reduction())
    return absl::StrCat("reduce ", product(shape.subspan(coalesced.output_rank)), " to ", outputs);
  return absl::StrCat(task->stores.empty() ? "check " : "map ", outputs);
}

class GroupEmitter {
 public:
  GroupEmitter(const Group& group, const Resources& resources, const GpuProperties& gpu)
      : group_(group), resources_(resources), gpu_(gpu) {
    for (const Step* step : group.steps) {
      for (const Access& access : list_accesses(*step, resources)) {
        if (access.kind == AccessKind::write) written_.insert(access.buffer);
      }
      visit_steps(*step, [&](const Step& each) {
        if (const auto* flow = std::get_if<ControlFlow>(&each))
          loop_numbers_.try_emplace(flow->id, loop_numbers_.size());
      });
    }
    if (!group.partitioning) return;
    result_.block_count = divide_up(group.partitioning->unit_count, group.tile_size);
    if (result_.block_count <= gpu.multiprocessor_count &&
        group.time - group.partitioning->latency >= min_time_for_large_blocks)
      result_.block_size = large_block_size;
  }

  EmittedGroup emit(const std::vector<int>& user_counts) {
    const std::vector<Phase> phases = divide_into_phases(group_.steps);
    if (group_.partitioning) assign_shared_memory(*group_.partitioning, phases, user_counts);
    const std::string body = emit_phases(phases);
    for (std::size_t i = 0; i < result_.operands.size(); ++i) {
      absl::StrAppend(&result_.code, "char* const b", i, " = operands.p[first_operand + ", i,
                      "];\n");
      if (const int root = resources_.get_root(result_.operands[i]); written_.contains(root))
        result_.written_buffers.push_back(root);
    }
    result_.code += body;
    result_.time = group_.time;
    result_.description =
        absl::StrJoin(group_.steps, ", ",
                      [](std::string* text, const Step* step) { *text += describe_step(*step); });
    if (group_.partitioning)
      result_.description =
          absl::StrCat(result_.block_count,
                       result_.block_count == 1 ? " tile: " : " tiles: ", result_.description);
    return std::move(result_);
  }

 private:
  /// Steps that need no barrier between them.
  using Phase = std::vector<const Step*>;

  std::int64_t get_scratch_bytes() const { return result_.block_size * std::int64_t{8}; }

  /// Puts each step into the earliest phase after all that it conflicts with.
  std::vector<Phase> divide_into_phases(std::span<const Step* const> steps) const {
    std::vector<Phase> phases;
    std::map<Access, std::size_t> next_phases;
    for (const Step* step : steps) {
      const std::vector<Access> accesses = list_accesses(*step, resources_);
      std::size_t phase = 0;
      for (const Access& access : accesses) {
        for (auto other = next_phases.lower_bound({access.buffer, AccessKind::read});
             other != next_phases.end() && other->first.buffer == access.buffer; ++other) {
          if (access.conflicts_with(other->first)) phase = std::max(phase, other->second);
        }
      }
      for (const Access& access : accesses)
        next_phases[access] = std::max(next_phases[access], phase + 1);
      phases.resize(std::max(phases.size(), phase + 1));
      phases[phase].push_back(step);
    }
    return phases;
  }

  void assign_shared_memory(const Partitioning& partitioning, const std::vector<Phase>& phases,
                            const std::vector<int>& user_counts) {
    std::map<int, LiveRange> candidates;
    for (int phase = 0; phase < std::ssize(phases); ++phase) {
      for (const Step* step : phases[phase]) {
        for (const Access& access : list_accesses(*step, resources_)) {
          const Buffer& buffer = resources_.buffers[access.buffer];
          if (buffer.kind != BufferKind::temporary || user_counts[access.buffer] > 1 ||
              !written_.contains(access.buffer))
            continue;
          const std::int64_t period_bytes = get_period(access.buffer);
          const std::int64_t bytes =
              period_bytes == 0
                  ? buffer.bytes
                  : divide_up(buffer.bytes, partitioning.unit_count) * group_.tile_size;
          candidates.try_emplace(access.buffer, bytes, phase).first->second.last = phase;
        }
      }
    }
    const std::int64_t budget =
        std::min<std::int64_t>(result_.block_count <= gpu_.multiprocessor_count
                                   ? max_shared_bytes_for_one_wave
                                   : max_shared_bytes,
                               gpu_.max_shared_bytes) -
        get_scratch_bytes();
    while (!candidates.empty()) {
      std::vector<LiveRange> ranges;
      for (const auto& [buffer, range] : candidates) ranges.push_back(range);
      const ArenaLayout layout = plan_arena(ranges);
      if (layout.bytes > budget) {
        candidates.erase(std::ranges::max_element(
            candidates, {}, [](const auto& entry) { return entry.second.bytes; }));
        continue;
      }
      auto offset = layout.offsets.begin();
      for (const auto& [buffer, range] : candidates)
        shared_offsets_[buffer] = get_scratch_bytes() + *offset++;
      result_.shared_bytes = get_scratch_bytes() + layout.bytes;
      return;
    }
  }

  /// 0 for a single block.
  std::int64_t get_period(int buffer) const {
    const std::optional<Partitioning>& partitioning = group_.partitioning;
    return !partitioning || partitioning->unit_count == 1 ? 0
                                                          : partitioning->buffers.at(buffer).period;
  }

  BufferSymbol get_symbol(int id) {
    const Buffer& buffer = resources_.buffers[id];
    if (const auto shared = shared_offsets_.find(id); shared != shared_offsets_.end())
      return {.pointer = absl::StrCat("(shared_memory + ", shared->second, ")"),
              .alignment = memory_alignment,
              .period = get_period(id)};
    if (buffer.kind == BufferKind::loop_slice && loop_numbers_.contains(buffer.loop)) {
      BufferSymbol symbol = get_symbol(buffer.index);
      std::int64_t stride = buffer.iteration_stride;
      symbol.pointer = absl::StrCat("(", symbol.pointer, " + iteration", loop_numbers_[buffer.loop],
                                    " * ", stride, ")");
      symbol.alignment = std::gcd(symbol.alignment, stride);
      return symbol;
    }
    auto found = std::ranges::find(result_.operands, id);
    if (found == result_.operands.end()) found = result_.operands.insert(found, id);
    const int root = resources_.get_root(id);
    return {absl::StrCat("b", found - result_.operands.begin()), resources_.get_alignment(id),
            !written_.contains(root),
            resources_.buffers[root].kind == BufferKind::parameter && !resources_.checks.empty()};
  }

  std::string emit_phases(const std::vector<Phase>& phases) {
    return absl::StrJoin(phases, "__syncthreads();\n", [&](std::string* code, const Phase& phase) {
      for (const Step* step : phase) *code += emit_step(*step);
    });
  }

  std::string emit_body(const Steps& body) {
    Phase steps;
    for (const Step& step : body) steps.push_back(&step);
    return emit_phases(divide_into_phases(steps));
  }

  /// Whether each iteration reads only what the same thread wrote in the one before.
  static bool is_thread_private(const Steps& body) {
    const auto* task = body.size() == 1 ? std::get_if<Task>(body.data()) : nullptr;
    return task != nullptr && !task->has_reduction();
  }

  std::string emit_control_flow(const ControlFlow& flow) {
    const std::string iteration = absl::StrCat("iteration", loop_numbers_[flow.id]);
    const std::string body = emit_body(flow.bodies[0]);
    if (flow.opcode == Opcode::scan) {
      const bool is_private = is_thread_private(flow.bodies[0]);
      const std::string range = flow.is_reversed
                                    ? absl::StrCat(flow.count - 1, "; ", iteration, " >= 0; --")
                                    : absl::StrCat("0; ", iteration, " < ", flow.count, "; ++");
      return absl::StrCat("#pragma unroll ", is_private ? 4 : 1, "\nfor (i64 ", iteration, " = ",
                          range, iteration, ") {\n", body, is_private ? "" : "__syncthreads();\n",
                          "}\n");
    }
    const std::string condition =
        absl::StrCat("(const bool*)(", get_symbol(flow.condition.buffer).pointer, " + ",
                     flow.condition.offset, ")");
    if (flow.opcode == Opcode::conditional)
      return absl::StrCat("if (*", condition, ") {\n", body, "} else {\n",
                          emit_body(flow.bodies[1]), "}\n");
    const std::string flag = get_symbol(Resources::failure_flag).pointer;
    return absl::StrCat("for (u32 ", iteration, " = 0; !ends_loop(", condition, ", ", iteration,
                        ", ", flag, ", ", get_symbol(flow.record).pointer, "); ++", iteration,
                        ") {\n", body, "__syncthreads();\n}\n");
  }

  std::string emit_step(const Step& step) {
    if (const auto* flow = std::get_if<ControlFlow>(&step)) return emit_control_flow(*flow);
    const auto find_symbol = [&](int buffer) { return get_symbol(buffer); };
    const std::optional<Partitioning>& partitioning = group_.partitioning;
    const EmitterScope scope{
        find_symbol, result_.block_size,
        partitioning ? 0 : gpu_.multiprocessor_count * resident_threads_per_multiprocessor,
        partitioning ? partitioning->unit_count : 1, group_.tile_size};
    const auto* task = std::get_if<Task>(&step);
    EmittedStep emitted =
        task == nullptr
            ? emit_scatter(std::get<Scatter>(step), scope)
            : emit_task(*task,
                        partitioning && scope.unit_count > 1 ? partitioning->axes.at(task) : -1,
                        scope);
    if (!partitioning) result_.block_count = emitted.block_count;
    if (emitted.uses_scratch)
      result_.shared_bytes = std::max(result_.shared_bytes, get_scratch_bytes());
    return std::move(emitted.code);
  }

  const Group& group_;
  const Resources& resources_;
  const GpuProperties& gpu_;
  EmittedGroup result_;
  HashSet<int> written_;
  HashMap<int, std::int64_t> shared_offsets_;
  /// The loops inside the kernel, numbered so that equal groups have equal code.
  HashMap<int, std::size_t> loop_numbers_;
};

/// The groups of one kernel. Those in one inner list have the same code.
using KernelContents = std::vector<std::span<const EmittedGroup>>;

GeneratedKernel assemble_kernel(const KernelContents& contents) {
  GeneratedKernel kernel;
  KernelSource& source = kernel.source = {
      .text = "", .block_count = 0, .threads_per_block = contents[0][0].block_size};
  std::string body;
  for (const std::span<const EmittedGroup> instances : contents) {
    const EmittedGroup& group = instances[0];
    const std::string block = absl::StrCat("int(blockIdx.x - ", source.block_count, ")");
    source.block_count += group.block_count * std::ssize(instances);
    absl::StrAppend(
        &body, "if (blockIdx.x < ", source.block_count, ") {\nconst int block = ", block,
        instances.size() > 1 ? absl::StrCat(" % ", group.block_count) : "",
        ", first_operand = ", kernel.operands.size(),
        instances.size() > 1
            ? absl::StrCat(" + ", block, " / ", group.block_count, " * ", group.operands.size())
            : "",
        ";\n", group.code, "return;\n}\n");
    source.shared_bytes = std::max(source.shared_bytes, static_cast<int>(group.shared_bytes));
    absl::StrAppend(&kernel.description, kernel.description.empty() ? "" : " | ",
                    instances.size() > 1 ? absl::StrCat(instances.size(), " x ") : "",
                    group.description);
    for (const EmittedGroup& instance : instances) {
      kernel.operands.insert(kernel.operands.end(), instance.operands.begin(),
                             instance.operands.end());
      kernel.written_buffers.insert(kernel.written_buffers.end(), instance.written_buffers.begin(),
                                    instance.written_buffers.end());
    }
  }
  source.text =
      absl::StrCat(get_device_library(), "struct Operands { char* p[",
                   std::max<std::size_t>(kernel.operands.size(), 1), "]; };\n",
                   "extern \"C\" __global__ void __launch_bounds__(", source.threads_per_block,
                   ") kernel(Operands operands) {\n",
                   "extern __shared__ __align__(16) char shared_memory[];\n", body, "}\n");
  return kernel;
}

}  // namespace

KernelEmitter::KernelEmitter(const Resources& resources, const GpuProperties& gpu,
                             std::initializer_list<const Stages*> programs)
    : resources_(resources), gpu_(gpu), user_counts_(resources.buffers.size()) {
  for (const Stages* stages : programs) count_users(*stages);
  // A slice's stride is that of the whole buffer, so such a buffer stays in global memory.
  for (const Buffer& buffer : resources.buffers) {
    if (buffer.kind == BufferKind::loop_slice) ++user_counts_[buffer.index];
  }
}

void KernelEmitter::count_users(const Stages& stages) {
  for (const Stage& stage : stages) {
    for (const Group& group : stage.groups) {
      std::set<int> buffers;
      for (const Step* step : group.steps) {
        for (const Access& access : list_accesses(*step, resources_)) buffers.insert(access.buffer);
      }
      for (const int buffer : buffers) ++user_counts_[buffer];
    }
    for (const Call* call : stage.calls) {
      for (const Access& access : list_accesses(*call, resources_)) ++user_counts_[access.buffer];
    }
    for (const HostLoop& loop : stage.loops) {
      if (loop.flow->opcode != Opcode::scan)
        ++user_counts_[resources_.get_root(loop.flow->condition.buffer)];
      for (const Stages& body : loop.bodies) count_users(body);
    }
  }
}

std::vector<GeneratedKernel> KernelEmitter::emit_kernels(std::span<const Group> groups) const {
  std::vector<EmittedGroup> emitted;
  for (const Group& group : groups)
    emitted.push_back(GroupEmitter(group, resources_, gpu_).emit(user_counts_));
  // In descending order of duration.
  const auto get_key = [](const EmittedGroup& group) {
    return std::tie(group.time, group.block_count, group.code);
  };
  std::ranges::stable_sort(emitted, std::greater(), get_key);

  std::vector<GeneratedKernel> kernels;
  KernelContents contents;
  std::size_t code_bytes = 0;
  std::size_t operand_count = 0;
  for (auto first = emitted.begin(); first != emitted.end();) {
    const auto max_instances = static_cast<std::ptrdiff_t>(
        max_kernel_operands / std::max<std::size_t>(first->operands.size(), 1));
    const auto last = std::find_if(
        first + 1, first + std::clamp<std::ptrdiff_t>(max_instances, 1, emitted.end() - first),
        [&](const EmittedGroup& other) { return get_key(other) != get_key(*first); });
    const std::size_t added_operands = first->operands.size() * (last - first);
    if (!contents.empty() && (contents[0][0].time > max_time_to_share_kernel ||
                              contents[0][0].block_size != first->block_size ||
                              code_bytes + first->code.size() > max_kernel_code_bytes ||
                              operand_count + added_operands > max_kernel_operands)) {
      kernels.push_back(assemble_kernel(std::exchange(contents, {})));
      code_bytes = operand_count = 0;
    }
    contents.emplace_back(first, last);
    code_bytes += first->code.size();
    operand_count += added_operands;
    first = last;
  }
  if (!contents.empty()) kernels.push_back(assemble_kernel(contents));
  return kernels;
}

}  // namespace gradgraph::engine::cuda

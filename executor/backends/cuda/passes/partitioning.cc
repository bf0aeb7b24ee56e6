#include "executor/backends/cuda/passes/partitioning.h"

#include <numeric>

#include "base/memory.h"

namespace gradgraph::engine::cuda {
namespace {

// Rates of one multiprocessor, per microsecond.
constexpr double instruction_rate = 1.5e5;
constexpr double streamed_byte_rate = 4e4;
constexpr double cached_byte_rate = 1e5;
/// A barrier, and a load that the next instruction waits for.
constexpr double task_latency = 0.3;

/// A block that accesses shorter runs of memory wastes the rest of each transaction.
constexpr double efficient_run_bytes = 64;

/// A multiprocessor needs several blocks to hide latency, and holds about this many at once.
constexpr std::int64_t resident_blocks = 4;
/// In block times: what filling and draining a multiprocessor adds.
constexpr double ramp_time = 0.75;

/// Independent tasks in a loop multiply the alternatives, so only those with the most units stay.
constexpr std::size_t max_partitionings = 8;

/// `axis` is -1 for a single block.
void estimate_times(const Task& task, int axis, Partitioning& result) {
  double instructions = 0;
  double divided_bytes = 0;
  double repeated_bytes = 0;
  const auto add_bytes = [&](const View& view) {
    const auto bytes = static_cast<double>(count_addressed_bytes(view));
    (axis >= 0 && view.strides[axis] == 0 ? repeated_bytes : divided_bytes) += bytes;
    const auto period = axis < 0 ? 0
                                 : static_cast<double>(std::abs(view.strides[axis]) *
                                                       view.shape[axis] * size_of(view.dtype));
    if (period == 0 || 2 * period > bytes) return;
    result.interleaved_time += bytes / streamed_byte_rate;
    result.interleaved_bytes = std::min(result.interleaved_bytes, period);
  };
  HashSet<View> loads;
  const auto count_node = [&](const Expr& node, std::int64_t evaluations) {
    int cost = node->cost;
    for (const Expr& operand : node->operands) cost -= operand ? operand->cost : 0;
    instructions += static_cast<double>(std::max(cost, 1) * evaluations);
    if (node->kind == ExpressionKind::load && loads.insert(node->view).second)
      add_bytes(node->get_footprint());
  };
  visit_nodes(task, [&](const Expr& node) {
    if (node->kind != ExpressionKind::reduction) {
      count_node(node, task.count_outputs());
      return true;
    }
    visit_nodes(node, [&](const Expr& inner) {
      count_node(inner, product(task.shape));
      return true;
    });
    return false;
  });
  for (const Task::Store& store : task.stores) add_bytes(store.destination);
  result.latency = task.has_reduction() ? 2 * task_latency : task_latency;
  result.divided_time =
      std::max(instructions / instruction_rate, divided_bytes / streamed_byte_rate);
  result.repeated_time = repeated_bytes / cached_byte_rate;
}

/// The period under which each index of `axis` accesses only its own elements, or 0. The access
/// reaches `extra_span` elements past the view.
std::int64_t find_period(const View& view, std::int64_t extra_span, int axis,
                         const Resources& resources) {
  const std::int64_t stride = view.strides[axis];
  if (stride <= 0) return 0;
  const std::int64_t period = stride * view.shape[axis];
  const std::int64_t element_bytes = size_of(view.dtype);
  std::int64_t low = view.offset / element_bytes % period;
  std::int64_t high = low + extra_span;
  const auto add_axis = [&](std::int64_t size, std::int64_t other_stride) {
    if (other_stride % period != 0) (other_stride < 0 ? low : high) += other_stride * (size - 1);
  };
  for (int other = 0; other < view.rank(); ++other) {
    if (other != axis) add_axis(view.shape[other], view.strides[other]);
  }
  for (const Buffer* slice = &resources.buffers[view.buffer]; slice->kind == BufferKind::loop_slice;
       slice = &resources.buffers[slice->index])
    add_axis(slice->iteration_count, slice->iteration_stride / element_bytes);
  return low >= 0 && high < stride ? period : 0;
}

/// A block cannot know that all checks have passed if some are in its own kernel. Their periods
/// differ, so these two uses of the failure flag exclude each other, but not their own kind.
constexpr Partitioning::BufferUse flag_reader{1, true};
constexpr Partitioning::BufferUse flag_writer{2, true};

/// Returns false if blocks would then race on the buffer.
bool add_use(Partitioning& partitioning, int buffer, Partitioning::BufferUse use) {
  Partitioning::BufferUse& known = partitioning.buffers.try_emplace(buffer, use).first->second;
  known = {known.period == use.period ? use.period : 0, known.is_written || use.is_written};
  return known.period != 0 || !known.is_written;
}

std::optional<Partitioning> partition_task(const Task& task, int original_axis,
                                           const Resources& resources) {
  int axis = original_axis;
  const Task coalesced = coalesce_axes(task, axis);
  Partitioning result{.unit_count = coalesced.shape[axis]};
  result.axes[&task] = original_axis;
  bool is_valid = true;
  const auto add_view = [&](const View& view, std::int64_t extra_span, bool is_written) {
    const int root = resources.get_root(view.buffer);
    is_valid &= add_use(result, root, {find_period(view, extra_span, axis, resources), is_written});
    if (is_written && resources.buffers[root].kind == BufferKind::parameter)
      add_use(result, Resources::failure_flag, flag_reader);
  };
  visit_nodes(coalesced, [&](const Expr& node) {
    if (node->kind == ExpressionKind::load) add_view(node->get_footprint(), node->number, false);
    return true;
  });
  for (const Task::Store& store : coalesced.stores) add_view(store.destination, 0, true);
  if (!task.checks.empty()) add_use(result, Resources::failure_flag, flag_writer);
  estimate_times(coalesced, axis, result);
  return is_valid ? std::optional(std::move(result)) : std::nullopt;
}

std::optional<Partitioning> combine_pair(const Partitioning& first, const Partitioning& second) {
  const std::int64_t unit_count = std::gcd(first.unit_count, second.unit_count);
  if (unit_count == 1 && first.unit_count != second.unit_count) return std::nullopt;
  const bool is_first_larger = first.buffers.size() >= second.buffers.size();
  const Partitioning& added = is_first_larger ? second : first;
  Partitioning result = is_first_larger ? first : second;
  for (const auto& [buffer, use] : added.buffers) {
    if (!add_use(result, buffer, use)) return std::nullopt;
  }
  result.unit_count = unit_count;
  result.axes.insert(added.axes.begin(), added.axes.end());
  result.latency += added.latency;
  result.divided_time += added.divided_time;
  result.repeated_time += added.repeated_time;
  result.interleaved_time += added.interleaved_time;
  result.interleaved_bytes = std::min(result.interleaved_bytes, added.interleaved_bytes);
  return result;
}

Partitionings partition_control_flow(const ControlFlow& flow, const Resources& resources) {
  // The second matches any unit count. No block may change the condition for the others.
  Partitionings result{Partitioning{}, Partitioning{.unit_count = 0}};
  if (flow.opcode != Opcode::scan)
    add_use(result[1], resources.get_root(flow.condition.buffer), {0, false});
  if (flow.opcode == Opcode::while_loop) result.pop_back();
  for (const Steps& body : flow.bodies) {
    for (const Step& step : body)
      result = combine_partitionings(result, list_partitionings(step, resources));
  }
  std::erase_if(result, [](const Partitioning& each) { return each.unit_count == 0; });
  for (Partitioning& each : result) {
    for (double* time :
         {&each.latency, &each.divided_time, &each.repeated_time, &each.interleaved_time})
      *time *= static_cast<double>(flow.count);
  }
  return result;
}

double estimate_serial_time(const Scatter& scatter) {
  constexpr double warps = 8;
  return static_cast<double>(divide_up(scatter.updates.shape[2], 32) * scatter.updates.shape[0] *
                             scatter.indices.count()) *
         task_latency / warps;
}

}  // namespace

Partitionings list_partitionings(const Step& step, const Resources& resources) {
  if (const auto* flow = std::get_if<ControlFlow>(&step))
    return partition_control_flow(*flow, resources);
  if (const auto* scatter = std::get_if<Scatter>(&step))
    return {
        Partitioning{.latency = 2 * task_latency, .divided_time = estimate_serial_time(*scatter)}};
  const auto* task = std::get_if<Task>(&step);
  if (task == nullptr) return {};
  Partitionings result(1);
  estimate_times(*task, -1, result[0]);
  for (int axis = 0; axis < task->output_rank; ++axis) {
    if (task->shape[axis] == 1) continue;
    if (std::optional<Partitioning> each = partition_task(*task, axis, resources))
      result.push_back(*std::move(each));
  }
  return result;
}

Partitionings combine_partitionings(const Partitionings& first, const Partitionings& second) {
  Partitionings result;
  for (const Partitioning& a : first) {
    for (const Partitioning& b : second) {
      if (std::optional<Partitioning> both = combine_pair(a, b)) result.push_back(*std::move(both));
    }
  }
  // The single block stays first.
  std::ranges::stable_sort(result, std::greater(), [](const Partitioning& each) {
    return std::pair(each.unit_count == 1, each.unit_count);
  });
  result.resize(std::min(result.size(), max_partitionings));
  return result;
}

Tiling choose_tiling(const Partitionings& partitionings, const GpuProperties& gpu) {
  Tiling best;
  for (const Partitioning& each : partitionings) {
    for (std::int64_t size = 1; size < 2 * each.unit_count; size *= 2) {
      const std::int64_t tile_size = std::min(size, each.unit_count);
      const std::int64_t waves =
          divide_up(divide_up(each.unit_count, tile_size), gpu.multiprocessor_count);

      const double fraction = static_cast<double>(tile_size) / static_cast<double>(each.unit_count);
      const double wasted =
          std::max(efficient_run_bytes / (each.interleaved_bytes * fraction) - 1, 0.0);
      const double block_time =
          (each.divided_time + wasted * each.interleaved_time) * fraction + each.repeated_time;
      const double time =
          each.latency * static_cast<double>(divide_up(waves, 2 * resident_blocks)) +
          block_time * (static_cast<double>(waves) + ramp_time);
      if (time < best.time) best = {&each, tile_size, time};
    }
  }
  return best;
}

double estimate_grid_time(const Step& step, const GpuProperties& gpu) {
  const auto multiprocessors = static_cast<double>(gpu.multiprocessor_count);
  if (const auto* scatter = std::get_if<Scatter>(&step))
    return 2 * task_latency + estimate_serial_time(*scatter) / multiprocessors;
  const auto& task = std::get<Task>(step);
  Partitioning total;
  estimate_times(task, -1, total);
  const double blocks =
      static_cast<double>(task.count_outputs()) / (task.has_reduction() ? 8 : 256);
  return total.latency + total.divided_time / std::clamp(blocks, 1.0, multiprocessors);
}

}  // namespace gradgraph::engine::cuda

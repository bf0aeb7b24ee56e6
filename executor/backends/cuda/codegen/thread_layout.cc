#include "executor/backends/cuda/codegen/thread_layout.h"

#include <bit>

namespace gradgraph::engine::cuda {
namespace {

constexpr std::int64_t warp_size = 32;
constexpr std::int64_t max_accumulators = 32;
/// Adjacent threads must cover a 32-byte sector of f32.
constexpr std::int64_t min_adjacent_columns = 8;

/// On the whole grid, unrolling may leave only one in this many resident threads with work.
constexpr std::int64_t max_idle_ratio = 4;

std::int64_t floor_to_power(std::int64_t value) {
  return std::int64_t{1}
         << (std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(value, 1))) - 1);
}
std::int64_t ceil_to_power(std::int64_t value) { return floor_to_power(2 * value - 1); }

struct AccessPattern {
  /// The views of the loads that move along a reduced axis.
  std::vector<const View*> reduced_loads;
  std::int64_t reduction_count = 0;
  /// In elements: 16 bytes of bf16, or else 4.
  std::int64_t vector_size = 4;
};

AccessPattern find_access_pattern(const Task& task) {
  AccessPattern pattern;
  visit_nodes(task, [&](const Expr& node) {
    pattern.reduction_count += node->kind == ExpressionKind::reduction ? 1 : 0;
    if (node->kind != ExpressionKind::load) return true;
    const Sizes& strides = node->view.strides;
    if (std::any_of(strides.begin() + task.output_rank, strides.end(),
                    [](std::int64_t stride) { return stride != 0; }))
      pattern.reduced_loads.push_back(&node->view);
    if (is_narrow_float(node->dtype)) pattern.vector_size = 8;
    return true;
  });
  return pattern;
}

}  // namespace

ThreadLayout choose_thread_layout(const Task& task, const Sizes& extents, std::int64_t thread_count,
                                  int block_size) {
  const AccessPattern pattern = find_access_pattern(task);
  const auto& loads = pattern.reduced_loads;
  const int last_output = task.output_rank - 1;
  const std::int64_t length = product(absl::MakeSpan(extents).subspan(task.output_rank));
  ThreadLayout layout{Sizes(extents.size(), 1), product(extents) / length};
  layout.is_matmul =
      loads.size() >= 2 && std::ranges::all_of(loads, [&](const View* view) {
        return std::count(view->strides.begin(), view->strides.begin() + task.output_rank, 0) > 0;
      });
  // Otherwise adjacent threads take adjacent outputs, and not adjacent terms.
  const bool is_row =
      std::ranges::any_of(loads, [](const View* view) { return view->strides.back() == 1; }) &&
      (last_output < 0 ||
       std::ranges::none_of(
           loads, [&](const View* view) { return view->strides[last_output] == 1; }));
  const std::int64_t max_lanes =
      std::min<std::int64_t>(floor_to_power(length / (layout.is_matmul ? 16 : 4)),
                             layout.is_matmul ? warp_size : block_size);

  // Unrolling saves loads and index arithmetic, as long as enough threads are left with work.
  const std::int64_t min_threads =
      thread_count > block_size ? thread_count / max_idle_ratio : thread_count;
  std::int64_t accumulators = std::max<std::int64_t>(pattern.reduction_count, 1);
  const auto unroll_output = [&](int axis, std::int64_t factor) {
    while (factor > 1 && (extents[axis] % factor != 0 || task.shape[axis] % factor != 0 ||
                          accumulators * factor > max_accumulators ||
                          layout.item_count / factor * max_lanes < min_threads))
      factor /= 2;
    layout.unroll[axis] = factor;
    layout.item_count /= factor;
    accumulators *= factor;
  };
  if (last_output >= 0 && (!is_row || layout.is_matmul))
    unroll_output(last_output, layout.is_matmul ? 4 : pattern.vector_size);
  if (last_output >= 1 && layout.is_matmul) unroll_output(last_output - 1, 4);
  if (!task.has_reduction()) return layout;

  if (is_row || layout.is_matmul) {
    std::int64_t& factor = layout.unroll.back() = layout.is_matmul ? 4 : pattern.vector_size;
    while (extents.back() % factor != 0) factor /= 2;
  }
  const std::int64_t step_count = length / layout.unroll.back();
  layout.lane_count = std::min(floor_to_power(thread_count / layout.item_count), max_lanes);
  if (is_row) {
    const std::int64_t coalescing_lanes = step_count <= 2 ? 1 : layout.is_matmul ? 4 : warp_size;
    layout.lane_count =
        std::min(std::max(layout.lane_count, coalescing_lanes), ceil_to_power(step_count));
    return layout;
  }
  const std::int64_t columns = ceil_to_power(layout.item_count);
  layout.lane_count =
      std::min(layout.lane_count, block_size / std::min(columns, min_adjacent_columns));
  if (layout.lane_count == 1) return layout;
  // A matmul has many accumulators, which shuffles combine faster than shared memory.
  const std::int64_t max_stride =
      layout.is_matmul ? std::max<std::int64_t>(warp_size / layout.lane_count, 2) : warp_size;
  layout.lane_stride = std::min({columns, max_stride, block_size / layout.lane_count});
  return layout;
}

}  // namespace gradgraph::engine::cuda

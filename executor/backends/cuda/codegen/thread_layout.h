// How a task's iteration space is spread over threads.
#pragma once

#include "executor/backends/cuda/ir/steps.h"

namespace gradgraph::engine::cuda {

/// A work item is `unroll[a]` adjacent indices of each output axis a.
struct ThreadLayout {
  /// By axis, also for the reduced ones. Adjacent elements are accessed as vectors.
  Sizes unroll;
  std::int64_t item_count = 1;
  /// How many threads share the reduction of one item, and the distance between them.
  std::int64_t lane_count = 1;
  std::int64_t lane_stride = 1;
  /// Whether the reductions are matrix products, whose operands are reused across outputs.
  bool is_matmul = false;
};

/// `extents` is the part of the task's shape that `thread_count` threads compute. They come in
/// blocks of `block_size`.
ThreadLayout choose_thread_layout(const Task& task, const Sizes& extents, std::int64_t thread_count,
                                  int block_size);

}  // namespace gradgraph::engine::cuda

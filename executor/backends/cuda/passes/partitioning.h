// Dividing steps among thread blocks so that no block reads what another writes, and the cost
// model.
//
// Each task is split along one output axis into `unit_count` equal units, and a block computes the
// same run of units of every task. The steps then need only block barriers between them.
#pragma once

#include "base/hash_map.h"
#include "executor/backends/cuda/ir/steps.h"

namespace gradgraph::engine::cuda {

/// The time between two dependent kernels of a CUDA graph. All times are in microseconds.
inline constexpr double launch_time = 2;

struct Partitioning {
  struct BufferUse {
    /// The element at offset x belongs to the unit (x % period) / (period / unit_count). It is 0
    /// if a block accesses the units of others.
    std::int64_t period;
    bool is_written;
  };

  /// 1 means a single block, which may access anything.
  std::int64_t unit_count = 1;
  HashMap<const Task*, int> axes{};
  /// By root buffer.
  HashMap<int, BufferUse> buffers{};
  /// The time that no parallelism hides, the time on one multiprocessor of the work that blocks
  /// divide, and that of the work that each block repeats.
  double latency = 0;
  double divided_time = 0;
  double repeated_time = 0;
  /// The part of `divided_time` in which blocks interleave in memory, and the shortest period of
  /// that.
  double interleaved_time = 0;
  double interleaved_bytes = HUGE_VAL;
};
using Partitionings = std::vector<Partitioning>;

/// The ways to run a step inside a kernel. None if it contains a call.
Partitionings list_partitionings(const Step& step, const Resources& resources);

/// The ways to run the steps of both in one kernel.
Partitionings combine_partitionings(const Partitionings& first, const Partitionings& second);

struct Tiling {
  const Partitioning* partitioning = nullptr;
  /// Units in each block but the last.
  std::int64_t tile_size = 1;
  double time = HUGE_VAL;
};

Tiling choose_tiling(const Partitionings& partitionings, const GpuProperties& gpu);

/// The time of a task or a scatter whose elements are spread over the whole grid.
double estimate_grid_time(const Step& step, const GpuProperties& gpu);

}  // namespace gradgraph::engine::cuda

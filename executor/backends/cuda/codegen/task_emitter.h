// Source code for one task or scatter.
#pragma once

#include "executor/backends/cuda/ir/steps.h"

namespace gradgraph::engine::cuda {

/// How the code of a kernel reaches a buffer.
struct BufferSymbol {
  /// An expression of type char*.
  std::string pointer;
  std::int64_t alignment = 256;
  bool is_read_only = false;
  /// Whether stores to it are skipped once a check has failed.
  bool is_guarded = false;
  /// If not 0, it holds only the block's own units, as `Partitioning::BufferUse` defines them.
  std::int64_t period = 0;
};

/// The code may use the int `block`, and `shared_memory` for reductions.
struct EmitterScope {
  absl::FunctionRef<BufferSymbol(int buffer)> get_symbol;
  int block_size;
  /// If not 0, the step is spread over as many blocks as suit a GPU that holds this many threads.
  std::int64_t grid_thread_count = 0;
  /// Otherwise each block computes `tile_size` of the `unit_count` units of the partition axis.
  std::int64_t unit_count = 1;
  std::int64_t tile_size = 1;
};

struct EmittedStep {
  std::string code;
  /// For a step that is spread over the grid.
  std::int64_t block_count = 1;
  bool uses_scratch = false;
};

/// `partition_axis` is -1 if there is none.
EmittedStep emit_task(const Task& task, int partition_axis, const EmitterScope& scope);
EmittedStep emit_scatter(const Scatter& scatter, const EmitterScope& scope);

}  // namespace gradgraph::engine::cuda

// Finding a sequence of instructions that can be computed together, one tile at a time.
//
// Every value in a region is split along one axis into the same number of equal units, and unit i
// of a result needs only unit i of the operands. A tile is some consecutive units.
#pragma once

#include "executor/backends/cpu/passes/cache_affinity.h"

namespace gradgraph::engine {

/// The size and number of tiles, and the threads that run them.
struct Tiling {
  /// Units in a tile. The last may have fewer.
  std::int64_t size = 0;
  std::int64_t count = 0;
  int threads = 1;
  /// Whether the tiles run one after another, each on all threads.
  bool is_sequential = false;
};

struct TilingOptions {
  int threads = 1;
  /// Whether compute-bound instructions, such as matmul, may be members. Such a region's tiles fit
  /// the second-level cache; other regions' fit the first.
  bool allows_compute_bound = true;
  /// Whether a region may have sequential tiles.
  bool allows_sequential = false;
  /// The result of `select_packed_weights`. Matmuls by these join no region.
  const HashSet<ValueId>* packed_weights = nullptr;

  bool has_packed_weights(const Instruction& instruction) const {
    return packed_weights != nullptr && instruction.is(primitives::matmul) &&
           packed_weights->contains(instruction.inputs[1]);
  }
};

/// The constraints that a region's members put on its tile size.
struct TilingConstraints {
  std::int64_t units = 0;
  /// Summed over the members: a rough cost.
  std::int64_t cycles = 0;
  /// The size of the largest value that is split.
  std::int64_t max_value_bytes = 0;
  /// The smallest contiguous block of any large value that is split along an inner axis.
  std::int64_t contiguous_bytes = max_elements;
  /// The size of the largest element-wise operand in which the threads' parts alternate closely.
  std::int64_t interleaved_bytes = 0;
  /// The maximum tile count at which the compute-bound members reuse their weights enough. 0 if
  /// there are none.
  std::int64_t max_compute_bound_tiles = 0;

  /// A scan sees its operands a step at a time, so their size limits nothing.
  bool has_scan = false;
  /// Whether it reads rows of a table that one thread will then update.
  bool reads_scattered_table = false;
  /// An estimate of the cross-core traffic that this split saves, minus the traffic that it causes.
  std::int64_t locality_score_bytes = 0;

  Tiling choose_tiling(int threads) const;
};

struct Region {
  struct Member {
    /// Its index among the pending instructions.
    std::size_t index;
    Split split;
  };

  std::vector<Member> members;
  /// The pending instructions among the members that run before the region, and after it.
  std::vector<std::size_t> before;
  std::vector<std::size_t> after;
  TilingConstraints constraints;
  Tiling tiling;

  std::size_t get_end_index() const { return members.back().index + 1; }
};

/// Instructions, by their operands and a split, that are known to start no region.
using RejectedSeeds = HashSet<std::tuple<ValueIds, ValueIds, decltype(Split::inputs)>>;

/// The best region that starts with the first pending instruction, if one is worth a loop.
std::optional<Region> find_region(const Program& program, const std::deque<Instruction>& pending,
                                  const TilingOptions& options, const CacheAffinity& affinity,
                                  RejectedSeeds& rejected);

/// A region of sequential tiles, if the first pending instruction is a very wide matmul whose
/// result need not be stored. `uses` counts the readers of each value.
std::optional<Region> find_projection_region(const Program& program,
                                             const std::deque<Instruction>& pending,
                                             std::span<const int> uses);

}  // namespace gradgraph::engine

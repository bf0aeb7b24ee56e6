#include "executor/backends/cpu/passes/region.h"

#include <hwy/per_target.h>

#include <cmath>
#include <numeric>

#include "base/hash_map.h"
#include "base/memory.h"
#include "executor/backends/cpu/kernels/cache_sizes.h"
#include "executor/backends/cpu/lowering/lowering_table.h"
#include "executor/runtime/threads.h"

namespace gradgraph::engine {
namespace {

// Sizes of a tile's largest value. Several values are live at once.
std::int64_t get_memory_bound_tile_bytes() { return get_l1_cache_bytes() / 4; }
std::int64_t get_compute_bound_tile_bytes() { return get_l1_cache_bytes() / 2; }
std::int64_t get_max_tile_bytes() { return get_l2_cache_bytes(); }
/// Splitting an inner axis must leave contiguous blocks of this size.
constexpr std::int64_t min_contiguous_bytes = 256;
/// Prefetchers read on into the next thread's part. With 1 KB parts, Adam ran 5 times slower.
constexpr std::int64_t min_contiguous_bytes_per_thread = 8 << 10;

// A compute-bound member's weights, or their gradient, are read again for each tile. Small ones
// stay in the first-level cache. Larger ones need this many multiply-adds each per tile, and the
// largest run faster in a kernel that blocks them.
std::int64_t get_small_shared_bytes() { return get_l1_cache_bytes() / 2; }
std::int64_t get_large_shared_bytes() { return get_l2_cache_bytes() * 3 / 8; }
/// A third-level cache serves up to 768 KB faster than threads can synchronize between matmuls.
std::int64_t get_max_shared_bytes() {
  return std::max<std::int64_t>(get_l2_cache_bytes() * 3 / 4, 768 << 10);
}
constexpr std::int64_t min_input_reuse = 8;
constexpr std::int64_t min_output_reuse = 96;

/// A region ends before the threads' partial results exceed this size, unless they are at most the
/// given fraction of the operands that they sum, which ending it would have to store.
constexpr std::int64_t max_partial_result_bytes = 64 << 20;
constexpr double max_partial_result_fraction = 0.25;
/// With fewer images for each thread, oneDNN's split of rows and channels is faster than Winograd
/// on tiles. Its weight gradient scales no better than ours.
constexpr double min_convolution_balance = 0.2;

/// Less work than this, in cycles, starts no region.
constexpr std::int64_t min_seed_cycles = 1024;
/// A cycle is 32 bytes, so this hoists instructions on 1/32 of a region's largest value.
constexpr std::int64_t min_value_bytes_per_hoisted_cycle = 1024;
/// Below this, moving a table's rows to the thread that updates them costs more than threads gain.
constexpr std::int64_t min_parallel_gather_cycles = 1 << 20;
/// The search ends after this many instructions in a row that do not join, which keeps it linear.
constexpr std::size_t max_gap = 128;
/// A region keeps at least this fraction of its load balance when a member joins.
constexpr double min_relative_balance = 0.8;

/// The fraction of all threads' time that is spent working.
double get_load_balance(const TilingConstraints& constraints, int threads) {
  const std::int64_t parts =
      std::min(constraints.units,
               std::max<std::int64_t>(constraints.contiguous_bytes / min_contiguous_bytes, 1));
  return static_cast<double>(parts) / static_cast<double>(round_up(parts, threads));
}

/// The tile size near `target` that is fastest for the busiest thread.
std::int64_t choose_tile_size(std::int64_t units, std::int64_t target, int threads) {
  const auto lane_count = static_cast<std::int64_t>(hwy::VectorBytes() / sizeof(float));
  const auto cost = [&](std::int64_t size) {
    const std::int64_t count = divide_up(units, size);
    // The last thread is the first to get an extra tile, and that tile is the short one.
    const std::int64_t load = divide_up(count, threads) * size -
                              (count % threads == 1 || threads == 1 ? count * size - units : 0);
    // Some values have one element per unit, so full vectors help. A short tile needs a second
    // body.
    const double penalty =
        (size > lane_count && size % lane_count != 0 ? 0.04 : 0) + (units % size != 0 ? 0.01 : 0) +
        0.05 * std::abs(std::log2(static_cast<double>(size) / static_cast<double>(target)));
    return static_cast<double>(load) * (1 + penalty);
  };
  std::int64_t best = target;
  for (const std::int64_t size :
       {target - 1, target + 1, round_up(target, lane_count), target / lane_count * lane_count,
        std::gcd(units, round_up(target, lane_count))}) {
    if (2 * size > target && size < units && target < units && cost(size) < cost(best)) best = size;
  }
  return best;
}

class RegionGrower {
 public:
  RegionGrower(const Program& program, const std::deque<Instruction>& pending,
               const TilingOptions& options, const CacheAffinity& affinity)
      : program_(program), pending_(pending), options_(options), affinity_(affinity) {}

  std::optional<Region> grow(const Split& seed, RejectedSeeds& rejected) && {
    if (rejected.contains({pending_[0].inputs, pending_[0].outputs, seed.inputs}) ||
        !try_join(0, seed, false))
      return std::nullopt;
    for (std::size_t index = 1;
         index < std::min(pending_.size(), region_.get_end_index() + max_gap) &&
         !pending_[index].primitive->is_barrier && !has_too_many_partial_results();
         ++index)
      classify_instruction(index);
    region_.tiling = region_.constraints.choose_tiling(options_.threads);
    if (region_.tiling.count < 2) {
      reject_early_members(rejected);
      return std::nullopt;
    }
    evict_premature_members();
    const auto is_beyond = [&](std::size_t index) { return index >= region_.get_end_index(); };
    std::erase_if(region_.before, is_beyond);
    std::erase_if(region_.after, is_beyond);
    if (region_.tiling.threads == 1 && computation_count_ < 2) return std::nullopt;
    return std::move(region_);
  }

 private:
  /// In `axes_`: a value that is complete only once the region has run.
  static constexpr int after_region = unsplit_axis;

  /// Evicts memory-bound members after the first excluded compute-bound instruction, unless the
  /// region depends on them. Otherwise the derivatives of all layers' activations would be computed
  /// at once, and stored.
  void evict_premature_members() {
    const auto is_compute_bound = [&](std::size_t index) {
      return count_multiply_adds(program_, pending_[index]) > 0;
    };
    const auto first_excluded = std::ranges::find_if(region_.after, is_compute_bound);
    if (first_excluded == region_.after.end()) return;
    HashSet<ValueId> required_values;
    std::vector<bool> is_required;
    for (const Region::Member& member : region_.members) {
      const Instruction& instruction = pending_[member.index];
      is_required.push_back(
          member.index < *first_excluded || instruction.outputs.empty() ||
          is_compute_bound(member.index) ||
          std::ranges::any_of(
              instruction.inputs, [&](ValueId id) { return required_values.contains(id); }));
      if (is_required.back())
        required_values.insert(instruction.outputs.begin(), instruction.outputs.end());
    }
    std::vector<Region::Member> kept;
    for (std::size_t i = is_required.size(); i-- > 0;) {
      const Instruction& instruction = pending_[region_.members[i].index];
      if (is_required[i] || std::ranges::any_of(instruction.outputs, [&](ValueId id) {
            return required_values.contains(id);
          })) {
        required_values.insert(instruction.inputs.begin(), instruction.inputs.end());
        kept.push_back(std::move(region_.members[i]));
      } else {
        region_.after.push_back(region_.members[i].index);
        computation_count_ -= instruction.primitive->view == nullptr ? 1 : 0;
      }
    }
    region_.members.assign(kept.rbegin(), kept.rend());
    std::ranges::sort(region_.after);
  }

  /// A search from one of these would take in the same instructions again, and a long region that
  /// is too small to tile would cost quadratic time.
  void reject_early_members(RejectedSeeds& rejected) const {
    for (const auto& [index, split] : region_.members) {
      if (index + max_gap < region_.get_end_index())
        rejected.emplace(pending_[index].inputs, pending_[index].outputs, split.inputs);
    }
  }

  bool has_too_many_partial_results() const {
    return partial_result_bytes_ > max_partial_result_bytes &&
           static_cast<double>(partial_result_bytes_) >
               max_partial_result_fraction * static_cast<double>(summed_bytes_);
  }

  /// Such an instruction runs before the region. As a member, the count of a loss's labels would
  /// be complete only afterwards, and so would keep the backward pass out of the region.
  bool is_negligible(const Instruction& instruction) const {
    const TilingConstraints& constraints = region_.constraints;
    const std::int64_t cycles = estimate_cycles(program_, instruction);
    return cycles < min_seed_cycles ||
           (constraints.max_compute_bound_tiles != 0 &&
            cycles * min_value_bytes_per_hoisted_cycle <= constraints.max_value_bytes);
  }

  void classify_instruction(std::size_t index) {
    const Instruction& instruction = pending_[index];
    bool is_dependent = false;
    bool is_blocked = false;
    for (const ValueId input : instruction.inputs) {
      const auto found = axes_.find(input);
      if (found != axes_.end()) (found->second == after_region ? is_blocked : is_dependent) = true;
    }
    if (instruction.inputs.empty() || (!is_blocked && !is_dependent && is_negligible(instruction)))
      return region_.before.push_back(index);
    if (!is_blocked && instruction.primitive->splits != nullptr) {
      for (const Split& split : instruction.primitive->splits(program_, instruction)) {
        if (try_join(index, split, is_dependent)) return;
      }
    }
    region_.after.push_back(index);
    for (const ValueId output : instruction.outputs) axes_[output] = after_region;
  }

  /// Whether the region, or the instruction in a region of its own, would use far more threads.
  bool loses_parallelism(const Instruction& instruction, const Split& split,
                         const TilingConstraints& joined) const {
    const double balance = get_load_balance(joined, options_.threads);
    if (balance < min_relative_balance * get_load_balance(region_.constraints, options_.threads))
      return true;
    if (balance >= 0.5) return false;
    const std::optional<TilingConstraints> alone = add_constraints({}, instruction, split, false);
    return alone && alone->choose_tiling(options_.threads).threads > 2 * balance * options_.threads;
  }

  bool try_join(std::size_t index, const Split& split, bool is_dependent) {
    const Instruction& instruction = pending_[index];
    for (std::size_t i = 0; i < split.inputs.size(); ++i) {
      const auto found = axes_.find(instruction.inputs[i]);
      if (found != axes_.end() && found->second != split.inputs[i]) return false;
    }
    const std::optional<TilingConstraints> constraints =
        add_constraints(region_.constraints, instruction, split, is_dependent);
    if (!constraints || (index > 0 && loses_parallelism(instruction, split, *constraints)))
      return false;
    if (!split.outputs.empty() && split.outputs[0] == unsplit_axis) {
      partial_result_bytes_ += std::min<std::int64_t>(options_.threads, constraints->units) *
                               program_[instruction.outputs[0]].bytes();
      for (const ValueId input : instruction.inputs) summed_bytes_ += program_[input].bytes();
    }
    region_.constraints = *constraints;
    region_.members.push_back({index, split});
    for (std::size_t i = 0; i < split.outputs.size(); ++i)
      axes_[instruction.outputs[i]] = split.outputs[i];
    computation_count_ += instruction.primitive->view == nullptr ? 1 : 0;
    return true;
  }

  /// The operands of one instruction under one split.
  struct Operands {
    std::int64_t extent = 0;
    std::int64_t shared_bytes = 0;
    std::int64_t shared_count = 0;
    /// The size of the largest in which the threads' parts would alternate closely.
    std::int64_t interleaved_bytes = 0;
  };

  Operands analyze_operands(const ValueIds& ids, absl::Span<const int> axes, bool is_view,
                            TilingConstraints& constraints) const {
    Operands operands;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const Value& value = program_[ids[i]];
      if (axes[i] == unsplit_axis) {
        operands.shared_bytes += value.bytes();
        operands.shared_count += value.count();
        continue;
      }
      operands.extent = std::gcd(operands.extent, value.shape[axes[i]]);
      if (is_view) continue;
      const std::int64_t block_bytes = affinity_.get_contiguous_bytes(ids[i], axes[i]);
      const bool is_inner_split = block_bytes < value.bytes();
      constraints.max_value_bytes = std::max(constraints.max_value_bytes, value.bytes());
      if (is_inner_split && value.bytes() > get_memory_bound_tile_bytes())
        constraints.contiguous_bytes = std::min(constraints.contiguous_bytes, block_bytes);
      if (axes_.contains(ids[i])) {
        constraints.locality_score_bytes += value.bytes();
        continue;
      }
      const bool is_interleaved = is_inner_split && options_.threads > 1 &&
                                  block_bytes < options_.threads * min_contiguous_bytes_per_thread;
      if (is_interleaved)
        operands.interleaved_bytes = std::max(operands.interleaved_bytes, value.bytes());
      constraints.locality_score_bytes +=
          value.bytes() * (is_interleaved ? -1 : affinity_.get_axis_affinity(ids[i], axes[i]));
    }
    return operands;
  }

  std::optional<TilingConstraints> add_constraints(TilingConstraints constraints,
                                                   const Instruction& instruction,
                                                   const Split& split, bool is_dependent) const {
    const bool is_view = instruction.primitive->view != nullptr;
    const Operands inputs =
        analyze_operands(instruction.inputs, split.inputs, is_view, constraints);
    const Operands outputs =
        analyze_operands(instruction.outputs, split.outputs, is_view, constraints);
    const std::int64_t extent = std::gcd(inputs.extent, outputs.extent);
    // An instruction that is independent of the region joins only if it has the same unit count and
    // block size.
    const bool has_same_split =
        extent == constraints.units &&
        constraints.contiguous_bytes == region_.constraints.contiguous_bytes;
    if (!is_dependent && constraints.units != 0 && !has_same_split) return std::nullopt;
    constraints.units = std::gcd(constraints.units, extent);
    constraints.cycles += estimate_cycles(program_, instruction);
    constraints.has_scan |= instruction.is(primitives::scan);
    constraints.reads_scattered_table |=
        instruction.is(primitives::gather) && affinity_.is_scattered_into(instruction.inputs[0]);
    if (extent < 2 || constraints.units < 2 || constraints.max_value_bytes == 0)
      return std::nullopt;

    if (instruction.primitive->multiply_adds == nullptr && !instruction.loop) {
      // Sharing a loop saves a large instruction nothing, and is no reason to stride through it.
      constraints.interleaved_bytes = std::max(
          {constraints.interleaved_bytes, inputs.interleaved_bytes, outputs.interleaved_bytes});
      if (!is_dependent && !region_.members.empty() && constraints.max_compute_bound_tiles == 0 &&
          constraints.interleaved_bytes > get_max_shared_bytes())
        return std::nullopt;
      // Partial results must be far smaller than the input that they reduce.
      const bool is_combined = std::ranges::count(split.outputs, unsplit_axis) > 0;
      if (is_combined && extent < 8 * options_.threads &&
          (!is_dependent || outputs.shared_bytes > get_small_shared_bytes()))
        return std::nullopt;
    } else if (!options_.allows_compute_bound || options_.has_packed_weights(instruction) ||
               (!is_dependent && streams_weights(instruction)) ||
               !admit_compute_bound(instruction, inputs, outputs, constraints)) {
      return std::nullopt;
    }
    const std::int64_t size = constraints.choose_tiling(options_.threads).size;
    const bool is_too_large =
        constraints.max_compute_bound_tiles != 0 && !constraints.has_scan && size > 1 &&
        constraints.max_value_bytes / constraints.units * size > get_max_tile_bytes();
    return is_too_large ? std::nullopt : std::optional(constraints);
  }

  /// Whether it multiplies a few rows by a matrix that overflows the caches. A kernel that reads
  /// that in packed order is twice as fast as tiles.
  bool streams_weights(const Instruction& instruction) const {
    return instruction.is(primitives::matmul) &&
           count_multiply_adds(program_, instruction) >= min_large_matmul_multiply_adds &&
           program_[instruction.inputs[1]].shape.size() == 2 &&
           program_[instruction.inputs[0]].bytes() * 8 < program_[instruction.inputs[1]].bytes() &&
           program_[instruction.inputs[1]].bytes() > 2 * options_.threads * get_l2_cache_bytes();
  }

  bool admit_compute_bound(const Instruction& instruction, const Operands& inputs,
                           const Operands& outputs, TilingConstraints& constraints) const {
    const bool is_convolution =
        instruction.is(primitives::conv) || instruction.is(primitives::conv_input_gradient);
    if (is_convolution && program_[instruction.outputs[0]].dtype == DType::f32 &&
        get_load_balance(constraints, options_.threads) < min_convolution_balance)
      return false;
    const std::int64_t shared_bytes = inputs.shared_bytes + outputs.shared_bytes;
    const std::int64_t multiply_adds = count_multiply_adds(program_, instruction) /
                                       (instruction.loop ? instruction.loop->count : 1);
    const std::int64_t reuse =
        multiply_adds / std::max<std::int64_t>(inputs.shared_count + outputs.shared_count, 1);
    const bool is_small = shared_bytes <= get_small_shared_bytes();
    const bool has_high_reload_cost =
        outputs.shared_bytes > 0 || (shared_bytes > get_large_shared_bytes() && !instruction.loop);
    if (!region_.members.empty() && !region_.constraints.has_scan && !instruction.loop &&
        std::max(inputs.interleaved_bytes, outputs.interleaved_bytes) > get_max_shared_bytes())
      return false;
    if (shared_bytes > get_max_shared_bytes() ||
        (!is_small &&
         reuse < options_.threads * (has_high_reload_cost ? min_output_reuse : min_input_reuse)))
      return false;
    const std::int64_t target = get_lowering_rule(instruction).target_weight_reuse /
                                (is_small && !instruction.loop ? 2 : 1);
    // A scan without matmuls is tiled by the size of a step.
    std::int64_t tile_count = std::max<std::int64_t>(
        multiply_adds > 0
            ? reuse / target
            : 4 * program_[instruction.inputs[0]].bytes() / get_memory_bound_tile_bytes(),
        1);
    // Each further tile would add to the full output again.
    if (region_.members.empty() && !is_small && outputs.shared_bytes > 0 &&
        instruction.is(primitives::matmul)) {
      tile_count = std::min(tile_count,
                            divide_up(constraints.max_value_bytes, get_max_tile_bytes() * 7 / 8));
    }
    constraints.max_compute_bound_tiles =
        constraints.max_compute_bound_tiles == 0
            ? tile_count
            : std::min(tile_count, constraints.max_compute_bound_tiles);
    return true;
  }

  const Program& program_;
  const std::deque<Instruction>& pending_;
  const TilingOptions& options_;
  const CacheAffinity& affinity_;
  Region region_;
  /// For each value that the region or what follows it computes, the split axis.
  HashMap<ValueId, int> axes_;
  int computation_count_ = 0;
  std::int64_t partial_result_bytes_ = 0;
  std::int64_t summed_bytes_ = 0;
};

}  // namespace

Tiling TilingConstraints::choose_tiling(int threads) const {
  threads = reads_scattered_table && cycles < min_parallel_gather_cycles
                ? 1
                : choose_thread_count(threads, cycles);
  std::int64_t count =
      divide_up(max_value_bytes, max_compute_bound_tiles != 0 ? get_compute_bound_tile_bytes()
                                                              : get_memory_bound_tile_bytes());
  if (max_compute_bound_tiles != 0) count = std::min(count, max_compute_bound_tiles);
  // Short contiguous blocks would defeat the prefetchers. The body is tiled again along an outer
  // axis.
  if (max_compute_bound_tiles == 0 && count > 4 * (contiguous_bytes / min_contiguous_bytes))
    count = 1;
  count = std::min(round_up(count, threads),
                   std::max<std::int64_t>(contiguous_bytes / min_contiguous_bytes, 1));
  const std::int64_t size = choose_tile_size(units, divide_up(units, count), threads);
  count = divide_up(units, size);
  return {size, count, static_cast<int>(std::min<std::int64_t>(threads, count))};
}

std::optional<Region> find_region(const Program& program, const std::deque<Instruction>& pending,
                                  const TilingOptions& options, const CacheAffinity& affinity,
                                  RejectedSeeds& rejected) {
  const Instruction& seed = pending.front();
  if (seed.primitive->splits == nullptr || estimate_cycles(program, seed) < min_seed_cycles)
    return std::nullopt;
  std::optional<Region> best;
  for (const Split& split : seed.primitive->splits(program, seed)) {
    std::optional<Region> region =
        RegionGrower(program, pending, options, affinity).grow(split, rejected);
    if (!region) continue;
    // Load balance comes first, then locality. Ties go to the outer axis.
    const double relative_balance = best ? get_load_balance(region->constraints, options.threads) /
                                               get_load_balance(best->constraints, options.threads)
                                         : 2;
    const bool is_better = best && region->constraints.locality_score_bytes >
                                       best->constraints.locality_score_bytes +
                                           std::abs(best->constraints.locality_score_bytes) / 4;
    if (relative_balance > 1 / min_relative_balance ||
        (relative_balance >= min_relative_balance && is_better))
      best = std::move(region);
  }
  return best;
}

}  // namespace gradgraph::engine

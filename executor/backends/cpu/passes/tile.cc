// Turns each region into a loop whose body is the region at the size of one tile. The body is then
// tiled again, so element-wise work between matmuls runs in the first-level cache.

#include <ranges>

#include "base/hash_map.h"
#include "base/memory.h"
#include "executor/backends/cpu/passes/blocked_matmul.h"
#include "executor/backends/cpu/passes/cpu_passes.h"
#include "executor/backends/cpu/passes/loop_nest.h"
#include "executor/backends/cpu/passes/region.h"
#include "executor/ir/dead_code.h"
#include "executor/ir/partition.h"

namespace gradgraph::engine {
namespace {

/// A reduction adds this many tiles in a row at most. Their sums are then added pairwise.
constexpr std::int64_t max_segment_tiles = 64;
/// So does a product with more tiles for each thread than the first, if its partial results have
/// at most as many elements as the second.
constexpr std::int64_t max_product_tiles = 256;
constexpr std::int64_t max_segmented_elements = 1 << 22;
/// Rows of partial results are padded to this many bytes, so that threads share no cache line.
constexpr std::int64_t partial_row_alignment = 128;

void tile_regions(Program& program, const TilingOptions& options);

void fuse_instructions(Program& body) {
  fuse_adjacent_instructions(body);
  fuse_chains(body);
}

/// Makes the loop for one region.
class TileLoopBuilder {
 public:
  /// `uses` counts the readers of each value, and loses those that move into the loop.
  TileLoopBuilder(Program& program, const std::deque<Instruction>& pending, const Region& region,
                  std::vector<int>& uses, int threads)
      : program_(program), pending_(pending), region_(region), threads_(threads) {
    // A view is free, so one that is also read outside the loop is duplicated there.
    for (const Region::Member& member : std::views::reverse(region.members)) {
      const Instruction& instruction = pending[member.index];
      if (instruction.primitive->view != nullptr && uses[instruction.outputs[0]] > 0) {
        duplicated_views_.push_back(member.index);
        continue;
      }
      for (const ValueId input : instruction.inputs) --uses[input];
    }
    for (const Region::Member& member : region.members) {
      const Instruction& instruction = pending[member.index];
      for (std::size_t i = 0;
           i < instruction.outputs.size() && instruction.primitive->view == nullptr; ++i) {
        if (uses[instruction.outputs[i]] > 0)
          results_.push_back({instruction.outputs[i], member.split.outputs[i], &instruction});
      }
    }
  }

  /// Returns the loop, and appends the instructions that reduce its partial results to
  /// `epilogue`.
  Instruction make(std::vector<Instruction>& epilogue) {
    const Tiling& tiling = region_.tiling;
    Loop loop{
        .bodies = {}, .count = tiling.count, .threads = tiling.threads, .segments = tiling.threads};
    loop.bodies.push_back(make_body(tiling.size));
    if (const std::int64_t remainder = region_.constraints.units % tiling.size; remainder != 0)
      loop.bodies.push_back(make_body(remainder));
    const std::int64_t segments =
        round_up(divide_up(tiling.count, max_segment_tiles), tiling.threads);
    const auto has_segments = [&](const Result& result) {
      if (result.axis != unsplit_axis) return false;
      // A product's partial results are large, and each tile already adds many terms at once.
      return result.source->is(primitives::reduce) ||
             (tiling.count > max_product_tiles * tiling.threads &&
              program_[result.id].count() <= max_segmented_elements / segments);
    };
    if (std::ranges::any_of(results_, has_segments)) loop.segments = segments;

    Instruction instruction{&primitives::tile_loop, {}};
    if (tiling.is_sequential) instruction.attributes = {1};
    for (const auto& [id, axis] : arguments_) {
      instruction.inputs.push_back(id);
      loop.input_axes.push_back(axis);
    }
    for (const Result& result : results_) {
      loop.output_axes.push_back(result.axis);
      if (result.axis == unsplit_axis) loop.combiners.push_back(get_combiner(*result.source));
      const std::int64_t rows = has_segments(result) ? loop.segments : loop.threads;
      instruction.outputs.push_back(
          result.axis == unsplit_axis ? add_partial_results(result, rows, epilogue) : result.id);
    }
    for (const std::size_t index : std::views::reverse(duplicated_views_))
      epilogue.push_back(pending_[index]);
    instruction.loop = std::make_shared<const Loop>(std::move(loop));
    return instruction;
  }

 private:
  struct Result {
    ValueId id;
    int axis;
    const Instruction* source;
  };
  /// A value outside the body, and the axis along which it is split.
  using Part = std::pair<ValueId, int>;

  Program make_body(std::int64_t units) {
    Program body;
    HashMap<Part, ValueId> inner;
    arguments_.clear();
    const Partition tile{region_.constraints.units, units};
    const auto add_part = [&](ValueId id, int axis) {
      return inner[{id, axis}] = body.add_value(
                 program_[id].dtype, get_partition_shape(program_[id].shape, axis, tile));
    };
    const auto get_part = [&](ValueId id, int axis) {
      if (const auto found = inner.find({id, axis}); found != inner.end()) return found->second;
      arguments_.emplace_back(id, axis);
      return body.inputs.emplace_back(add_part(id, axis));
    };
    for (const Region::Member& member : region_.members) {
      Instruction instruction =
          partition_instruction(pending_[member.index], member.split, tile, get_part, add_part);
      const ValueIds outputs = instruction.outputs;
      body.append(std::move(instruction));
      if (region_.tiling.count > region_.tiling.threads) accumulate(body, member, outputs, inner);
    }
    body.inputs.insert(body.inputs.end(), accumulators_.begin(), accumulators_.end());
    accumulators_.clear();
    for (const Result& result : results_) body.outputs.push_back(inner[{result.id, result.axis}]);

    remove_dead_code(body);
    fuse_instructions(body);
    tile_regions(body, {.threads = region_.tiling.is_sequential ? threads_ : 1,
                        .allows_compute_bound = false});
    return body;
  }

  /// Combines a tile's partial result for an unsplit output with the accumulator, as soon as it is
  /// computed.
  void accumulate(Program& body, const Region::Member& member, const ValueIds& tile_results,
                  HashMap<Part, ValueId>& inner) {
    const Instruction& source = pending_[member.index];
    if (tile_results.empty() || member.split.outputs[0] != unsplit_axis) return;
    const Value& tile_result = body[tile_results[0]];
    const ValueId accumulator =
        accumulators_.emplace_back(body.add_value(tile_result.dtype, tile_result.shape));
    const ValueId total = inner[{source.outputs[0], unsplit_axis}] =
        body.add_value(tile_result.dtype, tile_result.shape);
    body.append({.primitive = &primitives::map,
                 .inputs = {accumulator, tile_results[0]},
                 .outputs = {total},
                 .function = get_combiner(source)});
  }

  /// A new value for the loop's rows of partial results, from which the epilogue computes the
  /// result.
  ValueId add_partial_results(const Result& result, std::int64_t rows,
                              std::vector<Instruction>& epilogue) {
    const DType dtype = program_[result.id].dtype;
    const std::int64_t count = program_[result.id].count();
    const ValueId padded =
        program_.add_value(dtype, {rows, round_up(count, partial_row_alignment / size_of(dtype))});
    ValueId value = program_.add_value(dtype, {rows, count});
    epilogue.push_back({.primitive = &primitives::slice,
                        .inputs = {padded},
                        .outputs = {value},
                        .attributes = {0, 1, 0, 1}});
    if (rows > 1) {
      const ValueId parts = std::exchange(value, program_.add_value(dtype, {1, count}));
      epilogue.push_back({.primitive = &primitives::reduce,
                          .inputs = {parts},
                          .outputs = {value},
                          .function = get_combiner(*result.source)});
    }
    epilogue.push_back({&primitives::reshape, {value}, {result.id}});
    return padded;
  }

  Program& program_;
  const std::deque<Instruction>& pending_;
  const Region& region_;
  int threads_;
  std::vector<Result> results_;
  std::vector<std::size_t> duplicated_views_;
  std::vector<Part> arguments_;
  std::vector<ValueId> accumulators_;
};

void tile_regions(Program& program, const TilingOptions& options) {
  std::vector<int> uses = program.count_uses();
  CacheAffinity affinity(program);
  RejectedSeeds rejected_seeds;
  std::deque<Instruction> pending = std::exchange(program.instructions, {});
  while (!pending.empty()) {
    std::optional<Region> region =
        options.allows_sequential ? find_projection_region(program, pending, uses) : std::nullopt;
    if (!region) region = find_region(program, pending, options, affinity, rejected_seeds);
    if (!region) {
      if (options.allows_compute_bound &&
          try_fuse_blocked_matmul(program, pending, uses,
                                  options.has_packed_weights(pending.front())))
        continue;
      program.append(std::move(pending.front()));
      pending.pop_front();
      continue;
    }
    for (const auto& [index, split] : region->members) {
      if (region->tiling.threads > 1) affinity.record_split(pending[index], split);
    }
    std::vector<Instruction> next;
    const std::size_t old_value_count = program.values.size();
    Instruction loop = TileLoopBuilder(program, pending, *region, uses, options.threads).make(next);
    uses.resize(program.values.size());
    std::fill(uses.begin() + static_cast<std::ptrdiff_t>(old_value_count), uses.end(), 1);
    for (const std::size_t index : region->before) program.append(std::move(pending[index]));
    program.append(std::move(loop));
    for (const std::size_t index : region->after) next.push_back(std::move(pending[index]));
    pending.erase(pending.begin(),
                  pending.begin() + static_cast<std::ptrdiff_t>(region->get_end_index()));
    pending.insert(pending.begin(), std::make_move_iterator(next.begin()),
                   std::make_move_iterator(next.end()));
  }
  remove_dead_code(program);
  for (Instruction& instruction : program.instructions) {
    if (!instruction.loop || instruction.primitive->opcode == Opcode::tile_loop) continue;
    Loop loop = *instruction.loop;
    for (Program& body : loop.bodies) {
      fuse_loop_nests(body, /*is_loop_body=*/true);
      if (options.threads == 1) fuse_instructions(body);
      tile_regions(body,
                   {options.threads, options.allows_compute_bound, options.allows_sequential});
      fuse_instructions(body);
    }
    instruction.loop = std::make_shared<const Loop>(std::move(loop));
  }
}

}  // namespace

void tile_program(Program& program, const CompileOptions& options) {
  const HashSet<ValueId> packed_weights = select_packed_weights(program, options);
  tile_regions(
      program,
      {.threads = options.threads, .allows_sequential = true, .packed_weights = &packed_weights});
}

}  // namespace gradgraph::engine

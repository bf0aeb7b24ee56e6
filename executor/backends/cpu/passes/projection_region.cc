// A projection onto a vocabulary gives logits that are far larger than anything else in a step.
// Its region holds all that reads them, which is usually a cross-entropy and the gradients of both.
// Then only one tile of the logits is ever stored.

#include <numeric>

#include "base/hash_map.h"
#include "base/memory.h"
#include "executor/backends/cpu/passes/region.h"

namespace gradgraph::engine {
namespace {

/// A feed-forward layer widens its input by 4 or less.
constexpr std::int64_t min_widening = 6;
/// Each tile reads the weights twice and adds to their gradient, which must be shared by enough
/// rows.
constexpr std::int64_t min_tile_rows = 256;
constexpr std::int64_t min_tile_bytes = 16 << 20;

class ProjectionGrower {
 public:
  ProjectionGrower(const Program& program, const std::deque<Instruction>& pending,
                   std::span<const int> uses)
      : program_(program),
        pending_(pending),
        uses_(uses),
        logits_(program[pending[0].outputs[0]]) {}

  std::optional<Region> grow(const Split& seed) && {
    if (!try_join(0, seed)) return std::nullopt;
    for (std::size_t index = 1; outside_use_count_ > 0; ++index) {
      if (index == pending_.size() || pending_[index].primitive->is_barrier ||
          !classify_instruction(index))
        return std::nullopt;
    }
    const std::int64_t units = region_.constraints.units;
    const std::int64_t row_count = logits_.count() / logits_.shape.back();
    const std::int64_t max_count =
        std::min(row_count / min_tile_rows, logits_.bytes() / min_tile_bytes);
    const std::int64_t size = divide_up(units, max_count);
    region_.tiling = {.size = size, .count = divide_up(units, size), .is_sequential = true};
    return std::move(region_);
  }

 private:
  static constexpr int after_region = unsplit_axis;

  /// Whether it has about as many rows and columns as the logits. Weights have other rows.
  bool is_large(ValueId id, int axis) const {
    return axis != unsplit_axis && 2 * program_[id].count() > logits_.count();
  }

  /// Returns false if the instruction reads a large value and cannot join.
  bool classify_instruction(std::size_t index) {
    const Instruction& instruction = pending_[index];
    bool is_dependent = false;
    bool reads_large = false;
    for (const ValueId input : instruction.inputs) {
      const auto found = axes_.find(input);
      is_dependent |= found != axes_.end();
      reads_large |= found != axes_.end() && is_large(input, found->second);
    }
    const bool is_memory_bound =
        !instruction.loop && instruction.primitive->multiply_adds == nullptr;
    const bool makes_targets =
        instruction.is(primitives::one_hot) &&
        program_[instruction.outputs[0]].shape.back() == logits_.shape.back();
    if (instruction.primitive->splits != nullptr &&
        (reads_large || makes_targets || (is_dependent && is_memory_bound))) {
      for (const Split& split : instruction.primitive->splits(program_, instruction)) {
        if (try_join(index, split)) return true;
      }
    }
    (is_dependent ? region_.after : region_.before).push_back(index);
    for (const ValueId output : instruction.outputs) {
      if (is_dependent) axes_[output] = after_region;
    }
    return !reads_large;
  }

  bool try_join(std::size_t index, const Split& split) {
    const Instruction& instruction = pending_[index];
    std::int64_t units = region_.constraints.units;
    int use_count = outside_use_count_;
    for (std::size_t i = 0; i < split.inputs.size(); ++i) {
      const ValueId id = instruction.inputs[i];
      const int axis = split.inputs[i];
      const auto found = axes_.find(id);
      if (found != axes_.end() && (found->second != axis || axis == after_region)) return false;
      if (axis != unsplit_axis) units = std::gcd(units, program_[id].shape[axis]);
      use_count -= found != axes_.end() && is_large(id, axis) ? 1 : 0;
    }
    for (std::size_t i = 0; i < split.outputs.size(); ++i) {
      const ValueId id = instruction.outputs[i];
      const int axis = split.outputs[i];
      if (axis != unsplit_axis) units = std::gcd(units, program_[id].shape[axis]);
      use_count += is_large(id, axis) ? uses_[id] : 0;
    }
    if (units < 2) return false;
    region_.constraints.units = units;
    outside_use_count_ = use_count;
    region_.members.push_back({index, split});
    for (std::size_t i = 0; i < split.outputs.size(); ++i)
      axes_[instruction.outputs[i]] = split.outputs[i];
    return true;
  }

  const Program& program_;
  const std::deque<Instruction>& pending_;
  std::span<const int> uses_;
  const Value& logits_;
  Region region_;
  /// For each value that the region or what follows it computes, the split axis.
  HashMap<ValueId, int> axes_;
  /// The uses of the region's large values that have not joined yet.
  int outside_use_count_ = 0;
};

}  // namespace

std::optional<Region> find_projection_region(const Program& program,
                                             const std::deque<Instruction>& pending,
                                             std::span<const int> uses) {
  const Instruction& seed = pending.front();
  if (!seed.is(primitives::matmul) || program[seed.inputs[1]].rank() != 2) return std::nullopt;
  const Value& logits = program[seed.outputs[0]];
  const std::int64_t class_count = logits.shape.back();
  if (logits.bytes() < 2 * min_tile_bytes || logits.count() / class_count < 2 * min_tile_rows ||
      class_count < min_widening * program[seed.inputs[0]].shape.back())
    return std::nullopt;
  for (const Split& split : seed.primitive->splits(program, seed)) {
    if (split.inputs[1] != unsplit_axis) continue;
    if (std::optional<Region> region = ProjectionGrower(program, pending, uses).grow(split))
      return region;
  }
  return std::nullopt;
}

}  // namespace gradgraph::engine

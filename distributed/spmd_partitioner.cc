// Uses the same split rules as tiling. The split starts at the feeds' batch axis and propagates
// forward. Where a split sums over that axis, the ranks all-reduce their results. Where no split
// applies, they gather the inputs and each computes the full result. So no op, loss or gradient
// needs a rule of its own.
//
// Unsplit instructions are deferred until their first use. Thus gradients are awaited only at the
// end, and a rank computes only its own rows of a value such as a dropout mask.
//
// No decision here depends on the rank, so that all ranks make the same exchanges.

#include "distributed/spmd_partitioner.h"

#include <absl/crc/crc32c.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <bit>

#include "base/hash_map.h"
#include "distributed/buckets.h"
#include "executor/ir/builder.h"
#include "executor/ir/dead_code.h"
#include "executor/ir/partition.h"
#include "executor/ir/primitive.h"
#include "executor/runtime/threads.h"

namespace gradgraph::distributed {
namespace {

using namespace engine;  // NOLINT(google-build-using-namespace)

/// A split propagates back through this many instructions. Beyond that, the full value is computed
/// and sliced.
constexpr int max_split_depth = 64;

std::uint32_t compute_fingerprint(const Program& program) {
  std::string text;
  for (const Instruction& instruction : program.instructions) {
    absl::StrAppend(&text, instruction.primitive->name, get_name(instruction.function),
                    absl::StrJoin(instruction.inputs, ","), ";");
    for (const ValueId output : instruction.outputs)
      absl::StrAppend(&text, absl::StrJoin(program[output].shape, ","), ";");
  }
  return static_cast<std::uint32_t>(absl::ComputeCrc32c(text));
}

/// The ranks sum such a table. For a larger one, it is cheaper to gather the rows that go into it.
bool is_small_table_scatter(const Program& program, const Instruction& instruction) {
  return instruction.is(primitives::scatter_add) &&
         is_summable(program[instruction.inputs[0]].dtype) &&
         program[instruction.inputs[0]].bytes() <= program[instruction.inputs[2]].bytes();
}

/// scatter(w, i, c * u) -> w + c * scatter(0, i, u), for each small table. Only zeros may be in
/// every rank's term of a sum.
void scatter_into_zeros(Program& program) {
  rewrite(program, [](Builder& builder, const Instruction& instruction) -> std::optional<ValueIds> {
    if (!is_small_table_scatter(builder.program(), instruction)) return std::nullopt;
    const ValueId base = instruction.inputs[0];
    const Value& table = builder[base];
    const auto factor = std::bit_cast<double>(instruction.attributes[1]);
    Instruction zero_based = instruction;
    zero_based.inputs[0] = builder.zeros(table.dtype, table.shape);
    zero_based.attributes[1] = std::bit_cast<std::int64_t>(1.0);
    ValueId sum = builder.add(std::move(zero_based), table.dtype, table.shape);
    if (factor != 1)
      sum = builder.map(ElementwiseOp::multiply, {sum, builder.scalar(factor, table.dtype)});
    return ValueIds{
        builder.get_uniform_value(base) == 0 ? sum : builder.map(ElementwiseOp::add, {base, sum})};
  });
}

/// The size of the largest feed's first axis, or of its second if the other feeds show that time
/// comes first. A wrong guess costs only speed.
std::int64_t infer_batch_size(const Program& program, std::span<const ValueId> feeds) {
  const ValueId largest = std::ranges::max(feeds, {}, [&](ValueId id) {
    return std::pair(program[id].rank() > 0, program[id].count());
  });
  const Sizes& shape = program[largest].shape;
  const auto is_other_leading_size = [&](std::int64_t size) {
    return std::ranges::any_of(feeds, [&](ValueId id) {
      return id != largest && program[id].rank() > 0 && program[id].shape[0] == size;
    });
  };
  if (shape.empty()) return 0;
  return shape[shape.size() > 2 && !is_other_leading_size(shape[0]) &&
                       is_other_leading_size(shape[1])
                   ? 1
                   : 0];
}

/// Unsplit values keep their ids, and a rank's parts of them get new ones.
class SpmdPartitioner {
 public:
  SpmdPartitioner(Program& program, std::span<const ValueId> feeds, std::int64_t batch_size,
                  Range local)
      : original_(program),
        program_(program),
        batch_size_(batch_size),
        local_range_(local),
        uses_(program.count_uses()),
        split_axes_(program.values.size(), unsplit_axis),
        is_deferred_(program.instructions.size()),
        is_ready_(program.values.size()),
        buckets_(clear_instructions(program), feeds, compute_fingerprint(original_)) {
    for (std::size_t id = 0; id < is_ready_.size(); ++id)
      is_ready_[id] = original_.values[id].producer < 0;
    for (const ValueId feed : feeds) {
      const Sizes& shape = program[feed].shape;
      const auto* const found = std::ranges::find(shape, batch_size);
      if (batch_size > 1 && found != shape.end())
        split_axes_[feed] = static_cast<int>(found - shape.begin());
    }
  }

  void run() {
    for (std::size_t index = 0; index < is_deferred_.size(); ++index) {
      const Instruction& instruction = original_.instructions[index];
      if (const std::optional<Split> split = choose_split(instruction)) {
        add_partitioned(instruction, *split);
      } else if (!merge_reductions(instruction)) {
        is_deferred_[index] = true;
      }
    }
    ValueIds required(original_.outputs.begin(), original_.outputs.end());
    std::vector<int> checks;
    for (int index = 0; index < std::ssize(is_deferred_); ++index) {
      const Instruction& instruction = original_.instructions[index];
      if (!is_deferred_[index] || !has_effect(instruction)) continue;
      is_deferred_[checks.emplace_back(index)] = false;
      required.insert(required.end(), instruction.inputs.begin(), instruction.inputs.end());
    }
    materialize(std::move(required), std::move(checks));
    buckets_.finish();
    remove_dead_code(program_);
  }

 private:
  static Program& clear_instructions(Program& program) {
    program.instructions.clear();
    for (Value& value : program.values) value.producer = -1;
    return program;
  }

  bool is_idle() const { return local_range_.begin == local_range_.end; }

  /// Those of the primitive's splits that separate examples, and whose results can be combined.
  Splits get_usable_splits(const Instruction& instruction) {
    if (instruction.primitive->splits == nullptr) return {};
    Splits splits = instruction.primitive->splits(original_, instruction);
    if (is_small_table_scatter(original_, instruction)) {
      const auto table_axis = static_cast<int>(instruction.attributes[0]);
      for (int axis = 0; axis < original_[instruction.inputs[1]].rank(); ++axis)
        splits.push_back({{unsplit_axis, axis, table_axis + axis}, {unsplit_axis}});
    }
    const auto is_divisible = [&](ValueId id, int axis) {
      return axis == unsplit_axis ||
             (original_[id].count() > 0 && original_[id].shape[axis] % batch_size_ == 0);
    };
    const auto is_valid_output = [&](ValueId id, int axis) {
      return axis == unsplit_axis ? get_combiner(instruction) == ElementwiseOp::add &&
                                        is_summable(original_[id].dtype)
                                  : is_divisible(id, axis);
    };
    Splits usable;
    std::ranges::copy_if(splits, std::back_inserter(usable), [&](const Split& split) {
      return std::ranges::equal(instruction.inputs, split.inputs, is_divisible) &&
             std::ranges::equal(instruction.outputs, split.outputs, is_valid_output);
    });
    return usable;
  }

  /// The split that matches the current split axes of the most input bytes, if any matches.
  std::optional<Split> choose_split(const Instruction& instruction) {
    const auto is_split = [&](ValueId id) { return split_axes_[id] != unsplit_axis; };
    if (std::ranges::none_of(instruction.inputs, is_split)) return std::nullopt;
    std::optional<Split> best;
    std::int64_t max_bytes = 0;
    for (const Split& split : get_usable_splits(instruction)) {
      std::int64_t bytes = 0;
      for (std::size_t i = 0; i < split.inputs.size(); ++i) {
        const ValueId id = instruction.inputs[i];
        if (is_split(id) && split_axes_[id] == split.inputs[i]) bytes += original_[id].bytes();
      }
      if (bytes > max_bytes) std::tie(best, max_bytes) = std::pair(split, bytes);
    }
    return best;
  }

  void add_partitioned(const Instruction& instruction, const Split& split) {
    const ValueIds results = add_part(instruction, split, 0);
    for (std::size_t i = 0; i < results.size(); ++i) {
      const ValueId id = instruction.outputs[i];
      split_axes_[id] = split.outputs[i];
      if (split.outputs[i] == unsplit_axis)
        buckets_.add_reduction(id, is_idle() ? add_zeros_like(id) : results[i]);
    }
  }

  /// sum over ranks(a) + sum over ranks(b) -> sum over ranks(a + b), as for a shared weight
  bool merge_reductions(const Instruction& instruction) {
    if (!instruction.is(primitives::map) || instruction.function != ElementwiseOp::add)
      return false;
    const ValueId sum = instruction.outputs[0];
    const auto is_mergeable = [&](ValueId id) {
      return uses_[id] == 1 && buckets_.has_unsent_reduction(id) &&
             original_[id].shape == original_[sum].shape;
    };
    if (!std::ranges::all_of(instruction.inputs, is_mergeable)) return false;
    Instruction local = instruction;
    for (ValueId& input : local.inputs) input = buckets_.cancel_reduction(input);
    buckets_.add_reduction(sum, add_with_part_type(std::move(local), sum, unsplit_axis));
    return true;
  }

  /// Adds the instruction for this rank's examples. An idle rank only joins the collectives, since
  /// kernels take no empty operands.
  ValueIds add_part(const Instruction& original, const Split& split, int depth) {
    Instruction instruction = partition_instruction(
        original, split, {batch_size_, local_range_.end - local_range_.begin},
        [&](ValueId id, int axis) { return get_part(id, axis, depth); },
        [&](ValueId id, int axis) { return parts_[{id, axis}] = add_part_value(id, axis); });
    ValueIds results = instruction.outputs;
    if (!is_idle()) program_.append(std::move(instruction));
    return results;
  }

  ValueId get_part(ValueId id, int axis, int depth) {
    if (axis != unsplit_axis && (parts_.contains({id, axis}) || compute_part(id, axis, depth)))
      return parts_.at({id, axis});
    materialize({id});
    if (axis == unsplit_axis || is_idle()) return id;
    return parts_[{id, axis}] = add_with_part_type(
               {&primitives::slice, {id}, {}, get_slice_attributes(id, axis)}, id, axis);
  }

  /// Computes only a part of a deferred value, if its instruction has such a split.
  bool compute_part(ValueId id, int axis, int depth) {
    const int index = original_[id].producer;
    if (index < 0 || !is_deferred_[index] || depth == max_split_depth) return false;
    const Instruction& instruction = original_.instructions[index];
    if (instruction.outputs.size() != 1 || instruction.error_context || instruction.loop)
      return false;
    for (const Split& split : get_usable_splits(instruction)) {
      if (split.outputs[0] != axis) continue;
      add_part(instruction, split, depth + 1);
      return true;
    }
    return false;
  }

  /// Adds the deferred instructions and the collectives that the full values `required` depend on,
  /// along with the instructions `scheduled`.
  void materialize(ValueIds required, std::vector<int> scheduled = {}) {
    ValueIds awaited;
    while (!required.empty()) {
      const ValueId id = required.back();
      required.pop_back();
      if (is_ready_[id]) continue;
      is_ready_[id] = true;
      const int index = original_[id].producer;
      if (is_deferred_[index]) {
        is_deferred_[scheduled.emplace_back(index)] = false;
        const ValueIds& inputs = original_.instructions[index].inputs;
        required.insert(required.end(), inputs.begin(), inputs.end());
      } else if (split_axes_[id] != unsplit_axis) {
        buckets_.add_gather(awaited.emplace_back(id), pad_part(id));
      } else if (buckets_.is_pending(id)) {
        awaited.push_back(id);
      }
    }
    buckets_.await(awaited);
    std::ranges::sort(scheduled);
    for (const int index : scheduled) program_.append(original_.instructions[index]);
  }

  /// A split value, with zeros for the other ranks' parts.
  ValueId pad_part(ValueId id) {
    if (is_idle()) return add_zeros_like(id);
    const int axis = split_axes_[id];
    return add_with_part_type(
        {&primitives::pad_with_zeros, {parts_.at({id, axis})}, {}, get_slice_attributes(id, axis)},
        id, unsplit_axis);
  }

  ValueId add_zeros_like(ValueId id) {
    const ValueId zero = Builder(program_).scalar(0, original_[id].dtype);
    return add_with_part_type({&primitives::broadcast, {zero}}, id, unsplit_axis);
  }

  /// The attributes of a slice that takes this rank's part.
  Sizes get_slice_attributes(ValueId id, int axis) const {
    return make_slice_attributes(original_[id].shape, axis, batch_size_, local_range_.begin);
  }

  ValueId add_part_value(ValueId id, int axis) {
    return program_.add_value(
        original_[id].dtype,
        get_partition_shape(original_[id].shape, axis,
                            {batch_size_, local_range_.end - local_range_.begin}));
  }

  /// Adds an instruction whose output has the type of a part of `like`.
  ValueId add_with_part_type(Instruction instruction, ValueId like, int axis) {
    const ValueId result = add_part_value(like, axis);
    instruction.outputs = {result};
    program_.append(std::move(instruction));
    return result;
  }

  Program original_;
  Program& program_;
  std::int64_t batch_size_;
  Range local_range_;
  std::vector<int> uses_;
  /// For each value that was fed or computed in parts, the axis of the examples.
  std::vector<int> split_axes_;
  std::vector<bool> is_deferred_;
  /// Whether the new program has computed a value in full.
  std::vector<bool> is_ready_;
  HashMap<std::pair<ValueId, int>, ValueId> parts_;
  Buckets buckets_;
};

}  // namespace

void partition_data_parallel(Program& program, std::span<const ValueId> feeds, int rank,
                             int rank_count) {
  if (rank_count == 1 || feeds.empty()) return;
  scatter_into_zeros(program);
  const std::int64_t batch_size = infer_batch_size(program, feeds);
  SpmdPartitioner(program, feeds, batch_size, get_partition_range(batch_size, rank, rank_count))
      .run();
}

}  // namespace gradgraph::distributed

// Splits a long scan and its gradient into sequences of short scans, and the instructions on their
// stacked outputs likewise. No stack is then materialized in full, and rematerialization can drop
// all but the carries between chunks. It also runs without a memory limit, so that a limit never
// changes the order of a sum.

#include <cmath>
#include <numeric>

#include "base/hash_map.h"
#include "base/memory.h"
#include "executor/ir/dead_code.h"
#include "executor/ir/partition.h"
#include "executor/ir/primitive.h"
#include "executor/passes/passes.h"

namespace gradgraph::engine {
namespace {

constexpr std::int64_t min_step_count = 1024;
constexpr std::int64_t min_stack_bytes = 1 << 20;
// These bound the size of the plan.
constexpr std::int64_t max_chunk_count = 256;
constexpr int max_split_instructions = 128;

class ScanChunker {
 public:
  ScanChunker(Program& program, std::int64_t step_count)
      : program_(program),
        step_count_(step_count),
        chunk_size_(std::max<std::int64_t>(std::llround(std::sqrt(step_count)),
                                           divide_up(step_count, max_chunk_count))),
        chunk_count_(divide_up(step_count, chunk_size_)),
        originals_(std::exchange(program.instructions, {})) {
    for (const Instruction& instruction : originals_) {
      for (const ValueId output : instruction.outputs) producers_[output] = &instruction;
    }
  }

  void run() {
    for (const Instruction& instruction : originals_) {
      if (instruction.is(primitives::scan) && instruction.loop->count == step_count_) {
        split_scan(instruction);
      } else if (const std::optional<Split> split = find_stack_split(instruction)) {
        split_instruction(instruction, *split);
      } else {
        program_.append(instruction);
      }
    }
    remove_dead_code(program_);
    schedule_stages();
  }

 private:
  using Parts = std::vector<ValueId>;

  std::int64_t get_chunk_size(std::int64_t chunk) const {
    return std::min(chunk_size_, step_count_ - chunk * chunk_size_);
  }

  ValueId add_part(ValueId id, int axis, std::int64_t chunk) {
    const ValueId part = program_.add_value(
        program_[id].dtype,
        get_partition_shape(program_[id].shape, axis, {step_count_, get_chunk_size(chunk)}));
    if (axis != unsplit_axis) chunk_values_.insert(part);
    return part;
  }

  /// The first split that satisfies `accepts` and whose axes are divisible by the step count.
  std::optional<Split> find_split(const Instruction& instruction,
                                  absl::FunctionRef<bool(const Split&)> accepts) {
    if (instruction.loop || instruction.primitive->splits == nullptr ||
        instruction.outputs.size() > 1 || remaining_splits_ == 0)
      return std::nullopt;
    const auto is_divisible = [&](ValueId id, int axis) {
      return axis == unsplit_axis || program_[id].shape[axis] % step_count_ == 0;
    };
    for (const Split& split : instruction.primitive->splits(program_, instruction)) {
      if (!accepts(split) || !std::ranges::equal(instruction.inputs, split.inputs, is_divisible) ||
          !std::ranges::equal(instruction.outputs, split.outputs, is_divisible))
        continue;
      --remaining_splits_;
      return split;
    }
    return std::nullopt;
  }

  std::optional<Split> find_stack_split(const Instruction& instruction) {
    const auto is_stack = [&](ValueId id) { return stack_axes_.contains(id); };
    const auto has_stack_axis = [&](ValueId id, int axis) {
      return !is_stack(id) || stack_axes_[id] == axis;
    };
    if (std::ranges::none_of(instruction.inputs, is_stack)) return std::nullopt;
    return find_split(instruction, [&](const Split& split) {
      return std::ranges::equal(instruction.inputs, split.inputs, has_stack_axis);
    });
  }

  /// Adds the instruction once for each chunk. Returns its results.
  Parts add_for_chunks(const Instruction& instruction, const Split& split) {
    HashMap<std::pair<ValueId, int>, Parts> inputs;
    for (std::size_t i = 0; i < split.inputs.size(); ++i)
      inputs[{instruction.inputs[i], split.inputs[i]}] =
          get_parts(instruction.inputs[i], split.inputs[i]);
    Parts results;
    for (std::int64_t chunk = 0; chunk < chunk_count_; ++chunk) {
      program_.append(partition_instruction(
          instruction, split, {step_count_, get_chunk_size(chunk)},
          [&](ValueId id, int axis) { return inputs.at({id, axis})[chunk]; },
          [&](ValueId id, int axis) { return results.emplace_back(add_part(id, axis, chunk)); }));
    }
    return results;
  }

  /// Computed chunk by chunk if possible, and otherwise sliced.
  Parts get_parts(ValueId id, int axis) {
    Parts parts(chunk_count_, id);
    if (axis == unsplit_axis) return parts;
    if (const auto found = parts_.find({id, axis}); found != parts_.end()) return found->second;
    const auto producer = producers_.find(id);
    if (producer != producers_.end() && !stack_axes_.contains(id)) {
      const std::optional<Split> split =
          find_split(*producer->second, [&](const Split& each) { return each.outputs[0] == axis; });
      if (split) return parts_[{id, axis}] = add_for_chunks(*producer->second, *split);
    }
    for (std::int64_t chunk = 0; chunk < chunk_count_; ++chunk) {
      program_.append(
          {&primitives::slice,
           {id},
           {parts[chunk] = add_part(id, axis, chunk)},
           make_slice_attributes(program_[id].shape, axis, step_count_, chunk_size_ * chunk)});
    }
    return parts_[{id, axis}] = parts;
  }

  /// The concatenation is dead code unless one of its users cannot be split.
  void define_stack(ValueId id, int axis, const Parts& parts) {
    program_.append({&primitives::concat, {parts.begin(), parts.end()}, {id}, {axis}});
    stack_axes_[id] = axis;
    parts_[{id, axis}] = parts;
  }

  void split_instruction(const Instruction& instruction, const Split& split) {
    Parts parts = add_for_chunks(instruction, split);
    if (parts.empty()) return;
    const ValueId result = instruction.outputs[0];
    const bool is_reversed =
        std::ranges::any_of(instruction.inputs, [&](ValueId id) { return reversed_.contains(id); });
    if (split.outputs[0] != unsplit_axis) {
      if (is_reversed) reversed_.insert(result);
      return define_stack(result, split.outputs[0], parts);
    }
    if (is_reversed) std::ranges::reverse(parts);
    for (std::int64_t i = 1; i < chunk_count_; ++i) {
      const ValueId partial_result = std::exchange(
          parts[i], i + 1 == chunk_count_ ? result : add_part(result, unsplit_axis, i));
      program_.append({.primitive = &primitives::map,
                       .inputs = {parts[i - 1], partial_result},
                       .outputs = {parts[i]},
                       .function = get_combiner(instruction)});
    }
  }

  void split_scan(const Instruction& scan) {
    const Loop& loop = *scan.loop;
    std::vector<Parts> inputs;
    for (std::size_t i = 0; i < scan.inputs.size(); ++i)
      inputs.push_back(get_parts(scan.inputs[i], loop.input_axes[i]));
    std::vector<Parts> outputs(scan.outputs.size(), Parts(chunk_count_));
    Instruction next = scan;
    for (std::int64_t iteration = 0; iteration < chunk_count_; ++iteration) {
      const std::int64_t chunk = loop.reverse ? chunk_count_ - 1 - iteration : iteration;
      for (std::size_t i = loop.carries; i < inputs.size(); ++i) next.inputs[i] = inputs[i][chunk];
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        const bool is_last_carry = i < loop.carries && iteration + 1 == chunk_count_;
        next.outputs[i] = outputs[i][chunk] =
            is_last_carry ? scan.outputs[i] : add_part(scan.outputs[i], loop.output_axes[i], chunk);
      }
      Loop chunk_loop = loop;
      chunk_loop.count = get_chunk_size(chunk);
      next.loop = std::make_shared<const Loop>(std::move(chunk_loop));
      program_.append(next);
      std::copy_n(next.outputs.begin(), loop.carries, next.inputs.begin());
    }
    for (std::size_t i = loop.carries; i < outputs.size(); ++i) {
      define_stack(scan.outputs[i], loop.output_axes[i], outputs[i]);
      if (loop.reverse) reversed_.insert(scan.outputs[i]);
    }
  }

  /// Each scan starts a stage. Reductions over chunks run in the earliest possible stage, and
  /// producers of chunks in the latest.
  void schedule_stages() {
    std::deque<Instruction> instructions = std::exchange(program_.instructions, {});
    std::vector<int> stages(instructions.size());
    for (std::size_t i = 0; i < instructions.size(); ++i) {
      for (const ValueId input : instructions[i].inputs) {
        if (program_[input].producer >= 0)
          stages[i] = std::max(stages[i], stages[program_[input].producer]);
      }
      stages[i] += instructions[i].is(primitives::scan) ? 1 : 0;
    }
    std::vector<int> first_reads(program_.values.size(), std::numeric_limits<int>::max());
    for (std::size_t i = instructions.size(); i-- > 0;) {
      const Instruction& instruction = instructions[i];
      if (!instruction.loop && !instruction.outputs.empty() &&
          chunk_values_.contains(instruction.outputs[0]))
        stages[i] = first_reads[instruction.outputs[0]];
      for (const ValueId input : instruction.inputs)
        first_reads[input] = std::min(first_reads[input], stages[i]);
    }
    std::vector<std::size_t> order(instructions.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::size_t i) { return stages[i]; });
    int stage = 0;
    for (const std::size_t i : order) {
      if (std::exchange(stage, stages[i]) != stages[i])
        program_.append({&primitives::fence, {}, {}, {stage}});
      program_.append(std::move(instructions[i]));
    }
  }

  Program& program_;
  std::int64_t step_count_;
  /// The steps in each chunk but the last.
  std::int64_t chunk_size_;
  std::int64_t chunk_count_;
  std::deque<Instruction> originals_;
  HashMap<ValueId, const Instruction*> producers_;
  /// For each value that is stacked over a scan's steps, the stack axis.
  HashMap<ValueId, int> stack_axes_;
  /// The stacks whose last chunk is ready first.
  HashSet<ValueId> reversed_;
  HashMap<std::pair<ValueId, int>, Parts> parts_;
  HashSet<ValueId> chunk_values_;
  int remaining_splits_ = max_split_instructions;
};

}  // namespace

void chunk_long_scans(Program& program) {
  // Of the lengths that several scans share, selects the one with the largest stacks.
  HashMap<std::int64_t, std::pair<int, std::int64_t>> by_length;
  std::int64_t step_count = 0;
  std::int64_t max_bytes = min_stack_bytes - 1;
  for (const Instruction& instruction : program.instructions) {
    if (!instruction.is(primitives::scan) || instruction.loop->count < min_step_count) continue;
    auto& [scan_count, bytes] = by_length[instruction.loop->count];
    for (const ValueId stack :
         absl::MakeSpan(instruction.outputs).subspan(instruction.loop->carries))
      bytes += program[stack].bytes();
    if (++scan_count > 1 && bytes > max_bytes)
      std::tie(max_bytes, step_count) = std::pair(bytes, instruction.loop->count);
  }
  if (step_count > 0) ScanChunker(program, step_count).run();
}

}  // namespace gradgraph::engine

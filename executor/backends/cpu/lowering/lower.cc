#include "executor/backends/cpu/lowering/lower.h"

#include "base/hash_map.h"
#include "executor/backends/cpu/lowering/grid_steps.h"
#include "executor/backends/cpu/lowering/lowering_table.h"
#include "executor/backends/cpu/passes/single_step_passes.h"
#include "executor/backends/cpu/runtime/undo_log.h"
#include "executor/ir/printer.h"

namespace gradgraph::engine {
namespace {

/// Concatenations within concatenations are followed this far.
constexpr int max_concat_depth = 4;
/// A kernel that writes shorter rows with gaps loses more than a copy costs.
constexpr std::int64_t min_strided_row_length = 16;

class Lowering {
 public:
  Lowering(BlockBuilder& builder, const Program& program, std::span<const View> inputs,
           std::span<const View> destinations)
      : builder_(builder),
        program_(program),
        destinations_(destinations),
        views_(program.values.size()),
        is_output_written_(destinations.size()) {
    for (std::size_t i = 0; i < inputs.size(); ++i) views_[program.inputs[i]] = inputs[i];
    find_last_reads();
    find_concat_inputs();
    for (std::size_t i = 0; i < destinations.size(); ++i) {
      ValueId value = program.outputs[i];
      reshaped_output_of_.try_emplace(value, i);
      while (const Instruction* reshape = program.find_producer(value, primitives::reshape))
        value = reshape->inputs[0];
      output_of_.try_emplace(value, i);
    }
  }

  void run() {
    for (std::size_t i = 0; i < destinations_.size(); ++i) {
      if (is_copied_early(i)) copy_to_output(i, get_view(program_.outputs[i]));
    }
    for (int position = 0; position < std::ssize(program_.instructions); ++position) {
      const Instruction& instruction = program_.instructions[position];
      instruction.primitive->view != nullptr ? lower_view(instruction)
                                             : lower_computation(instruction, position);
      if (instruction.is(primitives::commit)) record_commit();
    }
    copy_remaining_outputs();
  }

 private:
  bool is_update(std::size_t output) const {
    return output >= program_.outputs.size() - program_.update_count;
  }

  /// The step that discards the undo records reads them, which keeps them live up to the commit.
  void record_commit() {
    has_committed_ = true;
    if (undo_records_.empty()) return;
    builder_.add({{"discard saved rows", "portable"},
                  make_kernel([](Pointers) { UndoLog::discard_records(); }),
                  std::move(undo_records_),
                  {}});
  }

  /// An input that is passed through is copied out first, which frees its memory for a new value.
  bool is_copied_early(std::size_t output) const {
    return program_[program_.outputs[output]].producer < 0 && !is_update(output) &&
           !last_reads_.contains(destinations_[output].buffer);
  }

  /// Records where each input's buffer is last read, directly or through views.
  void find_last_reads() {
    std::vector<int> buffers(program_.values.size(), -1);
    for (const ValueId input : program_.inputs)
      last_reads_[buffers[input] = views_[input].buffer] = -1;
    int position = 0;
    for (const Instruction& instruction : program_.instructions) {
      for (const ValueId input : instruction.inputs) {
        if (buffers[input] >= 0) last_reads_[buffers[input]] = position;
      }
      if (instruction.primitive->view != nullptr)
        buffers[instruction.outputs[0]] = buffers[instruction.inputs[0]];
      ++position;
    }
    for (std::size_t i = 0; i < destinations_.size(); ++i) {
      const int buffer = buffers[program_.outputs[i]];
      if (buffer >= 0 && !is_copied_early(i)) last_reads_[buffer] = position;
    }
  }

  void find_concat_inputs() {
    for (const Instruction& instruction : program_.instructions) {
      if (!instruction.is(primitives::concat)) continue;
      const auto axis = static_cast<int>(instruction.attributes[0]);
      std::int64_t start = 0;
      for (const ValueId input : instruction.inputs)
        concat_inputs_.try_emplace(input, instruction.outputs[0], axis,
                                   std::exchange(start, start + program_[input].shape[axis]));
    }
  }

  /// The destination of a result, if nothing reads that memory and it may be written at any time.
  std::optional<View> find_free_destination(std::size_t output) const {
    const View& target = destinations_[output];
    return is_update(output) || !target.is_dense() || last_reads_.contains(target.buffer)
               ? std::nullopt
               : std::optional(target);
  }

  /// The slice of a concatenation's buffer that holds the value, if it can be computed directly
  /// into it.
  std::optional<View> find_concat_slice(ValueId id, bool writes_strided, int depth = 0) {
    const auto part = concat_inputs_.find(id);
    if (part == concat_inputs_.end() || depth == max_concat_depth) return std::nullopt;
    const auto [concat_id, axis, start] = part->second;
    const Value& value = program_[concat_id];
    const auto get_slice = [&](const View& view) {
      const View target = view.sliced(axis, start, program_[id].shape[axis]);
      const bool fits =
          writes_strided ? target.has_dense_rows() && target.shape.back() >= min_strided_row_length
                         : target.is_dense();
      return fits ? std::optional(target) : std::nullopt;
    };
    if (views_[concat_id].buffer < 0 && get_slice(View::dense(0, value.dtype, value.shape))) {
      const auto output = output_of_.find(concat_id);
      std::optional<View> target =
          output != output_of_.end()
              ? find_free_destination(output->second)
              : find_concat_slice(concat_id, /*writes_strided=*/true, depth + 1);
      if (target && output != output_of_.end()) {
        target = target->reshaped(value.shape);
        is_output_written_[output->second] = true;
      }
      views_[concat_id] = target ? *target : builder_.allocate(value.dtype, value.shape);
    }
    return views_[concat_id].buffer < 0 ? std::nullopt : get_slice(views_[concat_id]);
  }

  const View& get_view(ValueId id) {
    if (views_[id].buffer < 0) views_[id] = builder_.constant(program_[id].constant);
    return views_[id];
  }

  void lower_view(const Instruction& instruction) {
    const View& input = get_view(instruction.inputs[0]);
    const Sizes& shape = program_[instruction.outputs[0]].shape;
    const std::optional<View> view = instruction.primitive->view(instruction, input, shape);
    views_[instruction.outputs[0]] =
        view ? *view : add_dense_copy(instruction.outputs[0], input).reshaped(shape);
  }

  /// A dense copy of `source` for the value `id`, in that value's destination if it is free.
  View add_dense_copy(ValueId id, const View& source) {
    const auto found = reshaped_output_of_.find(id);
    const std::optional<View> target =
        found == reshaped_output_of_.end() ? std::nullopt : find_free_destination(found->second);
    if (!target) return get_dense_copy(builder_, source);
    add_copy(builder_, source, target->reshaped(source.shape));
    builder_.record_overwrite(*target);
    is_output_written_[found->second] = true;
    return *target;
  }

  /// The destination of an instruction's output, if it can be computed directly into it.
  std::optional<View> find_direct_destination(const Instruction& instruction, int position,
                                              std::size_t output, const Views& inputs) const {
    const auto found = output_of_.find(instruction.outputs[output]);
    if (found == output_of_.end()) return std::nullopt;
    const bool has_undo_record =
        is_in_place_scatter(instruction) && inputs[0].buffer == destinations_[found->second].buffer;
    if (is_update(found->second) && !has_committed_ && !has_undo_record) return std::nullopt;
    std::optional<View> target =
        destinations_[found->second].try_reshape(program_[found->first].shape);
    const LoweringRule rule = get_lowering_rule(instruction);
    if (!target || !(rule.writes_strided ? target->has_dense_rows() : target->is_dense()))
      return std::nullopt;
    if (const auto last = last_reads_.find(target->buffer);
        last != last_reads_.end() && last->second > position)
      return std::nullopt;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].buffer != target->buffer) continue;
      if (inputs[i] != *target || rule.may_overwrite == nullptr ||
          !rule.may_overwrite(instruction, output, i))
        return std::nullopt;
    }
    return target;
  }

  /// Whether its printed form identifies it. With several outputs, another plan could recompute one
  /// while a run reads it.
  static bool is_shareable(const Instruction& instruction) {
    return !instruction.contains([](const Instruction& each) {
      return each.op || (each.loop && !each.is(primitives::tile_loop));
    }) && instruction.outputs.size() == 1;
  }

  void set_value_key(const Instruction& instruction, const Views& inputs, const View& output) {
    ValueKey key = make_value_key(instruction.primitive, instruction.function,
                                  instruction.attributes, builder_.threads());
    for (const View& input : inputs) key = make_value_key(key, builder_.get_value_key(input));
    if (const Loop* loop = instruction.loop.get())
      key = make_value_key(key, loop->input_axes, loop->output_axes, to_string(loop->bodies[0]));
    builder_.set_value_key(output, make_value_key(key, output.dtype, output.shape));
  }

  void lower_computation(const Instruction& instruction, int position) {
    Views inputs;
    for (const ValueId input : instruction.inputs) inputs.push_back(get_view(input));
    const bool is_run_invariant =
        builder_.has_initialization_block() && !instruction.outputs.empty() &&
        std::ranges::all_of(inputs,
                            [&](const View& view) { return builder_.is_run_invariant(view); });
    builder_.set_in_initialization(is_run_invariant);
    Views outputs;
    for (std::size_t i = 0; i < instruction.outputs.size(); ++i) {
      const ValueId id = instruction.outputs[i];
      if (views_[id].buffer >= 0) {  // Assigned for one of its concat inputs.
        outputs.push_back(views_[id]);
        continue;
      }
      std::optional<View> direct = is_run_invariant
                                       ? std::nullopt
                                       : find_direct_destination(instruction, position, i, inputs);
      if (direct) is_output_written_[output_of_.at(id)] = true;
      if (!direct && !is_run_invariant)
        direct = find_concat_slice(id, get_lowering_rule(instruction).writes_strided);
      outputs.push_back(views_[id] =
                            direct ? *direct
                                   : builder_.allocate(program_[id].dtype, program_[id].shape));
    }
    const bool is_empty = !outputs.empty() && std::ranges::all_of(outputs, [](const View& view) {
      return view.count() == 0;
    });
    if (!is_empty && is_in_place_scatter(instruction) && outputs[0] == inputs[0])
      undo_records_.push_back(add_undo_record(builder_, {instruction, inputs, outputs}));
    if (!is_empty) get_lowering_rule(instruction).lower(builder_, {instruction, inputs, outputs});
    for (const View& output : outputs) builder_.record_overwrite(output);
    if (is_run_invariant && is_shareable(instruction))
      set_value_key(instruction, inputs, outputs[0]);
    builder_.set_in_initialization(false);
  }

  void copy_to_output(std::size_t output, const View& source) {
    add_copy(builder_, source, destinations_[output]);
    is_output_written_[output] = true;
  }

  /// A parallel copy: a source that another copy overwrites is first saved in a temporary.
  void copy_remaining_outputs() {
    HashSet<int> overwritten;
    std::vector<std::pair<std::size_t, View>> copies;
    for (std::size_t i = 0; i < destinations_.size(); ++i) {
      if (is_output_written_[i] || get_view(program_.outputs[i]) == destinations_[i]) continue;
      overwritten.insert(destinations_[i].buffer);
      copies.emplace_back(i, get_view(program_.outputs[i]));
    }
    for (auto& [output, source] : copies) {
      if (!overwritten.contains(source.buffer)) continue;
      const View temporary = builder_.allocate(source.dtype, source.shape);
      add_copy(builder_, std::exchange(source, temporary), temporary);
    }
    for (const auto& [output, source] : copies) copy_to_output(output, source);
  }

  BlockBuilder& builder_;
  const Program& program_;
  std::span<const View> destinations_;
  std::vector<View> views_;
  std::vector<bool> is_output_written_;
  /// The output that a value is, before and after its last reshapes.
  HashMap<ValueId, std::size_t> output_of_;
  HashMap<ValueId, std::size_t> reshaped_output_of_;
  /// For an input of a concatenation: its result, the axis, and where along that the input starts.
  HashMap<ValueId, std::tuple<ValueId, int, std::int64_t>> concat_inputs_;
  HashMap<int, int> last_reads_;
  bool has_committed_ = false;
  Views undo_records_;
};

}  // namespace

void lower(BlockBuilder& builder, const Program& program, std::span<const View> inputs,
           std::span<const View> destinations) {
  Lowering(builder, program, inputs, destinations).run();
}

}  // namespace gradgraph::engine

#include "executor/ir/scan_split.h"

namespace gradgraph::engine {
namespace {

/// Propagates a split of the first carry through a body, forwards and backwards.
class SplitPropagator {
 public:
  explicit SplitPropagator(const Loop& loop)
      : loop_(loop),
        body_(loop.bodies[0]),
        axes_(body_.values.size(), unassigned),
        is_split_(body_.instructions.size()) {}

  /// The axis of each body value, if the split is consistent.
  std::optional<std::vector<int>> find(int axis) && {
    constexpr int max_sweeps = 8;
    axes_[body_.inputs[0]] = axis;
    extent_ = body_[body_.inputs[0]].shape[axis];
    for (int sweep = 0; std::exchange(has_changed_, false); ++sweep) {
      if (sweep == max_sweeps) return std::nullopt;
      for (std::size_t i = 0; i < 2 * is_split_.size(); ++i) {
        if (!visit_instruction(i < is_split_.size() ? i : 2 * is_split_.size() - 1 - i))
          return std::nullopt;
      }
      for (std::size_t i = 0; i < loop_.carries; ++i) {
        if (!propagate_axis(body_.inputs[i], body_.outputs[i]) ||
            !propagate_axis(body_.outputs[i], body_.inputs[i]))
          return std::nullopt;
      }
    }
    if (std::ranges::any_of(body_.outputs, [&](ValueId id) { return axes_[id] < 0; }))
      return std::nullopt;
    std::ranges::replace(axes_, unassigned, unsplit_axis);
    return std::move(axes_);
  }

 private:
  static constexpr int unassigned = -2;

  bool accepts_axis(ValueId id, int axis) const {
    if (axes_[id] != unassigned) return axes_[id] == axis;
    return axis == unsplit_axis ||
           (!body_[id].constant.defined() && body_[id].shape[axis] % extent_ == 0);
  }

  void set_axis(ValueId id, int axis) { has_changed_ |= std::exchange(axes_[id], axis) != axis; }

  bool propagate_axis(ValueId from, ValueId to) {
    if (axes_[from] == unassigned) return true;
    if (!accepts_axis(to, axes_[from])) return false;
    set_axis(to, axes_[from]);
    return true;
  }

  bool visit_instruction(std::size_t index) {
    const Instruction& instruction = body_.instructions[index];
    const auto is_split = [&](ValueId id) { return axes_[id] >= 0; };
    if (is_split_[index] || (std::ranges::none_of(instruction.inputs, is_split) &&
                             std::ranges::none_of(instruction.outputs, is_split)))
      return true;
    if (instruction.primitive->splits == nullptr || instruction.loop) return false;
    for (const Split& split : instruction.primitive->splits(body_, instruction)) {
      const auto is_compatible = [&](ValueId id, int axis) { return accepts_axis(id, axis); };
      if (std::ranges::count(split.outputs, unsplit_axis) > 0 ||
          !std::ranges::equal(instruction.inputs, split.inputs, is_compatible) ||
          !std::ranges::equal(instruction.outputs, split.outputs, is_compatible))
        continue;
      for (std::size_t i = 0; i < split.inputs.size(); ++i)
        set_axis(instruction.inputs[i], split.inputs[i]);
      for (std::size_t i = 0; i < split.outputs.size(); ++i)
        set_axis(instruction.outputs[i], split.outputs[i]);
      // One value may be two operands that the split treats differently.
      return is_split_[index] = std::ranges::equal(instruction.inputs, split.inputs, is_compatible);
    }
    return false;
  }

  const Loop& loop_;
  const Program& body_;
  std::vector<int> axes_;
  std::vector<bool> is_split_;
  std::int64_t extent_ = 0;
  bool has_changed_ = true;
};

}  // namespace

Splits get_scan_splits(const Program& program, const Instruction& scan) {
  const Loop& loop = *scan.loop;
  const Program& body = loop.bodies[0];
  Splits splits;
  for (int axis = 0; loop.carries > 0 && loop.count > 0 && axis < program[scan.inputs[0]].rank();
       ++axis) {
    const std::optional<std::vector<int>> axes =
        program[scan.inputs[0]].shape[axis] > 1 ? SplitPropagator(loop).find(axis) : std::nullopt;
    if (!axes) continue;
    const auto get_outer_axis = [&](ValueId id, int stack_axis) {
      return (*axes)[id] + ((*axes)[id] != unsplit_axis && stack_axis != unsplit_axis ? 1 : 0);
    };
    Split& split = splits.emplace_back();
    std::ranges::transform(body.inputs, loop.input_axes, std::back_inserter(split.inputs),
                           get_outer_axis);
    std::ranges::transform(body.outputs, loop.output_axes, std::back_inserter(split.outputs),
                           get_outer_axis);
  }
  return splits;
}

Loop partition_scan(const Instruction& scan, const Split& split, Partition partition) {
  Loop loop = *scan.loop;
  const std::vector<int> axes =
      SplitPropagator(loop).find(split.inputs[0]).value_or(std::vector<int>());
  for (std::size_t id = 0; id < axes.size(); ++id) {
    Sizes& shape = loop.bodies[0].values[id].shape;
    shape = get_partition_shape(shape, axes[id], partition);
  }
  return loop;
}

}  // namespace gradgraph::engine

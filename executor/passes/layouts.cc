// Every instruction writes row-major, so a layout is just a transposed view. This pass moves
// transposes from the inputs of element-wise work to its outputs:
//
//   f(transpose(a), b) -> transpose(f(a, inverse transpose(b)))
//
// Images thereby stay channels-last from one convolution to the next.

#include "executor/ir/builder.h"
#include "executor/passes/passes.h"

namespace gradgraph::engine {
namespace {

/// A short last axis underfills vectors and adds overhead per row, so a long axis is moved last
/// instead. That is free if every input is broadcast, and otherwise costs a copy.
constexpr std::int64_t max_short_axis = 15;
constexpr std::int64_t max_short_broadcast_axis = 63;
constexpr std::int64_t min_long_axis = 128;

class LayoutChooser {
 public:
  LayoutChooser(Builder& builder, bool& has_committed)
      : builder_(builder), program_(builder.program()), has_committed_(has_committed) {}

  std::optional<ValueIds> operator()(const Instruction& instruction) {
    if (instruction.is(primitives::transpose))
      return ValueIds{builder_.transpose(instruction.inputs[0], instruction.attributes)};
    if (instruction.is(primitives::reshape))
      return ValueIds{
          builder_.reshape(instruction.inputs[0], program_[instruction.outputs[0]].shape)};
    // The layout of parameters is fixed, so their updates keep it.
    if (has_committed_ |= instruction.is(primitives::commit); has_committed_) return std::nullopt;
    const bool is_concat = instruction.is(primitives::concat);
    if (!instruction.is(primitives::map) && !instruction.is(primitives::reduce) && !is_concat)
      return std::nullopt;
    const Value& output = program_[instruction.outputs[0]];
    if (output.rank() < 2) return std::nullopt;
    const Sizes order = is_concat ? infer_view(instruction.inputs[0]).get_memory_order()
                                  : choose_axis_order(instruction);
    if (std::ranges::is_sorted(order)) return std::nullopt;

    Instruction transposed = instruction;
    for (ValueId& input : transposed.inputs) {
      if (program_[input].rank() > 0) input = builder_.transpose(input, order);
    }
    if (is_concat) transposed.attributes[0] = invert_order(order)[transposed.attributes[0]];
    return ValueIds{builder_.transpose(
        builder_.add(std::move(transposed), output.dtype, permute(output.shape, order)),
        invert_order(order))};
  }

 private:
  /// Longer chains of views are taken to be row-major, which keeps the pass linear.
  static constexpr int max_view_chain_length = 8;

  /// The strides that the value will have. The view's buffer is the id of the underlying value.
  View infer_view(ValueId id, int depth = 0) const {
    const Value& value = program_[id];
    View dense = View::dense(id, value.dtype, value.shape);
    if (value.producer < 0 || depth == max_view_chain_length) return dense;
    const Instruction& producer = program_.instructions[value.producer];
    if (producer.primitive->view == nullptr) return dense;
    return producer.primitive
        ->view(producer, infer_view(producer.inputs[0], depth + 1), value.shape)
        .value_or(dense);
  }

  Sizes choose_axis_order(const Instruction& instruction) const {
    const Sizes shape = builder_.get_broadcast_shape(instruction.inputs);
    const Sizes& result = program_[instruction.outputs[0]].shape;
    std::optional<Sizes> order;
    Views inputs;
    bool has_full_input = false;
    for (const ValueId input : instruction.inputs) {
      const View& view = inputs.emplace_back(infer_view(input).broadcast(shape));
      if (program_[input].count() != product(shape)) continue;
      has_full_input = true;
      if (const Sizes input_order = view.get_memory_order();
          !order && !std::ranges::is_sorted(input_order))
        order = input_order;
    }
    Sizes chosen = order.value_or(get_identity_order(static_cast<int>(shape.size())));

    // Rows matter only where something is reduced or broadcast along the last axis.
    const auto last = std::ranges::find_if(chosen.rbegin(), chosen.rend(),
                                           [&](std::int64_t axis) { return shape[axis] > 1; });
    if (last == chosen.rend()) return chosen;
    // A row extends over the axes that are contiguous with the last one in every operand.
    std::int64_t row_length = shape[*last];
    for (auto outer = last + 1; outer != chosen.rend(); row_length *= shape[*outer++]) {
      const auto is_contiguous = [&](const View& view) {
        return view.strides[*outer] == view.strides[*last] * row_length;
      };
      if (shape[*outer] > 1 && ((result[*outer] == 1) != (result[*last] == 1) ||
                                !std::ranges::all_of(inputs, is_contiguous)))
        break;
    }
    if (row_length > (has_full_input ? max_short_axis : max_short_broadcast_axis)) return chosen;
    const bool has_row_overhead =
        result[*last] == 1 || std::ranges::any_of(inputs, [&](const View& view) {
          return view.strides[*last] == 0 &&
                 std::ranges::any_of(view.strides, [](std::int64_t stride) { return stride != 0; });
        });
    auto* const longest =
        std::ranges::max_element(chosen, {}, [&](std::int64_t axis) { return shape[axis]; });
    if (has_row_overhead &&
        shape[*longest] >= std::max(min_long_axis, has_full_input ? 0 : 32 * shape[*last]))
      std::rotate(longest, longest + 1, chosen.end());
    return chosen;
  }

  using Views = absl::InlinedVector<View, 3>;

  Builder& builder_;
  const Program& program_;
  bool& has_committed_;
};

}  // namespace

void choose_layouts(Program& program) {
  bool has_committed = false;
  rewrite(program, [&](Builder& builder, const Instruction& instruction) {
    return LayoutChooser(builder, has_committed)(instruction);
  });
}

}  // namespace gradgraph::engine

#include "executor/backends/cuda/passes/ir_passes.h"

namespace gradgraph::engine::cuda {
namespace {

using Op = ElementwiseOp;

/// The operands are [batch, time, heads, depth].
bool suits_fused_attention(const Program& program, const Instruction& instruction) {
  constexpr std::int64_t max_depth = 128;
  const Value& query = program[instruction.inputs[0]];
  const Sizes& key = program[instruction.inputs[1]].shape;
  const bool is_causal = instruction.attributes[0] != 0;
  return instruction.inputs.size() == get_mask_index(instruction) && query.dtype == DType::f32 &&
         program[instruction.inputs[2]].shape == key && query.shape[2] == key[2] &&
         std::min(query.shape[1], key[1]) > 1 && (query.shape[1] == key[1] || !is_causal) &&
         key[3] % 8 == 0 && key[3] <= max_depth;
}

/// Works on [batch, key heads, query heads per key head, rows, columns].
class AttentionExpander {
 public:
  AttentionExpander(Builder& builder, const Instruction& instruction)
      : builder_(builder),
        instruction_(instruction),
        dtype_(builder[instruction.inputs[0]].dtype),
        key_heads_(builder[instruction.inputs[1]].shape[2]) {}

  ValueIds expand() {
    const ValueId query = get_input(0);
    const ValueId key = get_input(1);
    const ValueId value = get_input(2);
    const ValueId scale = builder_.scalar(get_scale(instruction_), dtype_);
    const ValueId weights =
        compute_weights(builder_.map(Op::multiply, {multiply(query, transpose(key)), scale}));
    // No NaN passes between a query and a key that is hidden from it.
    const bool hides_keys = instruction_.attributes[0] != 0 ||
                            instruction_.inputs.size() > get_mask_index(instruction_);
    const Op masked_multiply = hides_keys ? Op::multiply_or_zero : Op::none;
    if (instruction_.is(primitives::attention))
      return {make_output(0, multiply(weights, value, masked_multiply))};

    const ValueId upstream = get_input(3);
    const ValueId weight_gradient = multiply(upstream, transpose(value));
    const ValueId mean =
        reduce_rows(Op::add, builder_.map(Op::multiply_or_zero, {weights, weight_gradient}));
    const ValueId score_gradient = builder_.map(
        Op::multiply, {builder_.map(Op::multiply_or_zero,
                                    {weights, builder_.map(Op::subtract, {weight_gradient, mean})}),
                       scale});
    return {make_output(0, multiply(score_gradient, key, masked_multiply)),
            make_output(1, builder_.reduce(
                               Op::add, multiply(transpose(score_gradient), query, masked_multiply),
                               builder_[key].shape)),
            make_output(
                2, builder_.reduce(Op::add, multiply(transpose(weights), upstream, masked_multiply),
                                   builder_[value].shape))};
  }

 private:
  ValueId get_input(std::size_t index) {
    const ValueId input = builder_.transpose(instruction_.inputs[index], {0, 2, 1, 3});
    const Sizes& shape = builder_[input].shape;
    const std::int64_t groups = std::min(key_heads_, shape[1]);
    return builder_.reshape(input, {shape[0], groups, shape[1] / groups, shape[2], shape[3]});
  }

  ValueId make_output(std::size_t index, ValueId result) {
    const Sizes order{0, 2, 1, 3};
    return builder_.transpose(
        builder_.reshape(result, permute(builder_[instruction_.outputs[index]].shape, order)),
        order);
  }

  ValueId transpose(ValueId x) { return builder_.transpose(x, {0, 1, 2, 4, 3}); }

  ValueId multiply(ValueId a, ValueId b, Op function = Op::none) {
    Sizes shape = builder_[a].shape;
    shape.back() = builder_[b].shape.back();
    return builder_.add({.primitive = &primitives::matmul, .inputs = {a, b}, .function = function},
                        dtype_, shape);
  }

  ValueId reduce_rows(Op function, ValueId x) {
    Sizes shape = builder_[x].shape;
    shape.back() = 1;
    return builder_.reduce(function, x, shape);
  }

  /// Which keys the causal flag and the key lengths let each query attend to.
  ValueId make_visibility(const Sizes& shape) {
    const DType dtype = has_key_lengths(instruction_) ? DType::i64 : DType::u32;
    const ValueId keys = builder_.add({&primitives::iota, {}}, dtype, {shape[4]});
    ValueId last_keys = builder_.add({&primitives::iota, {}}, dtype, {shape[3], 1});
    if (has_key_lengths(instruction_)) {
      const ValueId lengths = get_input(instruction_.inputs.size() - 1);
      if (instruction_.attributes[0] == 0)
        return builder_.map(Op::less, {keys, lengths}, DType::boolean);
      const ValueId query_count = builder_.scalar(static_cast<double>(shape[3]), dtype);
      last_keys =
          builder_.map(Op::add, {last_keys, builder_.map(Op::subtract, {lengths, query_count})});
    }
    return builder_.map(Op::less_equal, {keys, last_keys}, DType::boolean);
  }

  /// A hidden key has the weight 0 whatever its score, and so has every key of a query that sees
  /// none.
  ValueId compute_weights(ValueId scores) {
    const ValueId hidden = builder_.scalar(-HUGE_VAL, dtype_);
    const auto is_hidden = [&](ValueId x) {
      return builder_.map(Op::equal, {x, hidden}, DType::boolean);
    };
    if (has_mask(instruction_)) {
      const ValueId mask = get_input(get_mask_index(instruction_));
      scores =
          builder_.map(Op::where, {is_hidden(mask), hidden, builder_.map(Op::add, {scores, mask})});
    }
    if (instruction_.attributes[0] != 0 || has_key_lengths(instruction_))
      scores = builder_.map(Op::where, {make_visibility(builder_[scores].shape), scores, hidden});
    const ValueId shifted = builder_.map(Op::subtract, {scores, reduce_rows(Op::maximum, scores)});
    const ValueId powers = builder_.map(Op::where, {is_hidden(scores), builder_.scalar(0, dtype_),
                                                    builder_.map(Op::exp, {shifted})});
    return builder_.map(Op::multiply_or_zero,
                        {powers, builder_.map(Op::divide, {builder_.scalar(1, dtype_),
                                                           reduce_rows(Op::add, powers)})});
  }

  Builder& builder_;
  const Instruction& instruction_;
  DType dtype_;
  std::int64_t key_heads_;
};

}  // namespace

void expand_attention(Program& program, bool keeps_fusable) {
  rewrite_bodies(program, [&](Program& body) { expand_attention(body, keeps_fusable); });
  rewrite(
      program, [&](Builder& builder, const Instruction& instruction) -> std::optional<ValueIds> {
        const bool is_attention =
            instruction.is(primitives::attention) || instruction.is(primitives::attention_gradient);
        if (!is_attention || (keeps_fusable && suits_fused_attention(program, instruction)))
          return std::nullopt;
        return AttentionExpander(builder, instruction).expand();
      });
}

}  // namespace gradgraph::engine::cuda

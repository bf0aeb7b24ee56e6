// Algebraic simplification. The comment on each rule gives its pattern and its replacement.

#include <bit>
#include <cmath>

#include "base/hash_map.h"
#include "executor/ir/builder.h"
#include "executor/passes/passes.h"

namespace gradgraph::engine {
namespace {

using Rewritten = std::optional<ValueId>;

class Simplifier {
 public:
  Simplifier(Builder& builder, const HashSet<ValueId>& materialized)
      : builder_(builder), program_(builder.program()), materialized_(materialized) {}

  std::optional<ValueIds> operator()(const Instruction& instruction) {
    if (instruction.is(primitives::require_finite)) {
      require_finite(instruction, instruction.inputs[0]);
      return ValueIds();
    }
    if (instruction.outputs.size() != 1) return std::nullopt;
    const Value& output = program_[instruction.outputs[0]];
    const ValueId first = instruction.inputs.empty() ? 0 : instruction.inputs[0];
    Rewritten result;
    if (instruction.is(primitives::map))
      result = map(instruction.function, instruction.inputs, output.dtype);
    if (instruction.is(primitives::reduce))
      result = reduce(instruction.function, first, output.shape);
    if (instruction.is(primitives::matmul))
      result = matmul(first, instruction.inputs[1], output.shape);
    if (instruction.is(primitives::pad_with_zeros)) result = merge_pads(instruction);
    if (instruction.is(primitives::reshape)) result = builder_.reshape(first, output.shape);
    if (instruction.is(primitives::broadcast)) result = builder_.broadcast(first, output.shape);
    if (instruction.is(primitives::transpose))
      result = builder_.transpose(first, instruction.attributes);
    return result ? std::optional(ValueIds{*result}) : std::nullopt;
  }

 private:
  /// Chains of scatters longer than this are added densely, which keeps the rewriting linear.
  static constexpr int max_scatter_chain_length = 16;

  Rewritten match_map_input(ValueId id, ElementwiseOp function) const {
    const Instruction* producer = program_.find_producer(id, primitives::map);
    return producer != nullptr && producer->function == function ? Rewritten(producer->inputs[0])
                                                                 : std::nullopt;
  }

  ValueId map(ElementwiseOp function, const ValueIds& inputs) {
    return map(function, inputs, program_[inputs.back()].dtype);
  }

  /// f(broadcast(a), b) -> broadcast(f(a, b))
  ValueId map(ElementwiseOp function, ValueIds inputs, DType dtype) {
    const Sizes shape = builder_.get_broadcast_shape(inputs);
    for (ValueId& input : inputs) {
      if (const Instruction* broadcast = program_.find_producer(input, primitives::broadcast))
        input = broadcast->inputs[0];
    }
    Rewritten result =
        inputs.size() == 1 ? simplify_unary(function, inputs[0], dtype) : std::nullopt;
    if (inputs.size() == 2 && is_floating(dtype))
      result = simplify_binary(function, inputs[0], inputs[1]);
    return builder_.broadcast(result ? *result : builder_.map(function, inputs, dtype), shape);
  }

  /// -(-x) -> x;  narrow(widen(x)) -> x
  Rewritten simplify_unary(ElementwiseOp function, ValueId x, DType dtype) {
    const Rewritten inner = match_map_input(x, function);
    if (function == ElementwiseOp::cast)
      return inner && is_narrow_float(dtype) && program_[*inner].dtype == dtype &&
                     is_floating(program_[x].dtype) && !is_narrow_float(program_[x].dtype)
                 ? inner
                 : std::nullopt;
    return function == ElementwiseOp::negative ? inner : std::nullopt;
  }

  Rewritten simplify_binary(ElementwiseOp function, ValueId a, ValueId b) {
    if (const Rewritten result = simplify_constant_operand(function, a, b)) return result;
    if (const Rewritten result = simplify_negated_operand(function, a, b)) return result;
    return simplify_sparse_operand(function, a, b);
  }

  /// x + 0, x - 0, x * 1, x / 1 -> x;  multiply_or_zero -> multiply, with a finite constant
  Rewritten simplify_constant_operand(ElementwiseOp function, ValueId a, ValueId b) {
    const std::optional<double> left = builder_.get_uniform_value(a);
    const std::optional<double> right = builder_.get_uniform_value(b);
    if (function == ElementwiseOp::multiply_or_zero) {
      if (left == 0) return a;
      if (left || (right && std::isfinite(*right))) return map(ElementwiseOp::multiply, {a, b});
    }
    if ((function == ElementwiseOp::add && left == 0) ||
        (function == ElementwiseOp::multiply && left == 1))
      return b;
    if ((function == ElementwiseOp::add || function == ElementwiseOp::subtract) && right == 0)
      return a;
    if ((function == ElementwiseOp::multiply || function == ElementwiseOp::divide ||
         function == ElementwiseOp::pow) &&
        right == 1)
      return a;
    return function == ElementwiseOp::pow && right ? expand_small_power(a, *right) : std::nullopt;
  }

  /// x^2 -> x * x, and the like
  Rewritten expand_small_power(ValueId x, double exponent) {
    if (exponent == 2) return map(ElementwiseOp::multiply, {x, x});
    if (exponent == 3)
      return map(ElementwiseOp::multiply, {map(ElementwiseOp::multiply, {x, x}), x});
    if (exponent == -1)
      return map(ElementwiseOp::divide, {builder_.scalar(1, program_[x].dtype), x});
    return std::nullopt;
  }

  /// a + -b -> a - b;  a - -b -> a + b;  -a - b -> -(a + b) and -a * b -> -(a * b), so that a later
  /// sum absorbs the sign
  Rewritten simplify_negated_operand(ElementwiseOp function, ValueId a, ValueId b) {
    const Rewritten left = match_map_input(a, ElementwiseOp::negative);
    const Rewritten right = match_map_input(b, ElementwiseOp::negative);
    if (function == ElementwiseOp::add && right) return map(ElementwiseOp::subtract, {a, *right});
    if (function == ElementwiseOp::add && left) return map(ElementwiseOp::subtract, {b, *left});
    if (function == ElementwiseOp::subtract && right) return map(ElementwiseOp::add, {a, *right});
    const std::int64_t count = product(builder_.get_broadcast_shape({a, b}));
    if (function == ElementwiseOp::subtract && left && program_[a].count() == count)
      return map(ElementwiseOp::negative, {map(ElementwiseOp::add, {*left, b})});
    if (function != ElementwiseOp::multiply && function != ElementwiseOp::multiply_or_zero)
      return std::nullopt;
    if (left && program_[a].count() == count)
      return map(ElementwiseOp::negative, {map(function, {*left, b})});
    if (right && program_[b].count() == count)
      return map(ElementwiseOp::negative, {map(function, {a, *right})});
    return std::nullopt;
  }

  /// Whether it is zeros with updates scattered into them, as the gradient of a gather is.
  bool is_sparse(ValueId id) const {
    if (materialized_.contains(id)) return false;
    for (int length = 0; length <= max_scatter_chain_length; ++length) {
      const Instruction* scatter = program_.find_producer(id, primitives::scatter_add);
      if (scatter == nullptr) return length > 0 && builder_.get_uniform_value(id) == 0;
      id = scatter->inputs[0];
    }
    return false;
  }

  /// The sparse value's scatters, scaled by `factor`, on top of `base`.
  ValueId rescatter(ValueId sparse, ValueId base, double factor) {
    const Instruction* found = program_.find_producer(sparse, primitives::scatter_add);
    if (found == nullptr) return base;
    Instruction scatter = *found;
    scatter.inputs[0] = rescatter(scatter.inputs[0], base, factor);
    scatter.attributes[1] = std::bit_cast<std::int64_t>(factor * get_scale(scatter));
    return builder_.add(std::move(scatter), program_[sparse].dtype, program_[sparse].shape);
  }

  /// c * scatter(0, i, u) -> scatter(0, i, c * u);  w + scatter(0, i, u) -> scatter(w, i, u)
  Rewritten simplify_sparse_operand(ElementwiseOp function, ValueId a, ValueId b) {
    if ((function == ElementwiseOp::add || function == ElementwiseOp::multiply) && !is_sparse(b))
      std::swap(a, b);
    if (!is_sparse(b)) return std::nullopt;
    const Value& sparse = program_[b];
    if (const std::optional<double> factor = builder_.get_uniform_value(a);
        function == ElementwiseOp::multiply && factor && std::isfinite(*factor)) {
      return rescatter(b, builder_.zeros(sparse.dtype, sparse.shape), *factor);
    }
    if (program_[a].shape != sparse.shape) return std::nullopt;
    if (function == ElementwiseOp::add) return rescatter(b, a, 1);
    if (function == ElementwiseOp::subtract) return rescatter(b, a, -1);
    return std::nullopt;
  }

  /// finite(scatter(w, i, u)) -> finite(w) and finite(u);  finite(view(x)) -> finite(x)
  void require_finite(Instruction check, ValueId x) {
    while (program_[x].producer >= 0 && program_[x].count() > 0) {
      const Instruction& producer = program_.instructions[program_[x].producer];
      if (producer.is(primitives::scatter_add) && std::abs(get_scale(producer)) <= 1) {
        require_finite(check, producer.inputs[2]);
      } else if (producer.primitive->view == nullptr || producer.is(primitives::slice)) {
        break;
      }
      x = producer.inputs[0];
    }
    if (const std::optional<double> number = builder_.get_uniform_value(x);
        number && std::isfinite(*number) && (check.attributes.empty() || *number == 0))
      return;
    check.inputs = {x};
    builder_.add_existing(std::move(check));
  }

  /// pad(pad(x)) -> pad(x), as the gradient of slices along several axes has
  Rewritten merge_pads(const Instruction& outer) {
    const Instruction* inner = program_.find_producer(outer.inputs[0], primitives::pad_with_zeros);
    if (inner == nullptr) return std::nullopt;
    const Value& output = program_[outer.outputs[0]];
    Instruction merged{&primitives::pad_with_zeros, inner->inputs, {}, inner->attributes};
    for (std::size_t axis = 0; axis < output.shape.size(); ++axis) {
      if (outer.attributes[2 * axis + 1] != 1) return std::nullopt;
      merged.attributes[2 * axis] += outer.attributes[2 * axis];
    }
    return builder_.add(std::move(merged), output.dtype, output.shape);
  }

  /// sum(-x) -> -sum(x)
  ValueId reduce(ElementwiseOp function, ValueId x, const Sizes& shape) {
    const Rewritten inner =
        function == ElementwiseOp::add ? match_map_input(x, ElementwiseOp::negative) : std::nullopt;
    return inner ? map(ElementwiseOp::negative, {builder_.reduce(function, *inner, shape)})
                 : builder_.reduce(function, x, shape);
  }

  Rewritten matmul(ValueId a, ValueId b, const Sizes& shape) {
    if (const Rewritten result = simplify_vector_matmul(a, b, shape)) return result;
    const Instruction* transpose = program_.find_producer(a, primitives::transpose);
    if (transpose == nullptr || shape.size() != 2) return std::nullopt;
    if (const Rewritten result = contract_leading_axes(transpose->inputs[0], b, shape))
      return result;
    // a' * narrow -> (narrow' * a)', whose rows fill vectors
    if (shape[1] > 4 || shape[0] <= 2 * shape[1]) return std::nullopt;
    const ValueIds swapped{builder_.transpose(b, {1, 0}), transpose->inputs[0]};
    return builder_.transpose(
        builder_.add({&primitives::matmul, swapped}, program_[a].dtype, {shape[1], shape[0]}),
        {1, 0});
  }

  /// flatten(a)' * flatten(b) -> contract_leading_axes(a, b), which can be split along any of the
  /// flattened axes
  Rewritten contract_leading_axes(ValueId a, ValueId b, const Sizes& shape) {
    for (const ValueId matrix : {b, a}) {
      const Instruction* reshape = program_.find_producer(matrix, primitives::reshape);
      if (reshape == nullptr) continue;
      Sizes sizes = program_[reshape->inputs[0]].shape;
      if (sizes.size() < 3 || sizes.back() != program_[matrix].shape[1]) continue;
      const auto unflatten = [&](ValueId x) {
        sizes.back() = program_[x].shape[1];
        return builder_.reshape(x, sizes);
      };
      return builder_.add({&primitives::contract_leading_axes, {unflatten(a), unflatten(b)}},
                          program_[a].dtype, shape);
    }
    return std::nullopt;
  }

  /// column * row -> a broadcast product;  matrix * column -> a sum of products
  Rewritten simplify_vector_matmul(ValueId a, ValueId b, const Sizes& shape) {
    if (program_[a].shape.back() == 1) return map(ElementwiseOp::multiply, {a, b});
    if (shape.back() != 1) return std::nullopt;
    Sizes row = program_[b].shape;
    std::swap(row[row.size() - 1], row[row.size() - 2]);
    return reduce(ElementwiseOp::add, map(ElementwiseOp::multiply, {a, builder_.reshape(b, row)}),
                  shape);
  }

  Builder& builder_;
  const Program& program_;
  const HashSet<ValueId>& materialized_;
};

/// The scatters that are multiplied by a full tensor, as Adam squares a gradient. They are stored
/// anyway, so scattering them again for their other uses would only add passes over the table.
HashSet<ValueId> find_materialized_scatters(const Program& program) {
  HashSet<ValueId> scatters;
  for (const Instruction& instruction : program.instructions) {
    if (!instruction.is(primitives::map) || instruction.function != ElementwiseOp::multiply)
      continue;
    for (const std::size_t side : {0, 1}) {
      const ValueId other = instruction.inputs[1 - side];
      if (program.find_producer(instruction.inputs[side], primitives::scatter_add) != nullptr &&
          program[other].count() > 1 &&
          program.find_producer(other, primitives::broadcast) == nullptr)
        scatters.insert(instruction.inputs[side]);
    }
  }
  return scatters;
}

}  // namespace

void simplify(Program& program) {
  const HashSet<ValueId> materialized = find_materialized_scatters(program);
  rewrite(program, [&](Builder& builder, const Instruction& instruction) {
    return Simplifier(builder, materialized)(instruction);
  });
}

}  // namespace gradgraph::engine

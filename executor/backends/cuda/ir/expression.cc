#include "executor/backends/cuda/ir/expression.h"

#include <cstring>

#include "base/hash_map.h"

namespace gradgraph::engine::cuda {
namespace {

int get_op_cost(ElementwiseOp op) {
  using enum ElementwiseOp;
  switch (op) {
    case divide:
    case sqrt:
    case exp: return 6;
    case erf:
    case erfcx:
    case expm1:
    case gelu:
    case gelu_derivative:
    case log:
    case log1p:
    case sigmoid:
    case tanh: return 16;
    case atan2:
    case cos:
    case fmod:
    case lgamma:
    case polygamma:
    case pow:
    case sin:
    case uniform: return 40;
    default: return 1;
  }
}

bool has_view(const Expression& node) {
  return node.kind == ExpressionKind::index || node.kind == ExpressionKind::in_range ||
         node.kind == ExpressionKind::load;
}

Expr transform_node(const Expr& node, absl::FunctionRef<Expr(const Expr&)> replace,
                    HashMap<const Expression*, Expr>& results) {
  if (!node) return node;
  if (const auto found = results.find(node.get()); found != results.end()) return found->second;
  std::vector<Expr> operands;
  for (const Expr& operand : node->operands)
    operands.push_back(transform_node(operand, replace, results));
  if (operands == node->operands) return results[node.get()] = replace(node);
  Expression copy = *node;
  copy.operands = std::move(operands);
  return results[node.get()] = replace(make_expression(std::move(copy)));
}

}  // namespace

Expr make_expression(Expression expression) {
  constexpr int max_cost = 1 << 20;
  expression.cost = expression.kind == ExpressionKind::constant ? 0 : get_op_cost(expression.op);
  for (const Expr& operand : expression.operands)
    expression.cost = std::min(expression.cost + (operand ? operand->cost : 0), max_cost);
  return std::make_shared<const Expression>(std::move(expression));
}

Expr make_constant(const Tensor& scalar) {
  Expression constant{ExpressionKind::constant, scalar.dtype()};
  std::memcpy(&constant.number, scalar.data(), size_of(scalar.dtype()));
  return make_expression(std::move(constant));
}

Expr make_constant(double value, DType dtype) {
  return make_constant(Tensor::full({}, value, dtype));
}

Expr make_load(const View& view) {
  return make_expression({.kind = ExpressionKind::load, .dtype = view.dtype, .view = view});
}

Expr make_index(const View& view, DType dtype) {
  return make_expression({.kind = ExpressionKind::index, .dtype = dtype, .view = view});
}

Expr make_in_range(const View& view, std::int64_t bound) {
  return make_expression(
      {.kind = ExpressionKind::in_range, .dtype = DType::boolean, .number = bound, .view = view});
}

Expr apply(ElementwiseOp op, std::vector<Expr> operands) {
  using enum ElementwiseOp;
  const bool is_comparison = op == equal || op == not_equal || op == less || op == less_equal;
  const DType dtype = is_comparison ? DType::boolean : operands.back()->dtype;
  return make_expression({ExpressionKind::apply, dtype, op, std::move(operands)});
}

Expr make_cast(const Expr& operand, DType dtype) {
  if (operand->dtype == dtype) return operand;
  return make_expression({ExpressionKind::apply, dtype, ElementwiseOp::cast, std::vector{operand}});
}

Expr make_conjunction(const Expr& a, const Expr& b) {
  return a && b ? apply(ElementwiseOp::bitwise_and, {a, b}) : a ? a : b;
}

View make_axis_view(const Sizes& shape, int axis) {
  View view{.dtype = DType::u8, .shape = shape, .strides = Sizes(shape.size())};
  view.strides[axis] = shape[axis] == 1 ? 0 : 1;
  return view;
}

void visit_nodes(const Expr& root, absl::FunctionRef<bool(const Expr&)> visit) {
  HashSet<const Expression*> visited;
  for (std::vector<const Expr*> pending{&root}; !pending.empty();) {
    const Expr& node = *pending.back();
    pending.pop_back();
    if (!node || !visited.insert(node.get()).second || !visit(node)) continue;
    for (const Expr& operand : node->operands) pending.push_back(&operand);
  }
}

Expr transform_nodes(const Expr& root, absl::FunctionRef<Expr(const Expr&)> replace) {
  HashMap<const Expression*, Expr> results;
  return transform_node(root, replace, results);
}

Expr transform_views(const Expr& root, ViewTransform transform) {
  bool has_failed = false;
  const auto update = [&](View& view) {
    std::optional<View> result = transform(view);
    has_failed |= !result;
    if (result) view = *std::move(result);
  };
  Expr result = transform_nodes(root, [&](const Expr& node) {
    if (!has_view(*node)) return node;
    Expression copy = *node;
    update(copy.view);
    if (copy.footprint) update(*copy.footprint);
    return make_expression(std::move(copy));
  });
  return has_failed ? nullptr : result;
}

Expr broadcast(const Formula& formula, const Sizes& shape) {
  if (formula.shape == shape) return formula.expr;
  return transform_views(formula.expr, [&](const View& view) { return view.broadcast(shape); });
}

Formula transpose(const Formula& formula, const Sizes& order) {
  return {transform_views(formula.expr, [&](const View& view) { return view.transposed(order); }),
          permute(formula.shape, order)};
}

std::optional<Formula> try_reshape(const Formula& formula, const Sizes& shape) {
  Expr expr =
      transform_views(formula.expr, [&](const View& view) { return view.try_reshape(shape); });
  return expr ? std::optional(Formula{std::move(expr), shape}) : std::nullopt;
}

Formula pad_axis(const Formula& formula, int axis, std::int64_t start, std::int64_t size,
                 const Expr& filler) {
  if (formula.shape[axis] == size) return formula;
  Sizes shape = formula.shape;
  shape[axis] = size;
  const Expr is_inside =
      make_in_range(make_axis_view(shape, axis).sliced(axis, -start, size), formula.shape[axis]);
  const Expr extended = transform_nodes(formula.expr, [&](const Expr& node) {
    if (!has_view(*node)) return node;
    Expression copy = *node;
    if (copy.kind == ExpressionKind::load && copy.view.strides[axis] != 0) {
      widen_footprint(copy, axis);
      copy.operands[0] = make_conjunction(copy.operands[0], is_inside);
    } else if (copy.footprint) {
      // Outside, its predicate and indices would be evaluated on values that do not exist.
      copy.operands[0] = make_conjunction(copy.operands[0], is_inside);
    }
    copy.view = copy.view.sliced(axis, -start, size);
    if (copy.footprint) copy.footprint->shape = shape;
    return make_expression(std::move(copy));
  });
  return {apply(ElementwiseOp::where, {is_inside, extended, filler}), shape};
}

View& widen_footprint(Expression& load, int axis) {
  View footprint = load.get_footprint();
  const std::int64_t span = std::exchange(footprint.strides[axis], 0) * (footprint.shape[axis] - 1);
  footprint.offset += std::min<std::int64_t>(span, 0) * size_of(footprint.dtype);
  load.number += std::abs(span);
  if (load.operands.empty()) load.operands.emplace_back();
  return load.footprint.emplace(std::move(footprint));
}

std::int64_t count_addressed_bytes(const View& view) {
  std::int64_t bytes = size_of(view.dtype);
  for (int axis = 0; axis < view.rank(); ++axis)
    bytes *= view.strides[axis] != 0 ? view.shape[axis] : 1;
  return bytes;
}

}  // namespace gradgraph::engine::cuda

// The value of one element as a function of its index: what a generated kernel evaluates.
//
// Every leaf holds a strided view of the whole iteration space. A transpose, slice, broadcast or
// reshape of an expression is therefore the same operation on each of its leaves.
#pragma once

#include <absl/functional/function_ref.h>

#include "executor/ir/program.h"

namespace gradgraph::engine::cuda {

struct Expression;
using Expr = std::shared_ptr<const Expression>;

enum class ExpressionKind : std::uint8_t {
  constant,   ///< `number` holds the bits.
  index,      ///< The offset that `view` gives.
  in_range,   ///< Whether that offset is in [0, `number`).
  load,       ///< Operands: a predicate, which may be null, and indices that `scales` multiply.
  apply,      ///< `op` of the operands.
  reduction,  ///< The operand, combined with `op` over the reduced axes of the task.
};

struct Expression {
  ExpressionKind kind;
  DType dtype;
  ElementwiseOp op = ElementwiseOp::none;
  std::vector<Expr> operands{};
  std::int64_t number = 0;
  View view{};
  Sizes scales{};
  /// For a load with operands: it reads at most `number` elements past this view's address.
  std::optional<View> footprint{};
  /// For a multiplication: it must not be contracted into a fused multiply-add.
  bool is_rounded = false;
  /// Roughly, its instruction count, without sharing subexpressions.
  int cost = 0;

  const View& get_footprint() const { return footprint ? *footprint : view; }
  bool is_plain_load() const { return kind == ExpressionKind::load && !footprint; }
};

/// An array that need not be in memory.
struct Formula {
  Expr expr;
  Sizes shape;
};

/// Computes `cost`.
Expr make_expression(Expression expression);
Expr make_constant(const Tensor& scalar);
Expr make_constant(double value, DType dtype);
Expr make_load(const View& view);
/// `view` has one-byte elements, so that its offset is the index at the origin.
Expr make_index(const View& view, DType dtype);
Expr make_in_range(const View& view, std::int64_t bound);
/// The result has the last operand's dtype, or is a bool for a comparison.
Expr apply(ElementwiseOp op, std::vector<Expr> operands);
Expr make_cast(const Expr& operand, DType dtype);
/// Either may be null, which stands for true.
Expr make_conjunction(const Expr& a, const Expr& b);

/// A view for `make_index` whose offset is the index along one axis.
View make_axis_view(const Sizes& shape, int axis);

/// Calls `visit` once for each node. It skips the operands of a node for which that returns false.
void visit_nodes(const Expr& root, absl::FunctionRef<bool(const Expr&)> visit);
/// Rebuilds the expression from the leaves up. `replace` sees each node with its new operands.
Expr transform_nodes(const Expr& root, absl::FunctionRef<Expr(const Expr&)> replace);

using ViewTransform = absl::FunctionRef<std::optional<View>(const View&)>;
/// Null if `transform` fails for any view.
Expr transform_views(const Expr& root, ViewTransform transform);

Expr broadcast(const Formula& formula, const Sizes& shape);
Formula transpose(const Formula& formula, const Sizes& order);
std::optional<Formula> try_reshape(const Formula& formula, const Sizes& shape);
/// Extends one axis to `size`, with the formula at `start` and `filler` elsewhere.
Formula pad_axis(const Formula& formula, int axis, std::int64_t start, std::int64_t size,
                 const Expr& filler);

/// Makes a load's footprint cover all of one axis, whose indices then no longer determine it.
/// Returns the footprint.
View& widen_footprint(Expression& load, int axis);

/// The distinct bytes that a view addresses.
std::int64_t count_addressed_bytes(const View& view);

}  // namespace gradgraph::engine::cuda

#include "ops/decomposition.h"

#include <cmath>

#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/decomposition_kernels.h"
#include "ops/extent.h"
#include "ops/indexing.h"
#include "ops/kernels.h"
#include "ops/linear_algebra.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/matrix.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/scatter.h"
#include "ops/shaping.h"
#include "ops/spectral_gradients.h"

namespace gradgraph {
namespace {

using In = const Variable&;

// Shape rules

/// The first input's matrices.
struct MatrixBatch {
  explicit MatrixBatch(const Node& node)
      : dtype(common_dtype(node, Accepts::floats)), batch(node.shape(0).dims()) {
    if (batch.size() < 2) fail(ErrorCode::shape_mismatch, "it needs rank 2 or more");
    rows = batch[batch.size() - 2];
    columns = batch.back();
    batch.resize(batch.size() - 2);
  }

  Dim get_square_size() const { return merge(rows, columns, "the rows and the columns"); }
  Dim get_min_size() const {
    return rows.is_known() && columns.is_known() ? std::min(rows.size(), columns.size())
           : rows == columns                     ? rows
                                                 : Dim();
  }

  TensorType make_type(std::initializer_list<Dim> dims) const {
    std::vector<Dim> all = batch;
    all.insert(all.end(), dims);
    return {dtype, all};
  }

  DType dtype;
  std::vector<Dim> batch;
  Dim rows;
  Dim columns;
};

TensorTypes infer_square_result(const Node&, const MatrixBatch& a) {
  return {a.make_type({a.get_square_size(), a.get_square_size()})};
}

TensorTypes infer_solution(const Node& node, const MatrixBatch& a) {
  require_shape(node, 1, a.make_type({a.get_square_size(), Dim()}).shape, "the right-hand side");
  return {node.inputs[1].type()};
}

// Gradient rules. ' is the transpose.

Variable symmetrize(In x) { return 0.5 * (x + matrix_transpose(x)); }
Variable matmul_chain(In a, In b, In c) { return matmul(matmul(a, b), c); }
Variable as_matrix(In scalars) { return expand_dims(scalars, {-2, -1}); }

/// x / upper'
Variable solve_transposed_right(In x, In upper) {
  return matrix_transpose(triangular_solve(upper, matrix_transpose(x), {.upper = true}));
}

Variables solve_gradients(const DiffContext& context) {
  const Variable b_gradient = solve(matrix_transpose(context.inputs[0]), context.upstream());
  return {-matmul(b_gradient, matrix_transpose(context.output())), b_gradient};
}

Variables triangular_solve_gradients(const DiffContext& context) {
  const bool upper = context.attribute<bool>("upper");
  const bool unit = context.attribute<bool>("unit_diagonal");
  const Variable b_gradient =
      triangular_solve(matrix_transpose(context.inputs[0]), context.upstream(), {!upper, unit});
  const Variable a_gradient = -matmul(b_gradient, matrix_transpose(context.output()));
  return {upper ? triu(a_gradient, unit ? 1 : 0) : tril(a_gradient, unit ? -1 : 0), b_gradient};
}

Variables inverse_gradients(const DiffContext& context) {
  return {-matmul_chain(matrix_transpose(context.output()), context.upstream(),
                        matrix_transpose(context.output()))};
}

/// At constant rank, with P the result and G its gradient: -P'GP' + (1 - AP)G'PP' + P'PG'(1 - PA).
Variables pseudo_inverse_gradients(const DiffContext& context) {
  In a = context.inputs[0];
  In p = context.output();
  const Variable left = matmul_chain(matrix_transpose(context.upstream()), p, matrix_transpose(p));
  const Variable right = matmul_chain(matrix_transpose(p), p, matrix_transpose(context.upstream()));
  return {inverse_gradients(context)[0] + left - matmul(a, matmul(p, left)) + right -
          matmul_chain(right, p, a)};
}

Variables cofactor_gradients(const DiffContext& context) {
  return differentiate_through(context, [](const Node& node) {
    return Variables{as_matrix(determinant(node.inputs[0])) *
                     matrix_transpose(inverse(node.inputs[0]))};
  });
}

Variables cholesky_gradients(const DiffContext& context) {
  const Variable upper = matrix_transpose(context.output());
  const Variable inner = matmul(upper, context.upstream());
  const Variable halved = 0.5 * (tril(inner) + tril(inner, -1));
  return {
      symmetrize(solve_transposed_right(triangular_solve(upper, halved, {.upper = true}), upper))};
}

Variables lu_gradients(const DiffContext& context) {
  const Variables upstreams = fill_undefined_with_zeros(context.upstreams, context.outputs);
  In lower = context.outputs[0];
  In upper = context.outputs[1];
  const Variable inner = tril(matmul(matrix_transpose(lower), upstreams[0]), -1) +
                         triu(matmul(upstreams[1], matrix_transpose(upper)));
  const Variable permuted = solve_transposed_right(
      triangular_solve(matrix_transpose(lower), inner, {.upper = true, .unit_diagonal = true}),
      upper);
  return {take_along_axis(permuted, expand_dims(invert_permutation(context.outputs[2]), -1), -2)};
}

/// For a wide matrix, the columns after the leading square block affect R only.
Variables qr_gradients(const DiffContext& context) {
  if (context.attribute<bool>("full"))
    fail(ErrorCode::not_differentiable, static_cast<const Node&>(context),
         " has no gradient: use Factors::thin");
  const Variables upstreams = fill_undefined_with_zeros(context.upstreams, context.outputs);
  In q = context.outputs[0];
  const Extent count = extent(q, -1);
  const auto leading_columns = [&](In x) { return slice_axis(x, -1, 0, count); };
  const auto trailing_columns = [&](In x) {
    return slice_axis(x, -1, count, extent(x, -1) - count);
  };
  const Variable r = leading_columns(context.outputs[1]);
  const Variable q_gradient =
      upstreams[0] +
      matmul(trailing_columns(context.inputs[0]), matrix_transpose(trailing_columns(upstreams[1])));
  const Variable inner = matmul(r, matrix_transpose(leading_columns(upstreams[1]))) -
                         matmul(matrix_transpose(q_gradient), q);
  const Variable leading_gradient = solve_transposed_right(
      q_gradient + matmul(q, tril(inner) + matrix_transpose(tril(inner, -1))), r);
  return {concat({leading_gradient, matmul(q, trailing_columns(upstreams[1]))}, -1)};
}

// Builders

/// Checks the operands as they were passed, since the node sees them only after broadcasting.
void check_system(std::string_view function, In a, In b) try {
  const Shape& right = b.shape();
  if (a.shape().rank() < 2 || right.rank() < 1)
    fail(ErrorCode::shape_mismatch, "it needs a matrix of rank 2 or more, and a right-hand side ",
         "of rank 1 or more");
  const Dim size = merge(a.shape()[-2], a.shape()[-1], "the rows and the columns");
  const Dim& rows = right[right.rank() == 1 ? 0 : -2];
  if (!compatible(size, rows))
    fail(ErrorCode::shape_mismatch, "the right-hand side must have ", size, " rows, not ", rows,
         right.rank() > 1 && right[-1] == size ? ". For a batch of vectors, pass expand_dims(b, -1)"
                                               : "");
  const auto get_batch = [](const Shape& shape) {
    return std::vector<Dim>(shape.dims().begin(), shape.dims().end() - std::min(shape.rank(), 2));
  };
  broadcast_shapes(get_batch(a.shape()), get_batch(right));
} catch (const Error& error) {
  const Node call{&op_registry()[function], {a, b}, {}, {}, CallSite::current()};
  fail(error.code(), call, ": ", error.what());
}

/// Solves with `op`, after broadcasting the batches.
Variable broadcast_and_solve(std::string_view op, In a, In b,
                             ListView<NamedAttribute> attributes = {}) {
  check_system(op, a, b);
  if (b.shape().rank() == 1)
    return squeeze(broadcast_and_solve(op, a, expand_dims(b, 1), attributes), -1);
  const auto make_batch_zeros = [](In x) {
    return make_filled(x, concat_extents(extents(x, 0, x.shape().rank() - 2), {1, 1}), 0);
  };
  const Variable batch = make_batch_zeros(a) + make_batch_zeros(b);
  const auto broadcast_batch = [&](In x) {
    return broadcast_to(
        x, make_size_list(x, concat_extents(extents(batch, 0, batch.shape().rank() - 2),
                                            {extent(x, -2), extent(x, -1)})));
  };
  return make(op, {broadcast_batch(a), broadcast_batch(b)}, attributes);
}

/// Extends orthonormal `columns` to a square orthogonal matrix.
Variable complete_orthonormal_basis(In columns) {
  return concat({columns, slice_axis(qr(columns, Factors::full).q, -1, extent(columns, -1),
                                     extent(columns, -2) - extent(columns, -1))},
                -1);
}

}  // namespace

void register_decomposition_ops(OpRegistry& registry) {
  using Types = TensorTypes (*)(const Node&, const MatrixBatch&);
  const auto add = [&](std::string name, int inputs, void (*kernel)(const KernelCall&), Types types,
                       DiffRule do_diff, std::vector<NamedAttribute> attributes = {},
                       int outputs = 1) {
    registry.add({.name = std::move(name),
                  .min_inputs = inputs,
                  .attributes = std::move(attributes),
                  .costly = true,
                  .infer = [=](const Node& node) { return types(node, MatrixBatch(node)); },
                  .do_diff = std::move(do_diff),
                  .kernel = kernel,
                  .batch_rank = make_batch_rank_rule(2),
                  .outputs = outputs,
                  .growth = 1.5});
  };
  namespace kernels = decompositions;
  add("solve", 2, kernels::solve, infer_solution, solve_gradients);
  add("triangular_solve", 2, kernels::triangular_solve, infer_solution, triangular_solve_gradients,
      {{"upper", false}, {"unit_diagonal", false}});
  add("inverse", 1, kernels::inverse, infer_square_result, inverse_gradients);
  add("cofactors", 1, kernels::cofactors, infer_square_result, cofactor_gradients);
  add("cholesky", 1, kernels::cholesky, infer_square_result, cholesky_gradients);
  add(
      "pseudo_inverse", 1, kernels::pseudo_inverse,
      [](const Node&, const MatrixBatch& a) {
        return TensorTypes{a.make_type({a.columns, a.rows})};
      },
      pseudo_inverse_gradients);
  add(
      "determinant", 1, kernels::determinant,
      [](const Node&, const MatrixBatch& a) {
        a.get_square_size();
        return TensorTypes{a.make_type({})};
      },
      [](const DiffContext& context) {
        return Variables{as_matrix(context.upstream()) * make("cofactors", context.inputs)};
      });
  add(
      "signed_log_determinant", 1, kernels::signed_log_determinant,
      [](const Node&, const MatrixBatch& a) {
        a.get_square_size();
        return TensorTypes(2, a.make_type({}));
      },
      [](const DiffContext& context) {
        return context.upstreams[1].defined()
                   ? Variables{as_matrix(context.upstreams[1]) *
                               matrix_transpose(inverse(context.inputs[0]))}
                   : Variables();
      },
      {}, 2);
  add(
      "lu", 1, kernels::lu,
      [](const Node& node, const MatrixBatch& a) {
        const TensorType factor = infer_square_result(node, a)[0];
        return TensorTypes{factor, factor, {DType::i64, a.make_type({a.get_square_size()}).shape}};
      },
      lu_gradients, {}, 3);
  add(
      "qr", 1, kernels::qr,
      [](const Node& node, const MatrixBatch& a) {
        const Dim width = node.attribute<bool>("full") ? a.rows : a.get_min_size();
        return TensorTypes{a.make_type({a.rows, width}), a.make_type({width, a.columns})};
      },
      qr_gradients, {{"full", false}}, 2);
  add(
      "svd", 1, kernels::svd,
      [](const Node&, const MatrixBatch& a) {
        return TensorTypes{a.make_type({a.rows, a.get_min_size()}), a.make_type({a.get_min_size()}),
                           a.make_type({a.columns, a.get_min_size()})};
      },
      differentiate_svd, {}, 3);
  add(
      "eigh", 1, kernels::eigh,
      [](const Node& node, const MatrixBatch& a) {
        return TensorTypes{a.make_type({a.get_square_size()}), infer_square_result(node, a)[0]};
      },
      differentiate_eigh, {}, 2);
}

Variable solve(const Input& a, const Input& b) { return broadcast_and_solve("solve", a, b); }

Variable triangular_solve(const Input& a, const Input& b, TriangularOptions options) {
  return broadcast_and_solve("triangular_solve", a, b,
                             {{"upper", options.upper}, {"unit_diagonal", options.unit_diagonal}});
}

Variable inverse(const Input& a) { return make("inverse", {a}); }
Variable pseudo_inverse(const Input& a) { return make("pseudo_inverse", {a}); }

Variable least_squares(const Input& a, const Input& b, double ridge) {
  if (std::isnan(ridge) || ridge < 0)
    fail(ErrorCode::invalid_argument, "least_squares: the ridge cannot be ", ridge);
  if (ridge == 0) return matmul(pseudo_inverse(a), b);
  // The penalty is additional rows of the system, whose right-hand side is 0.
  const Variable penalty =
      std::sqrt(ridge) *
      eye(make_filled(
          a, concat_extents(extents(a, 0, a.shape().rank() - 2), {extent(a, -1), extent(a, -1)}),
          0));
  return matmul(slice_axis(pseudo_inverse(concat({a, penalty}, -2)), -1, 0, extent(a, -2)), b);
}

Variable determinant(const Input& a) { return make("determinant", {a}); }

SignedLogarithm signed_log_determinant(const Input& a) {
  const Variables results = call_op("signed_log_determinant", {a});
  return {results[0], results[1]};
}

Variable log_determinant(const Input& a) {
  const auto [sign, log_abs] = signed_log_determinant(a);
  return log(sign) + log_abs;
}

Variable cholesky(const Input& a) { return make("cholesky", {a}); }

Variable cholesky_solve(const Input& lower, const Input& b) {
  if (b.shape().rank() == 1) return squeeze(cholesky_solve(lower, expand_dims(b, 1)), -1);
  return triangular_solve(matrix_transpose(lower), triangular_solve(lower, b), {.upper = true});
}

Lu lu(const Input& a) {
  const Variables results = call_op("lu", {a});
  return {results[0], results[1], results[2]};
}

Qr qr(const Input& a, Factors factors) {
  const Variables results = call_op("qr", {a}, {{"full", factors == Factors::full}});
  return {results[0], results[1]};
}

Svd svd(const Input& a, Factors factors) {
  const Variables thin = call_op("svd", {a});
  return factors == Factors::thin ? Svd{thin[0], thin[1], thin[2]}
                                  : Svd{complete_orthonormal_basis(thin[0]), thin[1],
                                        complete_orthonormal_basis(thin[2])};
}

Eigensystem eigh(const Input& a) {
  const Variables results = call_op("eigh", {a});
  return {results[0], results[1]};
}

}  // namespace gradgraph

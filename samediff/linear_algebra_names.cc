// Matmuls, diagonals and decompositions, by ND4J's names and with its arguments.

#include "ops/extent.h"
#include "ops/ops.h"
#include "samediff/catalog.h"

namespace gradgraph::samediff {
namespace {

using enum OpType;

Variable build_matmul(const Call& call) {
  const auto transpose_if = [&](std::size_t index, const Variable& x) {
    return call.get_integer(index) != 0 && x.shape().rank() > 1 ? matrix_transpose(x) : x;
  };
  if (call.get_float(1) != 0)
    fail(ErrorCode::invalid_argument, "beta must be 0, since a result's memory is never read");
  const Variable result =
      transpose_if(2, matmul(transpose_if(0, call[0]), transpose_if(1, call[1])));
  return call.get_float(0, 1) == 1 ? result : result * call.get_float(0);
}

Variable build_tensordot(const Call& call) {
  const auto count = static_cast<std::size_t>(call.get_integer(0));
  if (count > max_rank || call.get_integers().size() != 2 * count + 2 ||
      call.get_integer(count + 1) != call.get_integer(0))
    fail(ErrorCode::invalid_argument, format_list(call.get_integers()),
         " are not two lists of axes, each after its length");
  return tensordot(call[0], call[1], call.get_integers(1, count), call.get_integers(count + 2));
}

/// The rank doubles, except that a scalar and a matrix of one row or column count as vectors.
Variable build_diag(const Call& call) {
  const Extents sizes = extents(call[0]);
  const Variable matrix = diag(reshaped(call[0], {element_count(sizes)}));
  const bool is_vector =
      sizes.size() < 2 || (sizes.size() == 2 && (sizes[0].known() == 1 || sizes[1].known() == 1));
  return is_vector ? matrix : reshaped(matrix, concat_extents(sizes, sizes));
}

/// Undoes `diag`, so the rank halves.
Variable build_diag_part(const Call& call) {
  const int rank = call[0].shape().rank();
  if (rank == 2) return diagonal(call[0]);
  if (rank == 0 || rank % 2 != 0)
    fail(ErrorCode::shape_mismatch, "the rank must be even, not ", rank,
         ". For a batch of matrices, call 'diagonal'");
  for (int axis = 0; axis < rank / 2; ++axis)
    merge(call[0].shape()[axis], call[0].shape()[axis + rank / 2], "the two halves of the shape");
  const Extents sizes = extents(call[0], 0, rank / 2);
  return reshaped(diagonal(reshaped(call[0], Extents(2, element_count(sizes)))), sizes);
}

Variable transpose_if_adjoint(const Variable& a, bool is_adjoint) {
  return is_adjoint ? matrix_transpose(a) : a;
}

/// `lower` describes the matrix before it is transposed.
Variable build_triangular_solve(const Call& call) {
  const bool is_lower = call.get_flag(0, true);
  const bool is_adjoint = call.get_flag(1);
  return triangular_solve(transpose_if_adjoint(call[0], is_adjoint), call[1],
                          {.upper = is_lower == is_adjoint});
}

/// Both factors share one matrix, which omits the lower one's unit diagonal.
Variables build_lu(const Call& call) {
  const DType index_dtype =
      call.get_integers().empty() ? DType::i32 : get_dtype_from_code(call.get_integer(0));
  if (index_dtype != DType::i32 && index_dtype != DType::i64)
    fail(ErrorCode::dtype_mismatch, "the permutation must be i32 or i64, not ", index_dtype);
  const Lu factors = lu(call[0]);
  return {tril(factors.lower, -1) + factors.upper, cast(factors.rows, index_dtype)};
}

Variables build_svd(const Call& call) {
  if (call.get_integer(1) == 0) return {svd(call[0]).values};
  const Svd factors = svd(call[0], call.get_integer(0) != 0 ? Factors::full : Factors::thin);
  return {factors.values, factors.u, factors.v};
}

}  // namespace

void add_linear_algebra_entries(EntryTable& table) {
  table.add("matmul mmul gemm gemv dot", accumulation, {{2}, {0, 3}, {0, 2}},
            "x, y; i: [transpose x, y, the result]; f: [alpha, beta = 0]", build_matmul);
  table.add("tensordot tensormmul", accumulation, {{2}, {2, unlimited}},
            "x, y; i: count, x's axes..., count, y's axes...", build_tensordot);
  table.add("diag", shape, {}, "x, whose shape s gives the shape s + s", build_diag);
  table.add("diag_part", shape, {}, "x, whose shape s + s gives the shape s", build_diag_part);
  table.add("diagonal", shape, {}, "", [](const Call& call) { return diagonal(call[0]); });
  table.add("trace", shape, {}, "", [](const Call& call) { return trace(call[0]); });
  table.add("solve", custom, {.inputs = {2}, .flags = {0, 1}}, "a, b; b: [adjoint]",
            [](const Call& call) {
              return solve(transpose_if_adjoint(call[0], call.get_flag(0)), call[1]);
            });
  table.add("triangular_solve", custom, {.inputs = {2}, .flags = {0, 2}},
            "a, b; b: [lower = true, adjoint]; or by name: [upper, unit_diagonal]",
            build_triangular_solve);
  table.add(
      "lu", custom, {.integers = {0, 1}, .outputs = {2}},
      "a; i: [the permutation's dtype = i32]. Gives L and U in one matrix, and the permutation",
      build_lu);
  table.add("svd", custom, {.integers = {2, 3}, .outputs = {1, 3}},
            "a; i: full matrices, compute u and v, [unused]. Gives s, [u, v]; or, without "
            "integers, u, s, v",
            build_svd);
}

}  // namespace gradgraph::samediff

#include "references.h"

namespace references {
namespace {

References get_matmul_references() {
  const Sample left = make_floats({2, 3}, {{512, 512}});
  const Sample right = make_floats({3, 2}, {{512, 512}});
  const Sample batch = make_floats({2, 2, 3}, {{64, 128, 128}});
  const Sample other_batch = make_floats({2, 3, 2}, {{64, 128, 128}});
  const Sample wide = make_floats({2, 3, 4}, {{16, 256, 256}});
  const Sample vectors = make_floats({2, 3}, {{1 << 18, 3}});
  return {
      {"matmul", {left, right}, "a @ b", {}, rows},
      {"matmul", {batch, other_batch}, "a.bmm(b)", {}, paired_rows},
      {"matmul",
       {make_integers({2, 3}, {{128, 128}}, -9, 9), make_integers({3, 2}, {{128, 128}}, -9, 9)},
       "T.mm(a, b)",
       {},
       rows},
      {"linear",
       {left, right, make_floats({2}, {{512}})},
       "T.addmm(c, a, b)",
       CALL(linear(a, b, c)),
       rows},
      {"relu_linear",
       {left, right, make_floats({2}, {{512}})},
       "T.addmm(c, a, b).relu()",
       CALL(relu_linear(a, b, c)),
       rows},
      {"einsum",
       {batch, other_batch},
       "T.einsum('bij,bjk->kbi', a, b)",
       CALL(einsum("bij,bjk->kbi", {a, b})),
       paired_rows},
      {"einsum",
       {left, right, make_floats({2}, {{512}})},
       "T.einsum('ij,jk,k', a, b, c)",
       CALL(einsum("ij, jk, k", {a, b, c})),
       rows},
      {"einsum",
       {make_floats({2, 1, 2, 3}), make_floats({2, 3})},
       "T.einsum('...ij,...j->...i', a, b)",
       CALL(einsum("...ij,...j->...i", {a, b})),
       rows},
      {"einsum",
       {make_floats({2, 3, 2, 3}), make_floats({2})},
       "T.einsum('ijij,k->kj', a, b)",
       CALL(einsum("ijij,k->kj", {a, b}))},
      {"einsum", {make_floats({2, 3})}, "T.einsum('ba', a)", CALL(einsum("ba", {a})), rows},
      {"tensordot",
       {batch, make_floats({3, 4, 2}, {{128, 64, 128}})},
       "T.tensordot(a, b, ([2, 1], [0, 2]))",
       OpArguments{{2, -1, 1, 2, 0, 2}},
       rows},
      {"cross", {vectors, vectors}, "T.linalg.cross(a, b)", CALL(cross(a, b)), paired_rows},
      {"diag", {make_floats({2, 3}, {{16, 256}})}, "a.diag_embed()", CALL(diag(a)), rows},
      {"diagonal", {wide}, "a.diagonal(0, 1, 2)", {}, rows},
      {"diagonal", {make_floats({4, 2})}, "a.diagonal()", {}, rows},
      {"trace", {wide}, "a.diagonal(0, 1, 2).sum(1)", {}, rows},
      {"set_diagonal",
       {wide, make_floats({2, 3}, {{16, 256}})},
       "a.diagonal_scatter(b, 0, 1, 2)",
       CALL(set_diagonal(a, b)),
       paired_rows},
      {"triu", {wide}, "a.triu(1)", CALL(triu(a, 1)), rows},
      {"tril", {wide}, "a.tril(-1)", CALL(tril(a, -1)), rows},
      {"band_part", {wide}, "a.tril(1).triu(0)", CALL(band_part(a, 0, 1)), rows},
      {"band_part", {make_floats({3, 3})}, "a.tril(1)", CALL(band_part(a, -1, 1)), rows},
  };
}

Variable concat_factors(const Lu& result) {
  return flatten_and_concat({result.lower, result.upper, result.rows});
}
Variable concat_factors(const Qr& result) { return flatten_and_concat({result.q, result.r}); }
Variable concat_factors(const Svd& result) {
  return flatten_and_concat({result.u, result.values, result.v});
}

References get_decomposition_references() {
  const Sample square = make_well_conditioned({2, 3, 3}, {8, 128, 128});
  const Sample right_hand_sides = make_floats({2, 3, 2}, {{8, 128, 128}});
  const Sample tall = make_floats({1, 4, 3}, {{8, 192, 96}});
  const Sample wide = make_floats({1, 2, 4});
  return {
      {"solve", {square, right_hand_sides}, "L.solve(a, b)", {}, paired_rows},
      {"solve", {square, make_floats({3})}, "L.solve(a, b.expand(2, 3))", CALL(solve(a, b)), rows},
      {"triangular_solve",
       {square, right_hand_sides},
       "L.solve_triangular(a.tril(), b, upper=False)",
       {},
       paired_rows},
      {"triangular_solve",
       {make_floats({3, 3}), right_hand_sides},
       "L.solve_triangular(a, b, upper=True, unitriangular=True)",
       CALL(triangular_solve(a, b, {true, true}))},
      {"inverse", {square}, "L.inv(a)", {}, rows},
      {"pseudo_inverse", {tall}, "L.pinv(a)", {}, rows},
      {"least_squares",
       {tall, make_floats({1, 4, 2}, {{8, 192, 8}})},
       "L.lstsq(a, b).solution",
       CALL(least_squares(a, b)),
       paired_rows},
      {"least_squares",
       {make_floats({2, 3}), make_floats({2})},
       "L.solve(a.T @ a + 0.25 * T.eye(3), a.T @ b)",
       CALL(least_squares(a, b, 0.25))},
      {"determinant", {make_well_conditioned({2, 3, 3}, {256, 16, 16})}, "L.det(a)", {}, rows},
      {"cofactors", {make_floats({3, 3})}, "L.det(a) * L.inv(a).T"},
      {"signed_log_determinant",
       {make_floats({3, 2, 2})},
       "flatten_and_concat(*L.slogdet(a))",
       {},
       rows},
      {"log_determinant", {square}, "a.logdet()", CALL(log_determinant(a)), rows},
      {"cholesky", {square}, "L.cholesky((a + a.mT) / 2)", {}, rows},
      {"lu",
       {make_floats({2, 3, 3}, {{8, 128, 128}})},
       "flatten_and_concat(*(f := L.lu(a))[1:], f.P.argmax(-2))",
       CALL(concat_factors(lu(a))),
       rows},
      {"qr", {tall}, "flatten_and_concat(*oriented_qr(a))", CALL(concat_factors(qr(a))), rows},
      {"qr", {wide}, "flatten_and_concat(*oriented_qr(a), )", CALL(concat_factors(qr(a))), rows},
      {"svd", {tall}, "flatten_and_concat(*oriented_svd(a))", CALL(concat_factors(svd(a))), rows},
      {"svd", {wide}, "flatten_and_concat(*oriented_svd(a), )", CALL(concat_factors(svd(a))), rows},
      {"eigh",
       {square},
       "flatten_and_concat((f := L.eigh((a + a.mT) / 2))[0], f[1] * get_column_signs(f[1]))",
       {},
       rows},
  };
}

References get_control_flow_references() {
  const Sample list = make_floats({3});
  const auto halvings =
      CALL(while_loop([](const Variables& now) { return squared_norm(now[0]) > 0.01; },
                      [&](const Variables& now) {
                        return Variables{0.5 * sin(now[0]) * inputs[1], now[1] + now[0]};
                      },
                      {a, b})[1]);
  const auto branch =
      CALL(cond(sum(a) > 0, [&] { return inputs[0] * inputs[1]; }, [&] { return exp(inputs[1]); }));
  return {
      {"cond", {make_floats({3}, {}, 1, 2), list}, "a * b", branch, paired_rows},
      {"cond", {make_floats({3}, {}, -2, -1), list}, "b.exp()", branch, paired_rows},
      {"while_loop",
       {list, make_floats({3}, {}, 0.5, 1.5)},
       "run_while_loop(lambda x, _: x @ x > 0.01, lambda x, y: (0.5 * x.sin() * b, y + x), a, "
       "b)[1]",
       halvings,
       paired_rows},
      {"custom_gradient",
       {list},
       "a.exp()",
       CALL(custom_gradient(
           exp(a), {a},
           [&](const Variable& upstream) { return Variables{upstream * exp(inputs[0])}; })),
       {1, true}},
      // With 2 slots, 5 states take two passes, and the last 2 of them only one slot.
      {"checkpoint_stride",
       {make_fixed(Tensor::scalar(std::int64_t{5})), make_fixed(Tensor::scalar(std::int64_t{2}))},
       "a - 2"},
      // The bits are JAX's, from threefry_2x32.
      {"random_uniform",
       {make_fixed(Tensor::scalar(std::uint64_t{0x0370734413198a2e}))},
       "[(0x41485429d158445a >> 41) / 2**23]",
       OpArguments{{5, 1}}},
      {"mix_key",
       {make_fixed(Tensor::scalar(std::uint64_t{7})), make_fixed(Tensor::scalar(std::int64_t{3}))},
       "float(splitmix(7, 3))"},
      {"draw",
       {make_fixed(Tensor::scalar(std::uint64_t{7}))},
       "float(splitmix(splitmix(5, 1), 7))",
       OpArguments{{5, 1}}},
  };
}

}  // namespace

References get_algebra_references() {
  References all = get_matmul_references();
  for (const auto more : {get_decomposition_references, get_control_flow_references})
    std::ranges::move(more(), std::back_inserter(all));
  return all;
}

}  // namespace references

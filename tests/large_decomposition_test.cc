// The blocked decompositions, against the equations that define them.

#include <catch2/generators/catch_generators.hpp>

#include "support.h"

namespace {

/// Checks that each pair is equal up to rounding, on one thread and on several.
void check_equations(const FedGraph& fed, const Variables& pairs) {
  for (const int threads : {1, 3}) {
    const auto values = gg::Executor(fed.graph, {.threads = threads}).run(pairs, fed.feeds);
    for (std::size_t i = 0; i < values.size(); i += 2) {
      CAPTURE(threads, i);
      check_close(values[i], values[i + 1], {.relative = 0, .fraction_of_max = 1e-11});
    }
  }
}

Variable compute_gram_matrix(const Variable& a) { return gg::matmul(gg::transpose(a), a); }

/// A full-rank matrix, one of rank 3, a graded one, one with repeated values, a nilpotent one, and
/// two near the ends of the exponent range.
Variables make_spectral_cases(FedGraph& fed, std::int64_t rows, std::int64_t columns) {
  const Variable a = fed.feed(make_random_tensor({rows, columns}, 1));
  return {a,
          gg::matmul(gg::slice(a, {1, 0, 3}), gg::slice(a, {0, 0, 3})),
          a * gg::exp(gg::linspace(fed.feed(Tensor::scalar(0.0)), -300, columns)),
          gg::ones_like(a) + gg::eye(a),
          gg::eye(a, 1),
          a * 1e300,
          a * 1e-300};
}

}  // namespace

TEST_CASE("LU, Cholesky and triangular systems are solved at sizes that cross their blocks") {
  const std::int64_t size = GENERATE(9, 17, 150, 301);
  const std::int64_t right_count = GENERATE(1, 277);
  CAPTURE(size, right_count);
  FedGraph fed;
  const Variable a = fed.feed(make_random_tensor({size, size}, 1));
  const Variable b = fed.feed(make_random_tensor({size, right_count}, 2));
  const Variable definite = compute_gram_matrix(a) + gg::eye(a);
  const Variable lower = gg::cholesky(definite);
  const gg::Lu lu = gg::lu(a);
  check_equations(fed, {gg::matmul(a, gg::solve(a, b)), b,                            //
                        gg::matmul(a, gg::inverse(a)), gg::eye(a),                    //
                        gg::matmul(lu.lower, lu.upper), gg::gather(a, lu.rows),       //
                        gg::matmul(gg::tril(lower), gg::transpose(lower)), definite,  //
                        gg::matmul(definite, gg::cholesky_solve(lower, b)), b,        //
                        gg::log_determinant(definite), 2 * gg::sum(gg::log(gg::diagonal(lower)))});
  check_error(gg::ErrorCode::invalid_argument, {"not positive definite"},
              [&] { fed.eval(gg::cholesky(definite - gg::trace(definite) / 4 * gg::eye(a))); });
}

TEST_CASE("eigh is accurate for deficient, graded and repeated spectra") {
  const std::int64_t size = GENERATE(3, 18, 190);
  FedGraph fed;
  for (const Variable& a : make_spectral_cases(fed, size, size)) {
    const auto [values, vectors] = gg::eigh(a);
    check_equations(
        fed, {gg::matmul(vectors * values, gg::transpose(vectors)), 0.5 * (a + gg::transpose(a)),
              compute_gram_matrix(vectors), gg::eye(a), values, gg::sort(values)});
  }
}

TEST_CASE("svd is accurate for tall, wide, deficient, graded and repeated cases") {
  const auto [rows, columns] = GENERATE(std::pair(16, 16), std::pair(33, 70), std::pair(160, 130));
  FedGraph fed;
  for (const Variable& a : make_spectral_cases(fed, rows, columns)) {
    const auto [u, values, v] = gg::svd(a);
    const Variable identity = gg::diag(gg::ones_like(values));
    check_equations(fed,
                    {gg::matmul(u * values, gg::transpose(v)), a, compute_gram_matrix(u), identity,
                     compute_gram_matrix(v), identity, values, -gg::sort(-gg::abs(values))});
  }
}

TEST_CASE("qr is accurate for tall, wide, deficient and graded cases") {
  const auto [rows, columns] =
      GENERATE(std::pair(40, 5), std::pair(13, 13), std::pair(33, 70), std::pair(190, 160));
  const gg::Factors factors = GENERATE(gg::Factors::thin, gg::Factors::full);
  CAPTURE(rows, columns);
  FedGraph fed;
  for (const Variable& a : make_spectral_cases(fed, rows, columns)) {
    const auto [q, r] = gg::qr(a, factors);
    const Variable gram_matrix = compute_gram_matrix(q);
    check_equations(fed, {gg::matmul(q, r), a, gram_matrix, gg::eye(gram_matrix), r, gg::triu(r),
                          gg::diagonal(r), gg::abs(gg::diagonal(r))});
  }
}

#include "op_cases.h"

#include "ops/static_cond.h"

namespace {

Tensor matrix(const Numbers& values, int rows) {
  return f64(values, {{rows, values.size() / rows}});
}
Tensor scalar(double value) { return Tensor::scalar(value); }

Variable make_state_like(const Variable& like) {
  return like.graph().state("state", Tensor::zeros({2}, like.dtype()));
}

const Tensor x = matrix({1, 5, 3, 4, 2, 6}, 2);
constexpr Extremes none{.batched = 0};
constexpr Extremes any_shape{.scalars = true};

}  // namespace

OpTestCases get_reduction_cases() {
  const auto exp_sum = [](double a, double b, double c) {
    return std::log(std::exp(a) + std::exp(b) + std::exp(c));
  };
  return {
      {"sum", {x}, [](In in) { return gg::sum(in[0]); }, scalar(21), any_shape},
      {"sum",
       {x},
       [](In in) { return gg::sum(in[0], -2, {.keep_dims = true}); },
       matrix({5, 7, 9}, 1)},
      {"sum", {x, i64({1})}, [](In in) { return gg::sum(in[0], in[1]); }, f64({9, 12})},
      {"prod", {x}, [](In in) { return gg::prod(in[0]); }, scalar(720), any_shape},
      {"prod",
       {matrix({0, 2, 3, 0, 0, 4}, 2)},
       [](In in) { return gg::prod(in[0], 1); },
       f64({0, 0})},
      {"max", {x}, [](In in) { return gg::max(in[0], 0); }, f64({4, 5, 6})},
      {"min", {x}, [](In in) { return gg::min(in[0]); }, scalar(1), any_shape},
      {"mean", {x}, [](In in) { return gg::mean(in[0], -1); }, f64({3, 4})},
      {"mean", {x}, [](In in) { return gg::mean(in[0]); }, scalar(3.5), any_shape},
      {"variance",
       {x},
       [](In in) { return gg::variance(in[0], 1, {.correction = 1}); },
       f64({4, 4})},
      {"standard_deviation",
       {x},
       [](In in) { return gg::standard_deviation(in[0], 0); },
       f64({1.5, 1.5, 1.5})},
      {"norm", {x}, [](In in) { return gg::norm(in[0]); }, scalar(std::sqrt(91)), any_shape},
      {"logsumexp",
       {x},
       [](In in) { return gg::logsumexp(in[0], 1); },
       f64({exp_sum(1, 5, 3), exp_sum(4, 2, 6)})},
      {"logsumexp",
       {f64({1, 2, 3})},
       [](In in) { return gg::logsumexp(in[0]); },
       scalar(exp_sum(1, 2, 3)),
       any_shape},
      {"any", {matrix({0, 1, 0, 0}, 2)}, [](In in) { return gg::any(in[0], 0); }, f64({0, 1})},
      {"all", {matrix({0, 1, 2, 3}, 2)}, [](In in) { return gg::all(in[0], 1); }, f64({0, 1})},
      {"argmax", {x}, [](In in) { return gg::argmax(in[0]); }, f64({1, 2})},
      {"argmin",
       {x},
       [](In in) { return gg::argmin(in[0], 0, {.keep_dims = true}); },
       matrix({0, 1, 0}, 1),
       none},
      {"reduced_count", {x}, [](In in) { return gg::reduced_count(in[0]); }, scalar(6), any_shape},

  };
}

OpTestCases get_shaping_cases() {
  return {
      {"shape_of",
       {x},
       [](In in) { return gg::call_op("shape_of", in)[0]; },
       f64({2, 3}),
       any_shape},
      {"reshape",
       {x},
       [](In in) { return gg::reshape(in[0], {-1}); },
       f64({1, 5, 3, 4, 2, 6}),
       any_shape},
      {"reshape",
       {x, i64({3, -1})},
       [](In in) { return gg::reshape(in[0], in[1]); },
       matrix({1, 5, 3, 4, 2, 6}, 3)},
      {"flatten",
       {x},
       [](In in) { return gg::flatten(in[0], 0); },
       matrix({1, 5, 3, 4, 2, 6}, 1),
       any_shape},
      {"expand_dims",
       {x},
       [](In in) { return gg::expand_dims(in[0], {0, -1}); },
       x.reshaped({1, 2, 3, 1}),
       any_shape},
      {"squeeze", {x.reshaped({2, 1, 3})}, [](In in) { return gg::squeeze(in[0], 1); }, x},
      {"transpose",
       {x},
       [](In in) { return gg::transpose(in[0]); },
       matrix({1, 4, 5, 2, 3, 6}, 3),
       any_shape},
      {"transpose",
       {x.reshaped({2, 3, 1})},
       [](In in) { return gg::transpose(in[0], {1, -1, 0}); },
       f64({1, 4, 5, 2, 3, 6}, {{3, 1, 2}})},
      {"matrix_transpose",
       {x.reshaped({1, 2, 3})},
       [](In in) { return gg::matrix_transpose(in[0]); },
       f64({1, 4, 5, 2, 3, 6}, {{1, 3, 2}})},
      {"broadcast_to",
       {matrix({1, 2}, 2), x},
       [](In in) { return gg::broadcast_like(in[0], in[1]); },
       matrix({1, 1, 1, 2, 2, 2}, 2),
       {2, false}},
      {"sum_to",
       {x, f64({0, 0, 0})},
       [](In in) { return gg::sum_like(in[0], in[1]); },
       f64({5, 7, 9})},

  };
}

OpTestCases get_indexing_cases() {
  return {
      {"slice",
       {x},
       [](In in) { return gg::slice(in[0], {.axis = -1, .step = -2}); },
       matrix({3, 1, 6, 4}, 2)},
      {"slice",
       {x},
       [](In in) { return gg::slice(in[0], {.start = -1, .stop = 9}); },
       matrix({4, 2, 6}, 1)},
      {"select", {x}, [](In in) { return gg::select(in[0], 1, -1); }, f64({3, 6})},
      {"slice_gradient",
       {matrix({7, 8}, 2), x},
       [](In in) { return gg::gradients(gg::slice(in[1], {1, 1, 2}), {in[1]}, in[0])[0]; },
       matrix({0, 7, 0, 0, 8, 0}, 2),
       {2, false}},
      {"concat",
       {x, matrix({7, 8}, 2)},
       [](In in) { return gg::concat(in, -1); },
       matrix({1, 5, 3, 7, 4, 2, 6, 8}, 2),
       {2, false}},
      {"stack",
       {f64({1, 2}), f64({3, 4})},
       [](In in) { return gg::stack(in, -1); },
       matrix({1, 3, 2, 4}, 2),
       {2, true}},
      {"split", {x}, [](In in) { return gg::split(in[0], 3, 1)[2]; }, matrix({3, 6}, 2)},
      {"gather",
       {i64({2, -3, 2}), x},
       [](In in) { return gg::gather(in[1], in[0], 1); },
       matrix({3, 1, 3, 6, 4, 6}, 2),
       any_shape},
      {"embedding",
       {i64({1, 1}, {{2, 1}}), x},
       [](In in) { return gg::embedding(in[1], in[0]); },
       f64({4, 2, 6, 4, 2, 6}, {{2, 1, 3}}),
       any_shape},
      {"scatter_add",
       {i64({2, 0, 2}), f64({1, 2, 4}), f64({10, 20, 30})},
       [](In in) { return gg::scatter_add(in[2], in[0], in[1]); },
       f64({12, 20, 35}),
       {2, true}},
      {"one_hot",
       {i64({2, 0})},
       [](In in) { return gg::one_hot(in[0], 3); },
       matrix({0, 0, 1, 1, 0, 0}, 2),
       any_shape},
      {"iota", {i64({3})}, [](In in) { return gg::call_op("iota", in)[0]; }, f64({0, 1, 2}), none},

  };
}

OpTestCases get_matmul_and_state_cases() {
  return {
      {"matmul",
       {x, matrix({1, 0, 2, 1, 0, -1}, 3)},
       [](In in) { return gg::matmul(in[0], in[1]); },
       matrix({11, 2, 8, -4}, 2)},
      {"matmul",
       {x.reshaped({2, 1, 3}), matrix({1, 0, 2, 1, 0, -1}, 3)},
       [](In in) { return gg::matmul(in[0], in[1]); },
       f64({11, 2, 8, -4}, {{2, 1, 2}})},
      {"matmul",
       {x.reshaped({2, 3, 1}), f64({1, 2, 3})},
       [](In in) { return gg::matmul(in[1], in[0]); },
       matrix({20, 26}, 2)},
      {"matmul",
       {x, f64({1, 2, 3})},
       [](In in) { return gg::matmul(in[0], in[1]); },
       f64({20, 26})},

      {"static_cond",
       {f64({1, 2})},
       [](In in) {
         return gg::static_cond(
             gg::axis_size(in[0], 0) == 2, [&] { return Variables{in[0] * in[0]}; },
             [&] { return Variables{gg::concat({in[0], in[0]})}; })[0];
       },
       f64({1, 4})},
      {"assign",
       {f64({1, 2})},
       [](In in) { return gg::assign(make_state_like(in[0]), in[0] * 2); },
       f64({2, 4}),
       none},
      {"track_average",
       {f64({1, 2})},
       [](In in) { return gg::track_average(make_state_like(in[0]), in[0], 0.5); },
       f64({1, 2}),
       none},
  };
}

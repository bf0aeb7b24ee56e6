// Calls by ND4J's names. Argument forms and conventions are from the source of ND4J 1.0.0-M2.1, and
// expected values are computed from its formulas.

#include <cmath>
#include <numbers>

#include "support.h"

namespace {

using gg::ErrorCode;
using Tensors = std::vector<Tensor>;

gg::DynamicCustomOp make_call(std::string_view name, const Tensors& inputs,
                              const gg::OpArguments& arguments) {
  gg::DynamicCustomOp call = gg::DynamicCustomOp::builder(name).inputs(inputs).build();
  call.arguments = arguments;
  return call;
}

/// Checks the call on tensors, and in a graph with its first input as a placeholder if that is a
/// float.
void check_call(std::string_view name, const Tensors& inputs, const gg::OpArguments& arguments,
                const Tensors& expected,
                Tolerance tolerance = {.relative = 1e-6, .absolute = 1e-12}) {
  INFO(name << " on " << inputs[0]);
  gg::DynamicCustomOp call = make_call(name, inputs, arguments);
  const Tensors results = call.run();
  FedGraph fed;
  const bool is_fed = is_floating(inputs[0].dtype()) && name != "polygamma";
  call.inputs[0] = is_fed ? fed.feed(inputs[0]) : fed.graph.constant(inputs[0]);
  const Variables variables = call.add_to_graph();
  REQUIRE(results.size() == expected.size());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    INFO("result " << i);
    CHECK(results[i].dtype() == expected[i].dtype());
    check_close(results[i], expected[i], tolerance);
    fed.check(variables[i], expected[i], tolerance);
  }
}

void check_rejected(ErrorCode code, const std::string& phrase, std::string_view name,
                    const Tensors& inputs, const gg::OpArguments& arguments) {
  check_error(code, {std::string(name), phrase}, [&] { make_call(name, inputs, arguments).run(); });
}

Tensor make_matrix(const Numbers& values, int row_count = 2) {
  return f64(values, {{row_count, values.size() / row_count}});
}
Tensor make_image(const Numbers& values, int height = 1) {
  return f64(values, {{1, 1, height, values.size() / height}});
}
Tensor make_mask(const Numbers& values) { return f64(values).cast(DType::boolean); }
Tensor make_scalar(double value) { return Tensor::scalar(value); }
Tensor make_index(std::int64_t value) { return Tensor::scalar(value); }

}  // namespace

TEST_CASE("ND4J's element-wise names have its definitions") {
  check_call("round", {f64({2.5, -2.5, 0.5, 0.49999999999999994, -1.4, 4503599627370497, inf})}, {},
             {f64({3, -3, 1, 0, -1, 4503599627370497, inf})}, {.relative = 0});
  check_call("gelu", {f64({-2})}, {}, {f64({-2 / (1 + std::exp(3.404))})});
  for (const double divisor : {3.0, -2.0, 0.1, inf}) {
    const Numbers values{5, -5, 3, 1, 7, 4.5, -1.5, 0, 1e17, 0.25};
    Numbers expected;
    for (const double value : values) expected.push_back(std::remainder(value, divisor));
    check_call("remainder_scalar", {f64(values)}, {.floats = {divisor}}, {f64(expected)},
               {.relative = 0});
  }
  check_call("remainder_scalar", {i64({5, -5, 4})}, {.floats = {3}}, {i64({-1, 1, 1})});
  check_rejected(ErrorCode::division_by_zero, "scalar is 0", "remainder_scalar", {i64({5})},
                 {.floats = {0}});
  check_call("clipbyvalue", {f64({-3, 0, 3}), make_scalar(-1), make_scalar(2)}, {},
             {f64({-1, 0, 2})});
  check_call("assign", {make_matrix({1, 2, 3, 4}), f64({7, 8})}, {}, {make_matrix({7, 8, 7, 8})});
  check_call("leakyreluderivative", {f64({-1, 0, 1})}, {}, {f64({0.01, 1, 1})});
  // -gamma, zeta(2) and -2 zeta(3).
  check_call("polygamma", {f64({0, 1, 2}), f64({1, 1, 1})}, {},
             {f64({-std::numbers::egamma, 1.6449340668482264, -2.4041138063191885})});
  check_rejected(ErrorCode::invalid_argument, "1.5", "polygamma", {f64({1.5}), f64({1})}, {});
}

TEST_CASE("ND4J's prelu aligns its slopes with the axes after the first") {
  const Tensor x = f64({-1, -2, -3, 4}, {{1, 2, 2}});
  check_call("prelu", {x, f64({10, 100})}, {{2}}, {f64({-10, -20, -300, 4}, x.shape())});
  check_call("prelu", {x, f64({10, 100})}, {{1}}, {f64({-10, -200, -30, 4}, x.shape())});
  check_call("prelu", {x, f64({10, 100})}, {{-1}}, {f64({-10, -200, -30, 4}, x.shape())});
  check_call("prelu", {x, f64({1, 2, 3, 4})}, {}, {f64({-1, -4, -9, 4}, x.shape())});
  check_rejected(ErrorCode::out_of_range, "shared axis 3", "prelu", {x, f64({1, 2})}, {{3}});
}

TEST_CASE("ND4J's reductions take its arguments") {
  const Tensor x = make_matrix({3, -4, 0, 12});
  const Numbers norms{13, 13, 19, 13, 12};
  for (std::size_t mode = 0; mode < norms.size(); ++mode)
    check_call("norm", {x}, {.floats = {static_cast<double>(mode)}}, {make_scalar(norms[mode])});
  check_call("norm", {x}, {{1}, {2}}, {f64({7, 12})});
  check_rejected(ErrorCode::invalid_argument, "not 5", "norm", {x}, {.floats = {5}});
  check_call("reduce_sum", {x}, {{2147483647}}, {make_scalar(11)});
  check_call("var", {f64({7})}, {}, {make_scalar(0)});
  check_call("std", {f64({1, 3})}, {}, {make_scalar(std::numbers::sqrt2)});
  check_call("first_index", {x}, {.floats = {0, 0, 2}}, {make_index(1)});
  check_call("last_index", {x}, {{1}, {3.5, 0, 6}}, {i64({0, 0})});

  const Tensor factors = make_matrix({1, 2, 3, 4});
  check_call("cumprod", {factors}, {{0, 0}}, {make_matrix({1, 2, 6, 24})});
  check_call("cumprod", {factors}, {{1, 1, 1}}, {make_matrix({2, 1, 4, 1})});
  check_call("cumsum", {factors, make_index(0)}, {{0, 0}}, {make_matrix({1, 2, 4, 6})});
  check_call("cumprod", {factors}, {{0}}, {make_matrix({1, 2, 3, 8})});
}

TEST_CASE("ND4J's shape ops take its arguments") {
  const Tensor x = make_matrix({1, 2, 3, 4});
  const Tensors columns{make_matrix({1, 3}), make_matrix({2, 4})};
  check_call("split", {x}, {{2, 1}}, columns);
  check_call("split", {make_index(-1), x}, {{2}}, columns);
  check_call("split", {x, make_index(1)}, {{2}}, columns);
  check_call("split", {x}, {{2}}, {make_matrix({1, 2}, 1), make_matrix({3, 4}, 1)});
  check_call("split", {x}, {.attributes = {{"axis", 1}, {"count", 2}}}, columns);
  check_call("reverse", {x}, {}, {x});
  check_call("flip", {x}, {}, {make_matrix({4, 3, 2, 1})});
  check_call("flatten", {x, f64({5})}, {{'c'}}, {f64({1, 2, 3, 4, 5})});
  check_call("flatten", {x}, {{'f'}}, {f64({1, 3, 2, 4})});
  check_call("flatten", {x}, {{0}}, {make_matrix({1, 2, 3, 4}, 1)});
  check_call("squeeze", {x.reshaped({1, 4, 1})}, {{0, 1}}, {x.reshaped({4, 1})});
  check_call("squeeze", {x.reshaped({1, 4, 1})}, {}, {x.reshaped({4})});
  check_call("expand_dims", {x, make_index(-1)}, {}, {x.reshaped({2, 2, 1})});
  check_call("concat", {make_scalar(1), f64({2, 3})}, {{0}}, {f64({1, 2, 3})});
  check_call("shape_of", {x}, {{9}}, {i64({2, 2}).cast(DType::i32)});
  check_call("pad", {f64({1}), i64({1, 2}, {{1, 2}}), make_scalar(9)}, {{0}}, {f64({9, 1, 9, 9})});
  check_call("strided_slice", {x, i64({0, 1}), i64({2, 2})}, {{0, 0, 0, 0, 0}}, {columns[1]});
  check_call("onehot", {i64({1}), make_index(3)}, {}, {f32({0, 1, 0}, {{1, 3}})});
}

TEST_CASE("ND4J's Where and scatters take its arguments") {
  const Tensor x = make_matrix({1, 2, 3, 4});
  const Tensor y = make_matrix({5, 6, 7, 8});
  check_call("Where", {make_mask({1, 0}), x, y}, {}, {make_matrix({1, 2, 7, 8})});
  check_call("where", {make_mask({1, 0}), x, y}, {}, {make_matrix({1, 6, 3, 8})});
  check_call("Where", {make_mask({1, 0, 0, 1}).reshaped({2, 2}), x, y}, {},
             {make_matrix({1, 6, 7, 4})});
  check_call("Where", {make_mask({0, 1, 0, 1, 0, 1}).reshaped({2, 3})}, {},
             {i64({0, 1, 1, 0, 1, 2}, {{3, 2}})});

  const Tensor row = make_matrix({12, 24}, 1);
  check_call("gather_nd", {x, i64({1, 0}, {{1, 2}})}, {.flags = {true}}, {f64({3})});
  check_call("scatter_add", {x, i64({1}, {{1, 1}}), row}, {.flags = {false, true}},
             {make_matrix({1, 2, 15, 28})});
  const std::vector<Numbers> second_rows{{15, 28}, {-9, -20}, {36, 96}, {0.25, 1.0 / 6},
                                         {9, 20},  {4, 6},    {12, 24}};
  for (std::int64_t operation = 0; operation < std::ssize(second_rows); ++operation) {
    const Numbers& updated = second_rows[operation];
    check_call("scatter_update", {x, row}, {{operation, 1, 1, 1, 1}},
               {make_matrix({1, 2, updated[0], updated[1]})});
  }
  check_call("scatter_update", {x, make_matrix({12, 24})}, {{6, 1, 0, 1, 0}},
             {make_matrix({12, 2, 24, 4})});
  gg::DynamicCustomOp::builder("scatter_max").inputs({x, i64({0}), row}).in_place().run();
  check_close(x, make_matrix({12, 24, 3, 4}));
}

TEST_CASE("ND4J's linear algebra takes its arguments") {
  const Tensor b = make_matrix({2, 9});
  check_call("triangular_solve", {make_matrix({2, 0, 1, 4}), b}, {.flags = {true, false}},
             {make_matrix({1, 2})});
  const Tensor a = make_matrix({2, 8, 1, 5});
  check_call("triangular_solve", {a, b}, {.flags = {false}}, {make_matrix({-6.2, 1.8})});
  check_call("triangular_solve", {a, b}, {.flags = {false, true}}, {make_matrix({1, 0.2})});
  check_call("triangular_solve", {a, b}, {.attributes = {{"upper", true}}},
             {make_matrix({-6.2, 1.8})});
  check_call("solve", {a, b}, {.flags = {true}}, {make_matrix({0.5, 1})});
  check_call("lu", {make_matrix({1, 5, 2, 8})}, {},
             {make_matrix({2, 8, 0.5, 1}), i64({1, 0}).cast(DType::i32)});

  const Tensor tall = make_matrix({0, 2, 3, 0, 0, 0}, 3);
  check_call("svd", {tall}, {{0, 0, 16}}, {f64({3, 2})});
  check_call("svd", {tall}, {{0, 1, 16}},
             {f64({3, 2}), make_matrix({0, 1, 1, 0, 0, 0}, 3), make_matrix({1, 0, 0, 1})});
  CHECK(make_call("svd", {tall}, {{1, 1, 16}}).run()[1].shape() == gg::Shape{3, 3});

  const Tensor x = make_matrix({1, 2, 3, 4});
  const Tensor spread = f64({1, 0, 0, 0, 0, 2, 0, 0, 0, 0, 3, 0, 0, 0, 0, 4}, {{2, 2, 2, 2}});
  check_call("diag", {x}, {}, {spread});
  check_call("diag", {x.reshaped({1, 4})}, {}, {spread.reshaped({4, 4})});
  check_call("diag_part", {spread}, {}, {x});
  check_rejected(ErrorCode::shape_mismatch, "'diagonal'", "diag_part", {spread.reshaped({4, 2, 2})},
                 {});
}

TEST_CASE("ND4J's window ops take its arguments") {
  const Tensor x = make_image({1, 2, 3, 4, 5, 6});
  const Tensor weights = f64({1, 10}, {{1, 2, 1, 1}});
  check_call("conv2d", {x, weights, f64({100}, {{1, 1}})}, {{1, 2, 1, 2, 0, 0, 1, 1, 2}},
             {make_image({110, 132, 154})});
  // Two windows of one pixel span 4 of the 6, so the padding is -1.
  check_call("maxpool2d", {x}, {{1, 1, 1, 3, 0, 0, 1, 1, 1}}, {make_image({2, 5})});
  check_call("conv2d", {x, make_image({1})}, {{0, 0, 1, 3, 0, 0, 1, 1, 1}}, {make_image({2, 5})});

  const Tensor columns = f64({0, 2, 4, 1, 3, 5, 2, 4, 6}, {{1, 1, 1, 3, 1, 3}});
  check_call("im2col", {x}, {{1, 3, 1, 2, 0, 1, 1, 1, 0}}, {columns});
  check_call("im2col", {x}, {{1, 3, 1, 2, 0, 0, 1, 1, 1}, {9}},
             {f64({1, 3, 5, 2, 4, 6, 3, 5, 9}, columns.shape())});
  const Tensor sums = make_image({1, 4, 3, 8, 5, 6});
  check_call("col2im", {columns}, {{1, 2, 0, 1, 1, 6, 1, 1, 0}}, {sums});
  check_call("col2im", {columns}, {{1, 2, 0, 1, 1, 7, 1, 1, 0}},
             {make_image({1, 4, 3, 8, 5, 6, 0})});
  check_call("im2col_bp", {x, columns}, {{1, 3, 1, 2, 0, 1, 1, 1, 0}}, {sums});
  check_rejected(ErrorCode::invalid_argument, "must be from 1", "im2col", {x},
                 {{1, 3, 0, 2, 0, 1, 1, 1, 1}});
}

TEST_CASE("ND4J's softmax loss takes one-hot integers and a row of weights") {
  check_call(
      "softmax_cross_entropy_loss",
      {make_matrix({0, 0, 0, std::log(3)}), make_matrix({2, 1}, 1), i64({1, 0, 1, 0}, {{2, 2}})},
      {{0}, {0}}, {f64({std::log(4), std::log(4)})});
}

TEST_CASE("batchnorm_bp treats the statistics as those of the batch") {
  const Tensor zero = f64({0});
  check_call("batchnorm_bp", {make_matrix({1, 3}), f64({2}), f64({1}), make_matrix({1, 0})},
             {{0, 0}, {1e-5}}, {make_matrix({0, 0}), zero, zero}, {.absolute = 1e-5});
  // With a deviation of 2, x normalizes to (-1, -0.5, 1.5). The gradient has the mean 1, and its
  // product with those the mean -1.
  check_call("batchnorm_bp",
             {make_matrix({0, 1, 5}, 3), f64({2}), f64({3}), f64({4}), f64({7}),
              make_matrix({3, 0, 0}, 3)},
             {{1, 1, 1}, {1}}, {make_matrix({2, -3, 1}, 3), zero, zero, f64({-3}), f64({3})});
}

TEST_CASE("backward forms take the gradient where ND4J has it") {
  const Tensor x = make_matrix({1, 2, 3, 4});
  const Tensor upstream = f64({10, 20});
  const Tensor by_row = make_matrix({10, 10, 20, 20});
  check_call("reduce_sum_bp", {x, upstream, i64({1})}, {}, {by_row});
  check_call("reduce_sum_bp", {x, i64({1}), upstream}, {}, {by_row});
  check_call("reduce_mean_bp", {x, f64({8})}, {}, {make_matrix({2, 2, 2, 2})});
  check_call("concat_bp", {f64({1}), f64({2}), upstream, make_index(0)}, {.flags = {true}},
             {f64({10}), f64({20})});
  check_call("strided_slice_bp", {f64({1, 2, 3}), upstream, i64({0}), i64({3}), i64({2})},
             {{0, 0, 0, 0, 0}}, {f64({10, 0, 20})});
  check_call("cumsum_bp", {f64({1, 2}), i64({0}), upstream}, {{0, 0}}, {f64({30, 20}), i64({1})});
  check_call("Pow_bp", {f64({2}), f64({3}), f64({1})}, {},
             {f64({12}), f64({8 * std::numbers::ln2})});
  check_rejected(ErrorCode::dtype_mismatch, "floating-point", "add_bp",
                 {i64({1}), i64({1}), i64({1})}, {});
}

TEST_CASE("backward forms follow ND4J at kinks and ties") {
  const Tensor x = f64({-1, 0, 1});
  const Tensor ones = f64({1, 1, 1});
  check_call("lrelu_bp", {x, ones}, {.floats = {0.5}}, {f64({0.5, 1, 1})});
  check_call("elu_bp", {x, ones}, {.floats = {2}}, {f64({2 * std::exp(-1), 1, 1})});
  check_call("prelu_bp", {x.reshaped({1, 3}), f64({0.5}), ones.reshaped({1, 3})}, {{1}},
             {make_matrix({0.5, 1, 1}, 1), f64({-1})});
  check_call("maximum_bp", {x, f64({0}), ones}, {}, {f64({0, 1, 1}), f64({2})});
  check_call("minimum_bp", {x, f64({0, 0, 0}), ones}, {}, {f64({1, 1, 0}), f64({0, 1, 1})});
  const Tensor tied = make_matrix({5, 5, 1, 5});
  check_call("reduce_max_bp", {tied, make_scalar(2)}, {}, {make_matrix({2, 0, 0, 0})});
  check_call("reduce_min_bp", {tied, f64({2, 3})}, {{0}}, {make_matrix({0, 3, 2, 0})});
}

TEST_CASE("ND4J's attention and its backward form take a mask") {
  // The scores are 0 and ln 3, so the weights are 1/4 and 3/4.
  const Tensor query = f64({1}, {{1, 1, 1}});
  const Tensor keys = f64({0, std::log(3)}, {{1, 1, 2}});
  const Tensor values = f64({4, 8}, {{1, 1, 2}});
  const auto make_row = [](const Numbers& row) { return f64(row, {{1, 1, row.size()}}); };
  check_call("dot_product_attention", {query, keys, values, make_matrix({0, 0}, 1)}, {{0, 0}},
             {make_row({7})});
  check_call("dot_product_attention_bp", {query, keys, values, make_row({1})}, {{0}},
             {make_row({0.75 * std::log(3)}), make_row({-0.75, 0.75}), make_row({0.25, 0.75})});
  check_call("dot_product_attention_bp",
             {query, keys, values, make_row({1}), make_matrix({1, 0}, 1)}, {{1}},
             {make_row({0}), make_row({0, 0}), make_row({1, 0})});
  const Tensor one = make_row({1});
  const Tensors gradients = make_call("multi_head_dot_product_attention_bp",
                                      {query, keys, values, one, one, one, make_matrix({1}, 1), one,
                                       make_matrix({0, 1}, 1)},
                                      {{1}})
                                .run();
  REQUIRE(gradients.size() == 7);
  check_close(gradients[6], make_matrix({8}, 1));
}

TEST_CASE("dropout and dropout_bp draw the same mask from the same seed") {
  const Tensor ones = Tensor::ones({4000});
  const gg::OpArguments arguments{{7}, {0.25}};
  const Tensor mask = make_call("dropout", {ones}, arguments).run()[0];
  const Numbers values = mask.to_vector<double>();
  CHECK(std::ranges::count(values, 0) + std::ranges::count(values, 4) == 4000);
  CHECK(std::abs(std::ranges::count(values, 4) - 1000) < 140);  // Five standard deviations.
  for (int i = 0; i < 2; ++i)
    check_close(make_call("dropout_bp", {ones, ones}, arguments).run()[0], mask);
  CHECK(make_call("dropout", {ones}, {{8}, {0.25}}).run()[0].to_vector<double>() != values);
  check_rejected(ErrorCode::invalid_argument, "seed", "dropout_bp", {ones, ones}, {{0}, {0.25}});
}

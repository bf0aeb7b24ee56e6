// Tensors and plain numbers as operands, and the logical operators.

#include "support.h"

namespace {

using gg::ErrorCode;

constexpr Tolerance exact{.relative = 0};

Tensor make_bools(const Numbers& values) { return f64(values).cast(DType::boolean); }

TEST_CASE("&&, || and ! are element-wise") {
  FedGraph fed;
  const Variable x = fed.feed(f32({0, 1, 2, 3}));
  fed.check(x > 0 && x < 3, make_bools({0, 1, 1, 0}));
  fed.check(x < 1 || x > 2, make_bools({1, 0, 0, 1}));
  fed.check(!(x > 1), make_bools({1, 1, 0, 0}));
  fed.check(true && x > 1 && make_bools({1, 0, 1, 0}), make_bools({0, 0, 1, 0}));
  check_error(ErrorCode::dtype_mismatch, {"bool", "operand_test.cc"}, [&] { x&& x; });
}

TEST_CASE("any op takes a tensor as an operand") {
  FedGraph fed;
  const Variable x = fed.feed(f64({1, 2}));
  const Tensor matrix = f64({1, 2, 3, 4}, {{2, 2}});
  const Tensor offset = f64({10, 20});
  fed.check(x + offset, f64({11, 22}));
  fed.check(offset / x, f64({10, 10}));
  fed.check(2 * offset - gg::sum(matrix) + x, f64({11, 32}));
  fed.check(gg::matmul(matrix, x), f64({5, 11}));
  fed.check(gg::solve(matrix, gg::expand_dims(x, 1)), f64({0, 0.5}, {{2, 1}}), {.absolute = 1e-12});
  fed.check(gg::mean_squared_error(x, offset), f64({202.5}, gg::Shape{}));
  fed.check(gg::gather(offset, gg::cast(2 - x, DType::i64)), f64({20, 10}));
  fed.check(gg::where(make_bools({0, 1}), offset, x), f64({1, 20}));
  fed.check(gg::einsum("ij,j->i", {matrix, x}), f64({5, 11}));
  fed.check(gg::concat({x, offset}), f64({1, 2, 10, 20}));
  fed.check(gg::gradients(gg::sum(gg::matmul(matrix, x)), {x})[0], f64({4, 6}));
  check_close(gg::eval(offset + matrix), f64({11, 22, 13, 24}, {{2, 2}}));
  fed.check(
      gg::cond(
          gg::sum(x) > 0, [&] { return Variables{x * offset}; }, [&] { return Variables{x}; })[0],
      f64({10, 40}));
}

TEST_CASE("a tensor operand is copied, is saved, and keeps its dtype") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {2});
  Tensor offset = f32({10, 20});
  (x + offset).named("y");
  offset.mutable_at<float>(0) = 0;
  const Graph loaded = save_and_load(graph);
  check_value(loaded["y"], f32({11, 22}), {{loaded["x"], f32({1, 2})}});
  check_error(ErrorCode::dtype_mismatch, {"f32 and f64", "operand_test.cc"},
              [&] { x + f64({1, 2}); });
  check_error(ErrorCode::invalid_argument, {"undefined"}, [&] { x + Tensor(); });
  check_error(ErrorCode::invalid_argument, {"graph.constant(tensor)"},
              [&] { gg::layers::dense("dense", Tensor::ones({2, 2}), 3); });
}

TEST_CASE("a list of operands may hold plain numbers") {
  Graph graph;
  const Variable v = graph.placeholder("v", DType::f64, {"batch"});
  const gg::Feeds feeds{{v, f64({1, 2})}};
  check_value(gg::stack({v[0], 0.1}), f64({1, 0.1}), feeds, exact);
  check_value(gg::stack({0, v}, 1), f64({0, 1, 0, 2}, {{2, 2}}), feeds);
  check_value(gg::concat({0.1, v, 3}), f64({0.1, 1, 2, 3}), feeds, exact);
  const Variable column = v[{{}, gg::new_axis}];
  CHECK(gg::concat({column, 1}, -1).shape() == gg::Shape{"batch", 2});
  check_value(gg::concat({column, 1}, -1), f64({1, 1, 2, 1}, {{2, 2}}), feeds);
  check_value(gg::mean_n({v, 3}), f64({2, 2.5}), feeds);
  check_value(gg::maximum_n({v, 1.5}), f64({1.5, 2}), feeds);
  check_value(gg::gradients(gg::sum(gg::square(gg::stack({v, 5.0}))), {v})[0], f64({2, 4}), feeds);
  check_error(ErrorCode::invalid_argument, {"must be a variable"}, [&] { gg::stack({1.0, 2.0}); });
  check_error(ErrorCode::dtype_mismatch, {"0.5"}, [&] { gg::stack({gg::argmax(v), 0.5}); });
}

TEST_CASE("a constant from a number takes the other operand's dtype") {
  FedGraph fed;
  const Variable wide = fed.feed(f64({1}));
  const Variable narrow = fed.feed(f32({1}));
  const Variable integer = fed.feed(i64({3}));
  const Variable tenth = fed.graph.constant(0.1);
  CHECK(fed.eval(tenth).item<double>() == 0.1);
  fed.check(tenth * wide, f64({0.1}), exact);
  fed.check(tenth * narrow, f32({0.1}), exact);
  CHECK((tenth * narrow).dtype() == DType::f32);
  fed.check(gg::sqrt(tenth * 40) * fed.graph.constant(2) * narrow, f32({4}));
  fed.check(fed.graph.constant(2) * wide, f64({2}));
  fed.check(fed.graph.constant(3) * 0.5 * narrow, f32({1.5}));
  fed.check(fed.graph.constant(2.0) * integer, i64({6}));
  fed.check(gg::full(narrow, tenth), f32({0.1}));
  fed.check(gg::gradients(gg::sum(3 * narrow * tenth), {tenth})[0], f64({3}, gg::Shape{}));
  check_error(ErrorCode::dtype_mismatch, {"0.1", "i64"}, [&] { tenth* integer; });
  check_error(ErrorCode::dtype_mismatch, {"f64 and f32"}, [&] { tenth * wide * narrow; });
  check_error(ErrorCode::dtype_mismatch, {"f32 and f64"},
              [&] { fed.graph.constant(0.1, DType::f32) * wide; });
}

TEST_CASE("where of two numbers is exact in an integer expression") {
  FedGraph fed;
  const Variable counts = fed.feed(i64({1, -1}));
  const Variable choice = gg::where(counts > 0, 16777217, 2);  // The first is not an f32.
  fed.check(choice + counts, i64({16777218, 1}), exact);
  fed.check(gg::cast(choice, DType::i32), i64({16777217, 2}), exact);
  check_error(ErrorCode::dtype_mismatch, {"0.5", "i64"},
              [&] { gg::where(counts > 0, 0.5, 1) + counts; });
}

TEST_CASE("converted operands work in a loop, under vmap and in a saved graph") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f64, {"batch", 2});
  const Tensor mask = make_bools({1, 0});
  const auto scale_row = [&](const Variable& row) { return row * gg::where(mask, 0.1, 0.2); };
  const Variable mapped =
      gg::vmap([&](const Variables& rows) { return Variables{scale_row(rows[0])}; }, {x})[0];
  const Variable looped =
      gg::while_loop([](const Variables& carries) { return carries[0] < 2; },
                     [&](const Variables& carries) {
                       return Variables{carries[0] + 1, carries[1] + scale_row(x[carries[0]])};
                     },
                     {graph.constant(0), gg::zeros_like(x[0])})[1];
  graph.set_outputs({mapped, looped, gg::gradients(gg::sum(looped), {x})[0]});
  const Graph loaded = save_and_load(graph);
  const gg::Feeds feeds{{loaded["x"], f64({1, 2, 0, 0}, {{2, 2}})}};
  check_value(loaded.outputs()[0], f64({0.1, 0.4, 0, 0}, {{2, 2}}), feeds, exact);
  check_value(loaded.outputs()[1], f64({0.1, 0.4}), feeds, exact);
  check_value(loaded.outputs()[2], f64({0.1, 0.2, 0.1, 0.2}, {{2, 2}}), feeds, exact);
}

TEST_CASE("where of two numbers is exact in an f64 expression") {
  FedGraph fed;
  const Variable wide = fed.feed(f64({1, -1}));
  const Variable narrow = fed.feed(f32({1, -1}));
  const Variable ones = fed.feed(f64({1, 1}));
  const Tensor expected = f64({0.1, 0.2});
  fed.check(gg::where(wide > 0 && narrow > 0, 0.1, 0.2), expected, exact);
  CHECK(gg::where(narrow > 0, 0.1, 0.2).dtype() == DType::f32);
  for (const Variable& condition : {wide > 0, narrow > 0, fed.feed(make_bools({1, 0}))}) {
    const Variable choice = gg::where(condition, 0.1, 0.2);
    fed.check(choice * ones, expected, exact);
    fed.check(gg::cast(choice, DType::f64), expected, exact);
    fed.check(ones * gg::where(condition, choice / 2, 1e300), f64({0.05, 1e300}), exact);
    fed.check(gg::exp(0.6 - choice) * ones, f64({std::exp(0.5), std::exp(0.4)}), {1e-14});
    fed.check(choice * narrow, f32({0.1, -0.2}), exact);
    CHECK((choice * narrow).dtype() == DType::f32);
    fed.check(gg::gradients(gg::sum(choice * wide), {choice})[0], f64({1, -1}));
    const Variable product = choice * wide;
    fed.check(gg::gradients(gg::sum(product), {wide})[0], expected, exact);
    fed.check(gg::cond(
                  gg::sum(ones) > 0, [&] { return Variables{choice * ones}; },
                  [&] { return Variables{ones}; })[0],
              expected, exact);
    // An explicit cast rounds, as it does for any other variable.
    fed.check(gg::cast(gg::cast(choice, DType::f32), DType::f64), f32({0.1, 0.2}), exact);
  }
}

}  // namespace

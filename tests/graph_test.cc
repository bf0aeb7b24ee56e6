// Building graphs: tensors, shapes, names and the errors at the user's line.

#include <sstream>
#include <utility>

#include "support.h"

using gg::ErrorCode;

template <class T>
concept HasValues = requires(T&& tensor) { std::forward<T>(tensor).template values<float>(); };
static_assert(HasValues<const Tensor&> && !HasValues<Tensor>,
              "a span into a temporary would dangle");

TEST_CASE("a tensor copies, shares or borrows its elements as asked") {
  std::vector<float> numbers{1, 2, 3, 4};
  const Tensor copied = Tensor::from(numbers, {numbers.size() / 2, 2});
  const Tensor borrowed = Tensor::borrow(numbers, {2, 2});
  const Tensor cloned = borrowed.clone();
  numbers[3] = 9;
  CHECK(borrowed.data() == numbers.data());
  CHECK(to_string(borrowed.rows(1, 2)) == "f32[1, 2] {3, 9}");
  CHECK(to_string(copied) == "f32[2, 2] {1, 2, 3, 4}");
  std::ostringstream printed;
  printed << copied << ' ' << copied.shape() << ' ' << copied.dtype() << ' ' << 7;
  CHECK(printed.str() == "[[1. 2.]\n [3. 4.]] [2, 2] f32 7");
  CHECK(to_string(cloned) == to_string(copied));
  CHECK(Tensor::zeros({0, 3}).shape() == gg::Shape{0, 3});
  CHECK(Tensor::from(std::vector{true, false}).to_vector<int>() == std::vector{1, 0});
  CHECK(gg::Float16(1.5F).bits == 0x3e00);
  CHECK(gg::BFloat16(1.5F).bits == 0x3fc0);

  check_error(ErrorCode::shape_mismatch, {"[3]", "not 4"}, [&] { Tensor::from(numbers, {3}); });
  check_error(ErrorCode::dtype_mismatch, {"f32", "f64"}, [&] { copied.values<double>(); });
  check_error(ErrorCode::shape_mismatch, {"one element"}, [&] { copied.item<float>(); });
  check_error(ErrorCode::invalid_argument, {"const"},
              [&] { Tensor::borrow(std::as_const(numbers), {4}).mutable_data(); });
  check_error(ErrorCode::out_of_range, {"2^48"}, [] { Tensor::zeros({1LL << 40, 1LL << 40}); });
  check_error(ErrorCode::out_of_memory, {"cannot allocate"},
              [] { Tensor::uninitialized({1LL << 47}); });
}

TEST_CASE("named and unknown dimensions flow through shape rules") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 3, 8, 8});
  const Variable w = graph.parameter("w", {4, 3, 3, 3}, gg::init::he());
  const Variable features = gg::flatten(gg::max_pool(gg::conv(x, w, {.padding = 1})));
  CHECK(to_string(features.shape()) == "[batch, 64]");
  CHECK(to_string(gg::reshape(x, {-1, 192}).shape()) == "[batch, 192]");
  CHECK(to_string(gg::reshape(x, {"batch", -1, 2}).shape()) == "[batch, 96, 2]");
  CHECK(to_string(gg::concat({features, features}).shape()) == "[?, 64]");
  CHECK(to_string(gg::gradients(gg::mean(features), {x})[0].shape()) == "[batch, 3, 8, 8]");

  const Variable anything = graph.placeholder("anything", DType::f32, gg::Shape::unknown());
  const Variable gradient = gg::gradients(gg::mean(gg::square(anything + 1), -1), {anything})[0];
  CHECK(to_string(gradient.shape()) == "[...]");
  check_value(gradient, f64({2, 3}, {{1, 2}}), {{anything, f32({1, 2}, {{1, 2}})}});
}

TEST_CASE("an invalid op throws where the node is added, and leaves the graph usable") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 3});
  const Variable w = graph.parameter("w", Tensor::ones({4, 2}));
  const Variable labels = graph.placeholder("labels", DType::i64, {"batch"});
  const auto format_location = [](std::source_location at = std::source_location::current()) {
    return "graph_test.cc:" + std::to_string(at.line());
  };
  // clang-format off
  check_error(ErrorCode::shape_mismatch, {"matmul", "x: f32[batch, 3]", "w: f32[4, 2]", format_location()}, [&] { gg::matmul(x, w); });
  check_error(ErrorCode::shape_mismatch, {"add", "do not broadcast", format_location()}, [&] { x + w; });
  check_error(ErrorCode::dtype_mismatch, {"multiply", "f32 and i64", format_location()}, [&] { x * labels; });
  check_error(ErrorCode::out_of_range, {"no axis 2", format_location()}, [&] { gg::variance(x, 2); });
  check_error(ErrorCode::dtype_mismatch, {"0.5", "i64", format_location()}, [&] { labels * 0.5; });
  // clang-format on
  check_error(ErrorCode::dtype_mismatch, {"exp", "floating-point"}, [&] { gg::exp(labels); });
  check_error(ErrorCode::shape_mismatch, {"reshape", "do not fill"},
              [&] { gg::reshape(w, {3, -1}); });
  check_error(ErrorCode::shape_mismatch, {"squared_error", "[4]"},
              [&] { gg::mean_squared_error(gg::sum(w, 1, {true}), gg::sum(w, 1)); });
  check_error(ErrorCode::invalid_argument, {"another graph", "stranger"},
              [&] { x + Graph().placeholder("stranger", DType::f32, {}); });
  check_error(ErrorCode::invalid_argument, {"undefined"}, [&] { x + Variable(); });
  check_error(ErrorCode::already_exists, {"'w'", "f32[4, 2]"},
              [&] { graph.placeholder("w", DType::f32, {}); });
  check_error(ErrorCode::already_exists, {"'x'"}, [&] { (x + 1).named("x"); });
  check_error(ErrorCode::invalid_argument, {"UTF-8"}, [&] { (x + 1).named("\xff"); });
  check_error(ErrorCode::not_found, {"'y'", "labels"}, [&] { graph["y"]; });
  check_error(ErrorCode::not_found, {"frobnicate"}, [&] { gg::call_op("frobnicate", {x}); });
  check_error(ErrorCode::not_differentiable, {"labels"}, [&] { gg::gradients(x, {labels}); });
  check_error(ErrorCode::shape_mismatch, {"upstream"}, [&] { gg::gradients(x, {x}, w); });
  check_error(ErrorCode::shape_mismatch, {"carry 0", "f32[4, 2]"}, [&] {
    gg::scan([](const Variables& carries,
                const Variables&) { return gg::ScanResult{{gg::sum(carries[0])}}; },
             {w}, {}, {.length = 2});
  });
  check_value(gg::sum(x * 2), Tensor::scalar(12.0), {{x, f32({1, 2, 3}, {{1, 3}})}});
}

TEST_CASE("names, scopes and kinds") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {});
  {
    const gg::NameScope outer(graph, "encoder");
    const gg::NameScope inner(graph, "layer");
    (x * graph.parameter("w", Tensor::scalar(2.0F))).named("out");
  }
  CHECK(graph["encoder/layer/w"].is_trainable());
  CHECK(graph["encoder/layer/out"].kind() == gg::VariableKind::op_output);
  CHECK_FALSE(graph.state("count", Tensor::scalar(0)).is_trainable());
  CHECK(graph.constant(Tensor::scalar(1)).kind() == gg::VariableKind::constant);
  CHECK(x.named("alias").name() == "alias");
  CHECK(graph["x"].is(x));
  const Variable unnamed = x + 1;
  CHECK(graph[unnamed.name()].is(unnamed));
}

TEST_CASE("parameters can be read, set, cloned and copied by name") {
  Graph graph;
  const Variable w = graph.parameter("w", f32({1, 2}));
  const Graph copy = graph.clone();
  Tensor read = w.value();
  read.mutable_values<float>()[0] = 7;
  check_close(w.value(), f64({1, 2}));
  w.set_value(read);
  check_close(w.value(), f64({7, 2}));
  check_close(copy["w"].value(), f64({1, 2}));
  check_error(ErrorCode::shape_mismatch, {"w: f32[2]", "f32[3]"},
              [&] { w.set_value(f32({1, 2, 3})); });

  Graph other;
  other.parameter("w", f32({5, 6}));
  other.parameter("b", f32({0}));
  CHECK(graph.copy_parameters_from(other) == 1);
  check_close(w.value(), f64({5, 6}));
  w.set_value(read);
  graph.parameter("b", f32({0, 0}));
  check_error(ErrorCode::shape_mismatch, {"b: f32[1]", "b: f32[2]"},
              [&] { graph.copy_parameters_from(other); });
  check_close(w.value(), f64({7, 2}));
}

TEST_CASE("initializers have the stated variance, and depend on the seed and the name") {
  const auto draw_parameter = [](std::uint64_t seed, const char* name) {
    return Graph(seed).parameter(name, {8}, gg::init::normal()).value().to_vector<float>();
  };
  CHECK(draw_parameter(0, "a") == draw_parameter(0, "a"));
  CHECK(draw_parameter(0, "a") != draw_parameter(0, "b"));
  CHECK(draw_parameter(0, "a") != draw_parameter(1, "a"));
  Graph graph;
  const auto check_variance = [](const Variable& w, double expected) {
    check_value(gg::variance(w), Tensor::scalar(expected), {}, {.relative = 0.03});
  };
  check_variance(graph.parameter("dense", {100, 400}, gg::init::xavier()), 2.0 / 500);
  check_variance(graph.parameter("relu", {100, 400}, gg::init::he(), DType::f64), 2.0 / 100);
  check_variance(graph.parameter("conv", {200, 20, 3, 3}, gg::init::he()), 2.0 / 180);
  check_variance(graph.parameter("uniform", {40'000}, gg::init::uniform(1, 3)), 1.0 / 3);
}

TEST_CASE("gradients are zeros where the result does not depend on the variable") {
  Graph graph;
  const Variable w = graph.parameter("w", f32({3}));
  const Variable unused = graph.parameter("unused", f32({1, 2}));
  const Variables found = gg::gradients(w * gg::stop_gradient(w), {w, unused});
  check_value(found[0], f64({3}));
  check_value(found[1], f64({0, 0}));
}

TEST_CASE("a very deep chain overflows no stack") {
  FedGraph fed;
  const Variable x = fed.feed(f64({1}));
  Variable y = x;
  constexpr int depth = 100'000;
  for (int i = 0; i < depth; ++i) y = y * (1 + 1e-5);
  check_close(fed.eval(gg::gradients(y, {x})[0]), f64({std::pow(1 + 1e-5, depth)}),
              {.relative = 1e-9});
}

// Editing and printing graphs.

#include "training/references.h"

using gg::ErrorCode;

namespace {

/// loss = sum(x * "body/w" * "head/w"), with a product that the loss does not need.
Graph make_two_layer_graph() {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch"});
  const Variable hidden = (x * graph.parameter("body/w", f32({2}))).named("hidden");
  gg::sum(hidden * graph.parameter("head/w", f32({3}))).named("loss");
  (hidden * graph.parameter("bodyguard", f32({7}))).named("unused");
  return graph;
}

gg::Feeds make_unit_feeds(const Graph& graph) { return {{graph["x"], f32({1})}}; }

std::vector<std::string> get_names(const Variables& variables) {
  std::vector<std::string> names;
  for (const Variable& variable : variables) names.push_back(variable.name());
  return names;
}

}  // namespace

TEST_CASE("renaming keeps plans and optimizer state") {
  const auto train_two_steps = [](bool renames) {
    const Graph graph = make_two_layer_graph();
    const gg::Momentum momentum{.learning_rate = 0.1};
    const gg::Executor executor(graph);
    const Variable hidden = graph["hidden"];
    executor.run({hidden}, make_unit_feeds(graph));
    gg::Trainer(graph["loss"], momentum).step(make_unit_feeds(graph));
    if (renames) gg::rename(graph["body/w"], "trunk/gain");
    CHECK(graph.contains("body/w") != renames);
    check_close(executor.run({hidden}, make_unit_feeds(graph))[0], f64({1.7}));
    const Graph loaded = save_and_load(graph);
    gg::Trainer(loaded["loss"], momentum).step(make_unit_feeds(loaded));
    return loaded[renames ? "trunk/gain" : "body/w"].value();
  };
  // The velocity is 0.9 * 3 + 2.8.
  for (const bool renames : {false, true}) check_close(train_two_steps(renames), f64({1.7 - 0.55}));

  const Graph graph = make_two_layer_graph();
  check_error(ErrorCode::already_exists, {"'x' is taken"}, [&] { gg::rename(graph["loss"], "x"); });
  check_error(ErrorCode::invalid_argument, {"empty"}, [&] { gg::rename(graph["loss"], ""); });
  CHECK(graph["loss"].name() == "loss");
}

TEST_CASE("freezing affects existing trainers, and is saved") {
  const Graph graph = make_two_layer_graph();
  gg::Trainer trainer(graph["loss"], gg::Sgd{.learning_rate = 0.5});
  const Variables body = gg::weights_of(graph, "body");
  CHECK(get_names(body) == std::vector<std::string>{"body/w"});
  const Variable weights = gg::concat({graph["body/w"], graph["head/w"]});

  gg::freeze(body);
  trainer.step(make_unit_feeds(graph));
  check_value(weights, f64({2, 2}));
  const Graph loaded = save_and_load(graph);
  CHECK_FALSE(loaded["body/w"].is_trainable());
  gg::unfreeze(gg::weights_of(loaded));
  CHECK(loaded["body/w"].is_trainable());

  gg::unfreeze(body);
  trainer.step(make_unit_feeds(graph));
  check_value(weights, f64({1, 1}));
  gg::freeze(graph.parameters());
  check_error(ErrorCode::not_differentiable, {"no trainable parameter"},
              [&] { trainer.step(make_unit_feeds(graph)); });
}

TEST_CASE("a scope ends at a slash, or else at a dot") {
  Graph graph;
  for (const char* name : {"net.1.weight", "net.1.bias", "net.10.weight", "head/w", "head.old/w"})
    graph.parameter(name, f32({1}));
  using Names = std::vector<std::string>;
  for (const char* scope : {"net.1", "net.1."})
    CHECK(get_names(gg::weights_of(graph, scope)) == Names{"net.1.weight", "net.1.bias"});
  CHECK(gg::weights_of(graph, "net").size() == 3);
  CHECK(get_names(gg::weights_of(graph, "head")) == Names{"head/w"});
  check_error(ErrorCode::not_found, {"under 'ne'"}, [&] { gg::weights_of(graph, "ne"); });
}

TEST_CASE("the error for an unknown name suggests candidates") {
  Graph graph = make_two_layer_graph();
  check_error(ErrorCode::not_found, {"it has [x, body/w, hidden,"}, [&] { graph["input"]; });
  for (int i = 0; i < 30; ++i) graph.parameter("layer" + std::to_string(i), f32({1}));
  graph.parameter("classifier.weight", f32({1}));
  check_error(ErrorCode::not_found,
              {"inputs are [x]", "outputs [loss, unused]", "did you mean 'classifier.weight'?"},
              [&] { graph["classifier/weights"]; });
}

TEST_CASE("an initializer must return the requested type") {
  Graph graph;
  const auto make_fixed_initializer = [](const Tensor& value) {
    return [=](const gg::TensorType&, std::uint64_t) { return value; };
  };
  check_error(ErrorCode::invalid_argument, {"'w' has an empty initializer"},
              [&] { graph.parameter("w", {2}, {}); });
  check_error(ErrorCode::shape_mismatch, {"must give f32[2], not f32[3]"},
              [&] { graph.parameter("w", {2}, make_fixed_initializer(f32({1, 2, 3}))); });
  check_error(ErrorCode::dtype_mismatch, {"must give f32[2], not f64[2]"},
              [&] { graph.parameter("w", {2}, make_fixed_initializer(f64({1, 2}))); });
  CHECK_FALSE(graph.contains("w"));
}

TEST_CASE("only weights can be unfrozen") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 2});
  gg::Trainer(gg::sum(gg::layers::batch_norm("norm", x)), gg::Adam{});
  CHECK(get_names(gg::weights_of(graph)) == std::vector<std::string>{"norm/scale", "norm/offset"});
  gg::freeze(gg::weights_of(graph));
  check_error(ErrorCode::invalid_argument, {"norm/mean", "running statistic"},
              [&] { gg::unfreeze(graph.parameters()); });
  CHECK_FALSE(graph["norm/scale"].is_trainable());
  check_error(ErrorCode::invalid_argument, {"not a parameter"}, [&] { gg::freeze({x}); });
  check_error(ErrorCode::not_found, {"under 'nrom'"}, [&] { gg::weights_of(graph, "nrom"); });
}

TEST_CASE("a trained graph in another float type can be saved and trained further") {
  const Graph graph = make_two_layer_graph();
  const gg::Momentum momentum{.learning_rate = 0.125, .momentum = 0.5};
  gg::Trainer(graph["loss"], momentum)
      .fit(make_unit_feeds(graph), {.progress = gg::Progress::silent});
  for (const DType dtype : {DType::f64, DType::f16}) {
    const Graph converted = save_and_load(gg::with_float_type(graph, dtype));
    CHECK(converted["loss"].dtype() == dtype);
    gg::Trainer trainer(converted["loss"], momentum);
    trainer.step({{converted["x"], f32({1}).cast(dtype)}});
    // State that was cast to f16 is reinitialized.
    const double velocity = dtype == DType::f64 ? 0.5 * 3 + 2.75 : 2.75;
    check_close(converted["body/w"].value(), f64({1.625 - 0.125 * velocity}));
  }
  check_close(graph["body/w"].value(), f64({1.625}));
  check_error(ErrorCode::dtype_mismatch, {"i32"}, [&] { gg::with_float_type(graph, DType::i32); });
}

TEST_CASE("extract keeps only what the outputs need") {
  Graph graph = make_two_layer_graph();
  gg::Trainer(graph["loss"], gg::Adam{});
  const Graph subgraph = gg::extract({graph["loss"]});
  CHECK(get_names(subgraph.parameters()) == std::vector<std::string>{"body/w", "head/w"});
  CHECK(get_names(subgraph.outputs()) == std::vector<std::string>{"loss"});
  graph["body/w"].set_value(f32({0}));
  const Graph loaded = save_and_load(subgraph);
  check_value(loaded["loss"], f64({6}, gg::Shape{}), make_unit_feeds(loaded));

  const Graph head = gg::extract({graph["loss"]}, {graph["hidden"]});
  CHECK(get_names(head.placeholders()) == std::vector<std::string>{"hidden"});
  CHECK(get_names(head.parameters()) == std::vector<std::string>{"head/w"});
  check_value(head["loss"], f64({9}, gg::Shape{}), {{head["hidden"], f32({1, 2})}});

  const auto add = [&](const Variables& total, const Variables& element) {
    return gg::ScanResult{.carries = {total[0] + graph["head/w"] * element[0]}};
  };
  const Graph loop = gg::extract(gg::scan(add, {graph.constant(f32({0}))}, {graph["x"]}).carries);
  check_value(loop.outputs()[0], f64({9}), {{loop["x"], f32({1, 2})}});
  CHECK(contains_phrase(gg::to_dot(loop), "subgraph cluster_"));

  check_error(ErrorCode::invalid_argument, {"another graph"},
              [&] { gg::extract({graph["loss"], subgraph["loss"]}); });
  check_error(ErrorCode::invalid_argument, {"at least one"}, [&] { gg::extract({}); });
}

TEST_CASE("a summary lists variables and totals") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 784});
  const Variable product = gg::matmul(x, graph.parameter("é", Tensor::zeros({784, 10})));
  graph.set_outputs({(product + graph.state("two\nlines", Tensor::zeros({10}))).named("y")});
  CHECK(gg::summary(graph) == R"(name          kind         type             values
x             placeholder  f32[batch, 784]
é             parameter    f32[784, 10]      7,840
two\x0alines  state        f32[10]              10
y             add          f32[batch, 10]

trainable: 7,840 values, 31,360 bytes
frozen or state: 10 values, 40 bytes
ops: 2
outputs: y: f32[batch, 10]
)");
  gg::Trainer(gg::sum(product), gg::Adam{});
  CHECK_FALSE(contains_phrase(gg::summary(graph), "optimizer/"));
  CHECK(contains_phrase(gg::summary(graph), "optimizer state: 15,68"));
}

TEST_CASE("DOT draws the declared outputs, and names stay text") {
  Graph graph;
  const Variable x = graph.placeholder(R"(a"];\N&lt;)", DType::f32, {2});
  graph.set_outputs({(x * 2).named("y")});
  gg::sin(x);
  CHECK(gg::to_dot(graph) == R"(digraph {
  v0 [shape=ellipse, label="a\"];\\N&amp;lt;: f32[2]"];
  v1 [shape=plain, label="f32[] {2}"];
  v2 [shape=box, label="multiply\ny: f32[2]"];
  v0 -> v2;
  v1 -> v2;
}
)");
}

// Replacing the uses of variables, and LoRA, which builds on that.

#include "../support.h"

namespace {

namespace fs = std::filesystem;
using gg::ErrorCode;

TEST_CASE("replace_uses gives a new graph in which ops read the replacement") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {2});
  const Variable w = graph.parameter("w", f32({2, 3}));
  const Variable v = graph.parameter("v", f32({5, 7}));
  const Variable hidden = (x * w).named("hidden");
  const Variable y = (hidden + v).named("y");
  graph.set_outputs({y, hidden});
  gg::Trainer(gg::sum(y), gg::Adam{.learning_rate = 0}).step({{x, f32({1, 1})}});
  const auto check_outputs = [](const Graph& edited, const Numbers& expected_y,
                                const Numbers& expected_hidden) {
    const gg::Feeds feeds{{edited["x"], f32({1, 10})}};
    REQUIRE(edited.outputs()[0].is(edited["y"]));
    REQUIRE(edited.outputs()[1].is(edited["hidden"]));
    check_value(edited["y"], f32(expected_y), feeds);
    check_value(edited["hidden"], f32(expected_hidden), feeds);
  };

  const Graph masked = gg::replace_uses(w, w * graph.constant(f32({0, 1})));
  check_outputs(masked, {5, 37}, {0, 30});
  CHECK(masked.parameters().size() == 2);
  masked["v"].set_value(f32({0, 0}));
  check_outputs(graph, {7, 37}, {2, 30});

  const Graph tied = gg::replace_uses(v, w);
  check_outputs(tied, {4, 33}, {2, 30});
  CHECK(!tied.contains("v"));
  check_outputs(gg::replace_uses(hidden, x), {6, 17}, {1, 10});
  check_outputs(gg::replace_uses({{w, v}, {v, w}}), {7, 73}, {5, 70});
  check_outputs(gg::replace_uses({{hidden, -hidden}, {w, w + 1}}), {2, -33}, {-3, -40});

  check_error(ErrorCode::invalid_argument, {"cycle"},
              [&] { gg::replace_uses({{w, v + 1}, {v, w + 1}}); });
  check_error(ErrorCode::invalid_argument, {"two replacements"},
              [&] { gg::replace_uses({{w, v}, {w, x}}); });
  check_error(ErrorCode::shape_mismatch, {"w: f32[2]"}, [&] { gg::replace_uses(w, gg::sum(v)); });
  check_error(ErrorCode::invalid_argument, {"another graph"},
              [&] { gg::replace_uses(w, tied["w"]); });
}

TEST_CASE("replace_uses reaches into loops, and handles deep graphs") {
  Graph graph;
  const Variable factor = graph.parameter("factor", Tensor::scalar(2.0));
  Variable y =
      gg::while_loop([](const Variables& carries) { return carries[0] < 20; },
                     [&](const Variables& carries) { return Variables{carries[0] * factor}; },
                     {graph.constant(Tensor::scalar(1.0))})[0]
          .named("power");
  check_value(gg::replace_uses(factor, factor + 1)["power"], Tensor::scalar(27.0));
  for (int i = 0; i < 50'000; ++i) y = -y;
  const Variable early = graph.placeholder("early", DType::f64, {});
  graph.set_outputs({gg::exp(early)});
  CHECK(gg::dependencies(gg::replace_uses(early, y).outputs()).size() > 50'000);
}

using Model = std::function<Variable(Graph& graph, const Variable& weight)>;

/// The graph's declared output is the model, and its only parameter is "w".
Graph build_graph(const Model& model, const Tensor& weight) {
  Graph graph;
  graph.set_outputs({model(graph, graph.parameter("w", weight))});
  return graph;
}

Variable add_input(Graph& graph, const gg::Shape& shape) {
  return graph.constant(make_random_tensor(shape, 7));
}

void randomize_adapters(const Graph& graph) {
  for (std::uint64_t seed = 10; const Variable& parameter : gg::get_lora_parameters(graph))
    parameter.set_value(make_random_tensor(parameter.shape(), ++seed, parameter.dtype()));
}

/// W + scale B A, or W + scale (B A)^T, by the definition.
Tensor compute_adapted_weight(const Graph& graph, double scale, bool is_in_out) {
  const Numbers a = graph["w/lora_A"].value().to_vector<double>();
  const Numbers b = graph["w/lora_B"].value().to_vector<double>();
  Numbers weight = graph["w"].value().to_vector<double>();
  const std::size_t rank = graph["w/lora_A"].shape()[0].size();
  const std::size_t input_count = a.size() / rank;
  const std::size_t output_count = b.size() / rank;
  for (std::size_t o = 0; o < output_count; ++o) {
    for (std::size_t i = 0; i < input_count; ++i) {
      for (std::size_t r = 0; r < rank; ++r) {
        weight[is_in_out ? i * output_count + o : o * input_count + i] +=
            scale * b[o * rank + r] * a[r * input_count + i];
      }
    }
  }
  return f64(weight, graph["w"].shape());
}

TEST_CASE("an adapter adds its update in every kind of use, and merges into the weight") {
  struct Case {
    std::string name;
    gg::Shape weight_shape;
    bool is_in_out;
    Model model;
    bool is_tied = false;
  };
  using V = const Variable&;
  const auto make_ids = [](Graph& graph) { return graph.constant(i64({3, 0, 3, 1}, {{2, 2}})); };
  const std::vector<Case> cases{
      {"x W", {4, 4}, true, [](Graph& g, V w) { return gg::matmul(add_input(g, {2, 3, 4}), w); }},
      {"x W^T",
       {4, 4},
       false,
       [](Graph& g, V w) { return gg::matmul(add_input(g, {3, 4}), gg::transpose(w, {1, 0})); }},
      {"W x", {5, 4}, false, [](Graph& g, V w) { return gg::matmul(w, add_input(g, {4})); }},
      {"W^T x",
       {4, 5},
       true,
       [](Graph& g, V w) { return gg::matmul(gg::matrix_transpose(w), add_input(g, {2, 4, 3})); }},
      {"W W", {4, 4}, false, [](Graph&, V w) { return gg::matmul(w, w); }},
      {"einsum",
       {4, 4},
       false,
       [](Graph& g, V w) { return gg::einsum("bti,oi->bto", {add_input(g, {2, 3, 4}), w}); }},
      {"table", {5, 4}, true, [&](Graph& g, V w) { return gg::embedding(w, make_ids(g)); }},
      {"tied",
       {5, 4},
       false,
       [&](Graph& g, V w) { return gg::matmul(gg::embedding(w, make_ids(g)), gg::transpose(w)); },
       true},
      {"filter",
       {4, 3, 2, 2},
       false,
       [](Graph& g, V w) {
         return gg::conv(add_input(g, {2, 5, 5, 3}), w,
                         {.stride = 2, .padding = 1, .layout = gg::Layout::channels_last});
       }},
      {"element-wise", {4, 4}, true, [](Graph&, V w) { return gg::sin(gg::transpose(w)); }},
      {"branch", {4, 4}, false, [](Graph& g, V w) {
         const Variable x = add_input(g, {3, 4});
         return gg::cond(
             g.constant(Tensor::scalar(true)), [&] { return gg::matmul(x, gg::transpose(w)); },
             [&] { return -x; });
       }}};
  const Tolerance tolerance{.relative = 0, .absolute = 1e-12};
  for (const auto& [name, weight_shape, is_in_out, model, is_tied] : cases) {
    INFO(name);
    const Graph base = build_graph(model, make_random_tensor(weight_shape, 1));
    const std::size_t variable_count = base.variables().size();
    const Graph adapted = save_and_load(gg::add_lora(base, {"w"}, {.rank = 2, .alpha = 3}));
    CHECK((base["w"].is_trainable() && base.variables().size() == variable_count));
    CHECK(!adapted["w"].is_trainable());
    check_close(gg::eval(adapted.outputs()[0]), gg::eval(base.outputs()[0]), tolerance);

    randomize_adapters(adapted);
    const Tensor expected_weight = compute_adapted_weight(adapted, 1.5, is_in_out);
    const Tensor expected = gg::eval(build_graph(model, expected_weight).outputs()[0]);
    check_value(adapted.outputs()[0], expected, {}, tolerance);
    const Graph merged = gg::merge_lora(adapted);
    check_close(merged["w"].value(), expected_weight, tolerance);
    check_close(gg::eval(merged.outputs()[0]), expected, tolerance);
    CHECK(merged.variables().size() == gg::extract(base.outputs()).variables().size());

    const TemporaryDirectory directory;
    if (is_tied) {
      check_error(ErrorCode::invalid_argument, {"'w' is both"},
                  [&] { gg::save_lora(adapted, directory / "a"); });
      continue;
    }
    gg::save_lora(adapted, directory / "a");
    check_close(gg::eval(gg::load_lora(base, directory / "a").outputs()[0]), expected, tolerance);
  }
}

Graph build_network(DType dtype = DType::f32) {
  Graph graph(3);
  const Variable x = graph.placeholder("x", dtype, {"batch", 48});
  const Variable hidden = gg::tanh(gg::layers::dense("block/fc", x, 40));
  gg::mean(gg::square(gg::layers::dense("fc", hidden, 4) - 1)).named("loss");
  return graph;
}

double compute_loss(const Graph& graph) {
  const Variable x = graph["x"];
  return gg::eval(graph["loss"], {{x, make_random_tensor({6, 48}, 1, x.dtype())}}).item<double>();
}

TEST_CASE("training an adapter needs nothing of a base weight's size") {
  const Graph base = build_network();
  const Graph graph = gg::add_lora(base, {"*fc*"}, {.rank = 2});
  const std::size_t model_variable_count = graph.variables().size();
  const gg::Feeds feeds{{graph["x"], make_random_tensor({6, 48}, 1, DType::f32)}};
  gg::Trainer trainer(graph["loss"], gg::Adam{.learning_rate = 0.02});
  for (int step = 0; step < 100; ++step) trainer.step(feeds);
  CHECK(compute_loss(graph) < compute_loss(base) / 4);
  for (const Variable& weight : base.parameters())
    check_close(graph[weight.name()].value(), weight.value(), {.relative = 0});
  const Variables variables = graph.variables();
  for (const Variable& variable : std::span(variables).subspan(model_variable_count)) {
    INFO(variable);
    CHECK(variable.shape() != gg::Shape{48, 40});
  }

  const Graph merged = gg::merge_lora(graph);
  CHECK(merged.parameters().size() == 4);
  CHECK(std::abs(compute_loss(merged) - compute_loss(graph)) < 1e-5);
}

TEST_CASE("a frozen base has at most one packed copy") {
  constexpr std::int64_t layer_count = 4;
  constexpr std::int64_t width = 1024;
  Graph base;
  Variable hidden = base.placeholder("x", DType::f32, {"batch", width});
  for (int i = 0; i < layer_count; ++i) {
    hidden = gg::tanh(gg::layers::dense("fc" + std::to_string(i), hidden, width,
                                        {.initializer = gg::init::zeros()}));
  }
  gg::mean(hidden).named("loss");
  const Graph graph = gg::add_lora(base, {"*/weights"});
  gg::Trainer trainer(graph["loss"], gg::Adam{});
  // The backward pass multiplies by each weight's transpose, which must not be a second copy.
  constexpr std::int64_t base_bytes = layer_count * width * width * sizeof(float);
  for (const std::int64_t batch_size : {1, 8, 64}) {
    CAPTURE(batch_size);
    const gg::Feeds feeds{{graph["x"], Tensor::ones({batch_size, width})}};
    CHECK(trainer.plan(feeds).arena_bytes < base_bytes * 3 / 2);
  }
}

TEST_CASE("adapters of bf16 weights are f32") {
  const Graph graph = gg::add_lora(build_network(DType::bf16), {"fc/weights"}, {.rank = 1});
  CHECK(graph["fc/weights/lora_A"].type() == gg::TensorType{DType::f32, {1, 40}});
  randomize_adapters(graph);
  const Graph merged = gg::merge_lora(graph);
  CHECK(merged["fc/weights"].dtype() == DType::bf16);
  CHECK(std::abs(compute_loss(merged) / compute_loss(graph) - 1) < 0.03);
}

TEST_CASE("the last handle to a graph gives up its weights, and any other keeps them") {
  Graph graph = gg::add_lora(build_network(), {"fc/weights"});
  randomize_adapters(graph);
  const Variable weight = graph["fc/weights"];
  const Tensor before = weight.value();
  const double expected_loss = compute_loss(graph);
  const Graph moved = gg::merge_lora(graph.clone());
  const Graph copied = gg::merge_lora(std::move(graph));
  check_close(weight.value(), before, {.relative = 0});
  CHECK(compute_loss(moved) == compute_loss(copied));
  CHECK(std::abs(compute_loss(moved) / expected_loss - 1) < 1e-5);
}

TEST_CASE("adapters are saved with PEFT's keys, together with unfrozen weights") {
  const TemporaryDirectory directory;
  const fs::path path = directory / "adapter";
  const Graph graph = gg::add_lora(gg::add_lora(build_network(), {"block/*"}, {.rank = 2}),
                                   {"fc/*"}, {.rank = 3, .alpha = 1.5});
  gg::unfreeze({graph["fc/bias"]});
  graph["fc/bias"].set_value(f32({1, 2, 3, 4}));
  randomize_adapters(graph);
  gg::save_lora(graph, path, {.base_model = "a\"b"});
  const std::map<std::string, gg::TensorType> expected_types{
      {"base_model.model.block.fc.lora_A.weight", {DType::f32, {2, 48}}},
      {"base_model.model.block.fc.lora_B.weight", {DType::f32, {40, 2}}},
      {"base_model.model.fc.lora_A.weight", {DType::f32, {3, 40}}},
      {"base_model.model.fc.lora_B.weight", {DType::f32, {4, 3}}},
      {"base_model.model.fc.base_layer.bias", {DType::f32, {4}}}};
  CHECK(gg::load_safetensors_header(path).types == expected_types);
  const std::string config = read_file(path / "adapter_config.json");
  for (const char* text : {R"("r": 2)", R"("^fc": 3)", R"("^fc": 1.5)", R"("a\"b")"})
    CHECK(config.find(text) != std::string::npos);
  const Graph loaded = gg::load_lora(build_network(), path);
  CHECK(compute_loss(loaded) == compute_loss(graph));
  CHECK((loaded["fc/bias"].is_trainable() && !loaded["block/fc/bias"].is_trainable()));
}

TEST_CASE("PEFT's configuration sets the scale, and other variants are refused") {
  const TemporaryDirectory directory;
  const Graph base = build_graph(
      [](Graph& graph, const Variable& w) {
        return gg::matmul(graph.constant(f32({1}, {{1, 1}})), w);
      },
      f32({1}, {{1, 1}}));
  const auto mapping = [](const std::string&) {
    return gg::StoredWeight{"q.weight", true, {"model.0.q.weight"}};
  };
  gg::NamedTensors tensors{{"base_model.model.model.0.q.lora_A.weight", Tensor::ones({4, 1})},
                           {"base_model.model.model.0.q.lora_B.weight", Tensor::ones({1, 4})}};
  const auto compute_output = [&](const std::string& fields) {
    gg::save_safetensors(tensors, directory / "adapter_model.safetensors",
                         {.float_type = DType::bf16});
    write_file(directory / "adapter_config.json", R"({"peft_type":"LORA",)" + fields + "}");
    return gg::eval(gg::load_lora(base, directory / "", {mapping}).outputs()[0]).item<double>();
  };
  // B A is 4, which is also the rank.
  CHECK(compute_output(R"("lora_alpha":6,"use_dora":false,"layer_replication":[])") == 7);
  CHECK(compute_output(R"("lora_alpha":6,"use_rslora":true)") == 13);
  CHECK(compute_output(R"("alpha_pattern":{"^q":1,"0\\.q":2,"q":3})") == 3);
  const std::vector<std::pair<std::string, std::string>> refusals{
      {R"("use_dora":true)", "use_dora"},
      {R"("layer_replication":[[0,1]])", "layer_replication"},
      {R"("init_lora_weights":"pissa")", "pissa"},
      {R"("alpha_pattern":{"q|k":1})", "regular expression"},
      {R"("peft_type":"IA3")", "peft_type"}};
  for (const auto& refusal : refusals)
    check_error(ErrorCode::invalid_argument, {refusal.second},
                [&] { compute_output(refusal.first); });

  tensors["base_model.model.model.0.q.lora_B.weight"] = Tensor::ones({2, 4});
  tensors["base_model.model.k.lora_A.weight"] = Tensor::ones({4, 1});
  check_error(ErrorCode::not_found,
              {"'base_model.model.k.lora_A.weight'", "[2, 4], expected [1, 4]"},
              [&] { compute_output(R"("r":4)"); });
}

TEST_CASE("invalid uses of LoRA are refused") {
  const Graph base = build_network();
  check_error(ErrorCode::not_found, {"'*/bias' matches no weight matrix"},
              [&] { gg::add_lora(base, {"fc/*", "*/bias"}); });
  check_error(ErrorCode::invalid_argument, {"rank"},
              [&] { gg::add_lora(base, {"*"}, {.rank = 0}); });
  check_error(ErrorCode::invalid_argument, {"alpha"},
              [&] { gg::add_lora(base, {"*"}, {.alpha = not_a_number}); });
  check_error(ErrorCode::not_found, {"no adapters"}, [&] { gg::merge_lora(base); });
  Graph graph = gg::add_lora(base, {"fc/*"});
  check_error(ErrorCode::already_exists, {"'fc/weights'"}, [&] { gg::add_lora(graph, {"*"}); });
  graph.set_outputs({graph["loss"] + gg::sum(gg::exp(graph["fc/weights/lora_B"]))});
  check_error(ErrorCode::invalid_argument, {"declared output"}, [&] { gg::merge_lora(graph); });
  gg::rename(graph["fc/weights"], "other");
  check_error(ErrorCode::not_found, {"do not rename"}, [&] { gg::merge_lora(graph); });
}

}  // namespace

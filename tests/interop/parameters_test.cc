// Which stored tensors of an imported model train, and when training is refused. The models copy
// the structure of real exports; torch_exports.py checks those against PyTorch itself.

#include <absl/strings/substitute.h>

#include <numbers>

#include "models.h"

namespace {

using gg::ErrorCode;

/// One SGD step at 0.01 on the sum of the squares of `y`, with ones for the input `x`.
void train_one_step(const Graph& graph, const Variables& parameters = {}) {
  const Variable x = graph["x"];
  gg::Trainer(gg::sum(gg::square(graph["y"])), gg::Sgd{.learning_rate = 0.01},
              {.parameters = parameters})
      .step({{x, Tensor::ones(x.shape(), x.dtype())}});
}

void check_refused(const Graph& graph, std::vector<std::string> phrases) {
  phrases.insert(phrases.end(), {"Export the model again", "name the parameters"});
  check_error(ErrorCode::invalid_argument, phrases, [&] { train_one_step(graph); });
}

Graph export_and_import(const Graph& graph) {
  std::stringstream stream;
  gg::save_onnx(graph, stream);
  return gg::load_onnx(stream);
}

template <class Message>
void add_metadata(Message& message, const std::string& key, const std::string& value) {
  onnx::StringStringEntryProto& entry = *message.add_metadata_props();
  entry.set_key(key);
  entry.set_value(value);
}

onnx::ModelProto parse_torch_export(const std::string& text) {
  onnx::ModelProto model = parse_onnx(text);
  model.set_producer_name("pytorch");
  return model;
}

/// `declarations` are pairs of a kind and a name. `arguments` lists, for each node, the parameters
/// of the call that it came from.
onnx::ModelProto parse_dynamo_export(
    const std::string& text, const std::vector<std::pair<std::string, std::string>>& declarations,
    const std::vector<std::string>& arguments = {}) {
  onnx::ModelProto model = parse_torch_export(text);
  std::string signature;
  for (const auto& [kind, name] : declarations)
    absl::SubstituteAndAppend(&signature, "p_$0: $1 target='$0'\n", name, kind);
  add_metadata(*model.mutable_graph(), "pkg.torch.export.ExportedProgram.graph_signature",
               signature);
  for (int i = 0; i < std::ssize(arguments); ++i)
    add_metadata(*model.mutable_graph()->mutable_node(i), "pkg.torch.onnx.fx_node",
                 "call_function(args = (" + arguments[i] + "))");
  return model;
}

TEST_CASE("a stored tensor is one variable, whatever its uses and their order") {
  for (const char* nodes : {"a = Pow(x, p)  y = Mul(p, a)",
                            "a = Mul(p, x)  b = Div(a, x)  c = Pow(x, p)  y = Mul(b, c)"}) {
    const Graph graph =
        import_onnx(absl::Substitute("g (float x) => (float y) <float p = {3}> { $0 }", nodes));
    check_value(gg::gradients(graph["y"], {graph["p"]})[0],
                Tensor::scalar(static_cast<float>(8 + 24 * std::numbers::ln2)),
                {{graph["x"], Tensor::scalar(2.0F)}});
  }
}

TEST_CASE("the weights of layers train without metadata") {
  const Graph graph = import_onnx(R"(g (int64[1, 2] x) => (float[1, 2, 2] y)
      <float[2, 2] t0 = {1, 2, 3, 5}, float[2, 2] t1 = {2, 1, 1, 3}, float[2] t2 = {1, 2}, float[2] t3 = {2, 1}, float[2] t4 = {0, 1}> {
    e = Gather(t0, x)  k = Transpose(t1)  m = MatMul(e, k)  h = Add(t2, m)
    epsilon = Constant<value = float {0.1}>()
    s = Mul(h, h)  v = ReduceMean(s)  ve = Add(v, epsilon)  d = Sqrt(ve)  n = Div(h, d)
    scaled = Mul(n, t3)  y = Add(scaled, t4)
  })");
  const Graph before = graph.clone();
  train_one_step(graph);
  for (const char* name : {"t0", "t1", "t2", "t3", "t4"})
    CHECK(graph[name].value().to_vector<double>() != before[name].value().to_vector<double>());
}

constexpr const char* masked_layer = R"(g (float[2, 2] x) => (float[2, 2] y)
    <float[2, 2] w = {1, 2, 3, 4}, float[2, 2] mask = {1, 0, 1, 1}> { h = MatMul(x, w)  y = Mul(h, mask) })";

TEST_CASE("training is refused for a tensor that may be a buffer, also in a copy of the graph") {
  const Graph graph = import_onnx(masked_layer);
  for (const Graph& copy : {graph, graph.clone(), gg::extract({graph["y"]}), save_and_load(graph),
                            save_and_load(graph, gg::FileFormat::text), export_and_import(graph)})
    check_refused(copy, {"parameters: 'mask' (", "buffer"});
  const gg::Feeds feeds{{graph["x"], Tensor::ones({2, 2})}};
  check_error(ErrorCode::invalid_argument, {"'mask'"},
              [&] { gg::minimize(gg::sum(graph["y"]), feeds); });
  check_value(graph["y"], f32({4, 0, 4, 6}, {{2, 2}}), feeds);

  SECTION("naming the parameters") { train_one_step(graph, {graph["w"]}); }
  SECTION("freezing the tensor") {
    gg::freeze({graph["mask"]});
    train_one_step(graph);
  }
  check_close(graph["w"].value(), f32({0.84, 1.88, 2.84, 3.88}, {{2, 2}}));
  check_close(graph["mask"].value(), f32({1, 0, 1, 1}, {{2, 2}}));
}

TEST_CASE("a causal mask or a table of positions is not taken for a weight") {
  check_refused(import_onnx(R"(g (float[3, 1] x) => (float[3, 1] y)
      <float[3, 3] m = {1, 0, 0, 1, 1, 0, 1, 1, 1}> { y = MatMul(m, x) })"),
                {"'m'", "causal mask"});
  check_refused(import_onnx(R"(g (int64[2] x) => (float[2, 2] y)
      <float[2, 2] t = {0, 1, 0.84147, 0.5403}> { y = Gather(t, x) })"),
                {"'t'", "positions"});
  check_refused(import_onnx(R"(g (float[2, 2] x) => (float[2, 2] y)
      <float[2, 2] w = {1, 2, 3, 4}, float[2, 2] t = {5, 6, 7, 8}> { h = MatMul(x, w)  y = Add(h, t) })"),
                {"parameters: 't' ("});
}

TEST_CASE("a declared buffer stays fixed, also after unfreezing and saving") {
  const Graph original =
      import_onnx(parse_dynamo_export(masked_layer, {{"PARAMETER", "w"}, {"BUFFER", "mask"}}));
  for (const Graph& graph : {save_and_load(original), export_and_import(original), original}) {
    gg::unfreeze(gg::weights_of(graph));
    train_one_step(graph);
    check_close(graph["w"].value(), f32({0.84, 1.88, 2.84, 3.88}, {{2, 2}}));
    check_close(graph["mask"].value(), f32({1, 0, 1, 1}, {{2, 2}}));
  }
}

TEST_CASE("TorchScript's copies of a weight are one parameter if one layer is called twice") {
  const auto import_with_second_scope = [](const std::string& scope) {
    onnx::ModelProto model = parse_torch_export(
        R"(g (float[1, 1] x) => (float[1, 1] y) <float[1, 1] "onnx::MatMul_5" = {3}> {
      "onnx::MatMul_6" = Identity("onnx::MatMul_5")
      h = MatMul(x, "onnx::MatMul_5")  y = MatMul(h, "onnx::MatMul_6") })");
    model.mutable_graph()->mutable_node(1)->set_name("/fc/MatMul");
    model.mutable_graph()->mutable_node(2)->set_name(scope + "/MatMul");
    return import_onnx(model);
  };
  // w = 3 - 0.01 * 4 * 27 if it is shared, and each is 3 - 0.01 * 2 * 27 otherwise.
  for (const auto& [scope, expected] : {std::pair("/fc_1", 3.6864), {"/other", 6.0516}}) {
    const Graph graph = import_with_second_scope(scope);
    train_one_step(graph);
    check_value(graph["y"], f32({expected}, {{1, 1}}), {{graph["x"], Tensor::ones({1, 1})}});
  }
}

TEST_CASE("training is refused where the export has split, merged or dropped a parameter") {
  const std::string tied = R"(g (int64[1] x) => (float[1, 2] y)
      <float[2, 2] "emb.weight" = {1, 2, 3, 4}, float[2, 2] "$0" = {1, 3, 2, 4}> {
    e = Gather("emb.weight", x)  y = MatMul(e, "$0") })";
  check_refused(import_onnx(parse_torch_export(absl::Substitute(tied, "onnx::MatMul_9"))),
                {"'emb.weight', 'onnx::MatMul_9'", "tied"});
  check_refused(
      import_onnx(parse_dynamo_export(absl::Substitute(tied, "val_1"),
                                      {{"PARAMETER", "emb.weight"}, {"PARAMETER", "head.weight"}})),
      {"'emb.weight', 'val_1'", "tied"});

  const std::string layers =
      R"(g (float[1, 1] x) => (float[1, 1] y) <float[1, 1] u = {2}, float[1, 1] v = {3}> {
    h = Gemm(x, u)  k = Gemm(h, u)  y = Gemm(k, v) })";
  const std::vector<std::pair<std::string, std::string>> declarations{
      {"PARAMETER", "u"}, {"PARAMETER", "v"}, {"PARAMETER", "lost"}};
  check_refused(import_onnx(parse_dynamo_export(layers, declarations, {"%p_u", "%p_lost", "%p_v"})),
                {"parameters: 'u' (", "merged"});
  const Graph without_bias =
      import_onnx(parse_dynamo_export(layers, declarations, {"%p_u", "%p_u", "%p_v, %p_lost"}));
  check_refused(without_bias, {"parameters: 'v' (", "dropped 'lost'"});
  gg::freeze({without_bias["v"]});
  CHECK_NOTHROW(train_one_step(without_bias));
  check_refused(import_onnx(parse_dynamo_export(layers, declarations)), {"'u', 'v'", "'lost'"});
}

TEST_CASE("a TensorFlow variable trains without being named only as the weight of a layer") {
  const std::string matrix =
      "dtype: 1 shape { dims { size: 2 } dims { size: 2 } } floats: [1, 2, 3, 4]";
  const Graph graph = import_tensorflow(make_tensorflow_constant("kernel/resource", matrix) +
                                        make_tensorflow_constant("table/resource", matrix) + R"(
    nodes { name: "x" op: "Placeholder" attributes { key: "dtype" value { dtype: 1 } } attributes { key: "shape" value { shape { dims { size: 2 } dims { size: 2 } } } } }
    nodes { name: "h" op: "MatMul" inputs: ["x", "kernel/resource"] }
    nodes { name: "y" op: "AddV2" inputs: ["h", "table/resource"] })");
  check_refused(graph, {"parameters: 'table/resource' ("});
}

TEST_CASE("follow_run_mode is an error for a model that has nothing to follow it") {
  check_error(ErrorCode::invalid_argument, {"follow_run_mode", "no Dropout or batch norm"},
              [] { import_onnx(masked_layer, 18, {.follow_run_mode = true}); });
}

}  // namespace

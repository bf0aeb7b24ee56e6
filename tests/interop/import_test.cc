// Import and export on small models, without PyTorch or TensorFlow.

#include <cmath>
#include <sstream>

#include "../op_cases/op_cases.h"
#include "models.h"

namespace {

using gg::ErrorCode;
namespace fs = std::filesystem;

constexpr const char* normalized_conv = R"(g (float[batch, 1, 2] x) => (float[batch, 1, 2] y)
    <float[1, 1, 1] w = {2}, float[1] scale = {3}, float[1] offset = {1}, float[1] mean = {2}, float[1] variance = {4}, float top = {6}> {
  c = Conv(x, w)
  n = BatchNormalization<epsilon = 0.0, momentum = 0.5>(c, scale, offset, mean, variance)
  d = Dropout(n)
  y = Clip(d, , top)
})";

TEST_CASE("an imported model is an ordinary graph with the model's names") {
  const Graph graph = save_and_load(import_onnx(normalized_conv));
  CHECK(to_string(graph["x"].shape()) == "[batch, 1, 2]");
  for (const char* name : {"w", "scale", "offset"}) CHECK(graph[name].is_trainable());
  CHECK((graph["mean"].kind() == gg::VariableKind::parameter && !graph["mean"].is_trainable() &&
         !graph["variance"].is_trainable()));
  CHECK(graph["top"].kind() == gg::VariableKind::constant);
  const gg::Feeds feeds{{graph["x"], f32({2, 5}, {{1, 1, 2}})}};
  check_value(graph.outputs()[0], f32({4, 6}, {{1, 1, 2}}), feeds);
  check_value(graph["c"], f32({4, 10}, {{1, 1, 2}}), feeds);
  check_value(gg::gradients(graph["y"], {graph["w"]})[0], f32({3}, {{1, 1, 1}}), feeds);
  check_close(gg::eval(graph["y"], feeds, {.mode = gg::Mode::training}), f32({4, 6}, {{1, 1, 2}}));
  CHECK(!depends_on_op(graph["y"], "batch_norm"));

  const Graph mode_following = import_onnx(normalized_conv, 18, {.follow_run_mode = true});
  const gg::Feeds same_feeds{{mode_following["x"], feeds[0].value}};
  check_value(mode_following["y"], f32({4, 6}, {{1, 1, 2}}), same_feeds);
  check_close(gg::eval(mode_following["n"], same_feeds, {.mode = gg::Mode::training}),
              f32({-2, 4}, {{1, 1, 2}}));
  check_close(mode_following["mean"].value(), f32({4.5}));
  CHECK(depends_on_op(mode_following["y"], "draw"));
}

TEST_CASE("an op has the semantics of its opset") {
  const std::string softmax = "g (float[1, 2, 4] x) => (float[1, 2, 4] y) { y = Softmax%(x) }";
  for (const auto& [opset, attributes, expected] :
       {std::tuple(11, "", 0.125), {13, "", 0.25}, {13, "<axis = 1>", 0.5}}) {
    const Graph graph =
        import_onnx(std::string(softmax).replace(softmax.find('%'), 1, attributes), opset);
    check_value(graph["y"], Tensor::full({1, 2, 4}, expected),
                {{graph["x"], Tensor::zeros({1, 2, 4})}});
  }
  const Graph old = import_onnx(R"(g (float[2, 2] x) => (float[2, 3] y) <float[2] b = {10, 20}> {
    s = Add<broadcast = 1, axis = 0>(x, b)
    c = Clip<max = 23.0>(s)
    p = Pad<pads = [0, 2, 0, -1], value = 7.0>(c)
    y = Slice<starts = [1], ends = [9], axes = [1]>(p)
  })",
                                6);
  check_value(old["y"], f32({7, 11, 7, 23}, {{2, 2}}), {{old["x"], f32({1, 2, 4, 4}, {{2, 2}})}});
}

TEST_CASE("GELU, layer norm and attention are fused from their decompositions") {
  const Graph graph =
      import_onnx(R"(g (float[b, 2, t, 3] x, float[b, 1, 1, t] mask) => (float[b, 2, t, 3] y)
      <float[3] scale = {1, 2, 3}, float[3] offset = {0, 1, 0}> {
    half = Constant<value = float {0.5}>()  one = Constant<value = float {1}>()  two = Constant<value = float {2}>()
    root = Sqrt(two)  u = Div(x, root)  e = Erf(u)  gate = Add(e, one)  gated = Mul(x, gate)  g = Mul(gated, half)
    m = ReduceMean<axes = [-1]>(g)  c = Sub(g, m)  s = Pow(c, two)  v = ReduceMean<axes = [-1]>(s)
    ve = Add(v, half)  d = Sqrt(ve)  q = Div(c, d)  scaled = Mul(q, scale)  n = Add(scaled, offset)
    k = Transpose<perm = [0, 1, 3, 2]>(n)  pairs = MatMul(n, k)  scores = Div(pairs, two)  masked = Add(scores, mask)
    p = Softmax<axis = -1>(masked)  y = MatMul(p, x)
  })",
                  13);
  for (const char* op : {"gelu", "layer_norm", "attention"}) CHECK(depends_on_op(graph["y"], op));
  const gg::Feeds feeds{{graph["x"], make_random_tensor({2, 2, 5, 3}, 1, DType::f32)},
                        {graph["mask"], make_random_tensor({2, 1, 1, 5}, 2, DType::f32)}};
  for (const auto& [fused, decomposed] : {std::pair("g", graph["gated"] * 0.5),
                                          {"n", graph["scaled"] + graph["offset"]},
                                          {"y", gg::matmul(graph["p"], graph["x"])}})
    check_value(graph[fused], gg::eval(decomposed, feeds), feeds, {.absolute = 2e-6});
}

TEST_CASE("functions, subgraphs and a user's rules are imported and differentiated") {
  const gg::ImportOptions options{.rules = {{"mine.Times", [](gg::ForeignNode& node) {
                                               return Variables{node[0] * node.real("by", 1)};
                                             }}}};
  const Graph graph = import_onnx(R"(g (float x, int64 n) => (float y, float[?] all) {
      y, all = Loop(n, , x) <body = b (int64 i, bool go, float now) => (bool go, float next, float next) {
        next = mine.Step<factor = 2.0>(now, x)
      }>
    }
    <domain: "mine", opset_import: ["": 18, "mine": 1]>
    Step <factor> (a, b) => (c) { p = Mul(a, b)  c = mine.Times<by: float = @factor>(p) })",
                                  18, options);
  const gg::Feeds feeds{{graph["x"], Tensor::scalar(3.0F)},
                        {graph["n"], Tensor::scalar(std::int64_t{2})}};
  check_value(graph["all"], f32({18, 108}), feeds);
  check_value(gg::gradients(graph["y"], {graph["x"]})[0], Tensor::scalar(108), feeds);
}

TEST_CASE("an import error names the unsupported op or attribute") {
  const auto check = [](ErrorCode code, const std::vector<std::string>& phrases,
                        const std::string& nodes, int opset = 18) {
    check_error(code, phrases, [&] {
      import_onnx("g (float[1, 1, 4] x) => (float[1, 1, 4] y) {" + nodes + "}", opset);
    });
  };
  check(ErrorCode::not_found, {"ImageDecoder (at 'a')", "mine.Other (at 'b', 'y')"},
        "a = ImageDecoder(x)  b = mine.Other(a)  y = mine.Other(b)");
  check(ErrorCode::invalid_argument, {"Relu node 'y'", "slope"}, "y = Relu<slope = 1.0>(x)");
  check(ErrorCode::invalid_argument, {"Mish node 'y'", "slope"}, "y = Mish<slope = 1.0>(x)");
  check(ErrorCode::invalid_argument, {"auto_pad", "'ROUND'"},
        R"(y = MaxPool<kernel_shape = [1], auto_pad = "ROUND">(x))");
  check(
      ErrorCode::invalid_argument, {"reduction", "'median'"},
      R"(labels = Constant<value = int64[1, 4] {0, 0, 0, 0}>() y = SoftmaxCrossEntropyLoss<reduction = "median">(x, labels))");
  check(ErrorCode::dtype_mismatch, {"STRING"}, "y = Cast<to = 8>(x)");
  check(ErrorCode::damaged_file, {"'z' is used before"}, "y = Relu(z)");
  check(ErrorCode::invalid_argument, {"opset 5"}, "y = Relu(x)", 5);
  check_error(ErrorCode::out_of_range, {"deep"}, [] {
    import_onnx(
        R"(g (float x) => (float y) { y = mine.F(x) } <domain: "mine", opset_import: ["mine": 1]> F (a) => (b) { b = mine.F(a) })");
  });
  for (const char* bytes : {"", "not a model"}) {
    std::istringstream first(bytes);
    std::istringstream second(bytes);
    check_error(ErrorCode::damaged_file, {"not an ONNX model"}, [&] { gg::load_onnx(first); });
    check_error(ErrorCode::damaged_file, {"not a frozen TensorFlow graph"},
                [&] { gg::load_tensorflow(second); });
  }
}

TEST_CASE("external data is read only from within the model's directory") {
  const TemporaryDirectory root;
  fs::create_directories(root / "model/data");
  const std::array<float, 3> values{9, 1, 2};
  for (const char* path : {"model/data/w.bin", "outside.bin"})
    write_file(root / path,
               std::string(reinterpret_cast<const char*>(values.data()), sizeof values));
  fs::create_symlink(root / "outside.bin", root / "model/link.bin");
  const auto load = [&](const std::string& location, const std::string& offset = "4") {
    onnx::ModelProto model =
        parse_onnx("g () => (float[2] y) <float[2] w = {0, 0}> { y = Neg(w) }");
    onnx::TensorProto& tensor = *model.mutable_graph()->mutable_initializer(0);
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair("location", location), {"offset", offset}}) {
      tensor.add_external_data()->set_key(key);
      tensor.mutable_external_data()->rbegin()->set_value(value);
    }
    write_file(root / "model/m.onnx", model.SerializeAsString());
    return gg::load_onnx(root / "model/m.onnx");
  };
  check_value(load("data/w.bin")["y"], f32({-1, -2}));
  for (const std::string& location :
       {std::string("../outside.bin"), std::string("link.bin"), (root / "outside.bin").string()})
    check_error(ErrorCode::damaged_file, {"m.onnx", "outside the model's directory"},
                [&] { load(location); });
  check_error(ErrorCode::damaged_file, {"does not hold"}, [&] { load("data/w.bin", "8"); });
  check_error(ErrorCode::io, {"missing.bin"}, [&] { load("missing.bin"); });
}

TEST_CASE("ops and their gradients keep their values in an ONNX round trip") {
  int export_count = 0;
  for (const OpTestCase& op_case : get_reference_cases()) {
    if (op_case.op == "random_uniform") continue;  // ONNX does not specify the generator.
    INFO(op_case.op);
    FedGraph fed;
    Variables inputs;
    for (const Tensor& value : op_case.inputs) inputs.push_back(fed.feed(value));
    Variables outputs{op_case.build(inputs)};
    std::erase_if(inputs, [](const Variable& input) { return !is_floating(input.dtype()); });
    if (is_floating(outputs[0].dtype()))
      std::ranges::copy(gg::gradients(gg::sin(outputs[0]), inputs), std::back_inserter(outputs));
    fed.graph.set_outputs(outputs);
    std::stringstream stream;
    try {
      gg::save_onnx(fed.graph, stream);
    } catch (const gg::Error& error) {
      CHECK(std::string(error.what()).find("ONNX has no such op") != std::string::npos);
      continue;
    }
    const Graph reloaded = gg::load_onnx(stream);
    gg::Feeds feeds;
    for (const auto& [placeholder, value] : fed.feeds) {
      if (reloaded.contains(placeholder.name()))
        feeds.push_back({reloaded[placeholder.name()], value});
    }
    std::vector<Tensor> results;
    CHECK_NOTHROW(results = gg::Executor(reloaded).run(reloaded.outputs(), feeds));
    // ONNX's float attributes are f32.
    for (std::size_t i = 0; i < results.size(); ++i)
      check_close(results[i], i == 0 ? op_case.expected : fed.eval(outputs[i]),
                  {.absolute = 1e-9, .fraction_of_max = 1e-7});
    ++export_count;
  }
  CHECK(export_count > 380);
}

TEST_CASE("an export takes the inference path, and names the ops that it cannot express") {
  const TemporaryDirectory directory;
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 2});
  const Variable y = gg::dropout(x * graph.parameter("w", f32({2, 3})), 0.5).named("y");
  gg::save_onnx(graph, directory / "m.onnx");
  const Graph reloaded = gg::load_onnx(directory / "m.onnx");
  CHECK((reloaded["w"].is_trainable() && reloaded["x"].type() == x.type() &&
         !depends_on_op(reloaded["y"], "draw")));
  check_value(reloaded["y"], f32({2, 6}, {{1, 2}}), {{reloaded["x"], f32({1, 2}, {{1, 2}})}});

  const std::string before = read_file(directory / "m.onnx");
  graph.set_outputs({gg::lgamma(y), gg::cholesky(y)});
  check_error(ErrorCode::not_found, {"lgamma(", "cholesky(", "import_test.cc"},
              [&] { gg::save_onnx(graph, directory / "m.onnx"); });
  CHECK(read_file(directory / "m.onnx") == before);
}

TEST_CASE("a frozen TensorFlow graph is imported in any order") {
  const std::string leaves = R"(
    nodes { name: "x" op: "Placeholder" attributes { key: "dtype" value { dtype: 1 } } attributes { key: "shape" value { shape { dims { size: -1 } dims { size: 2 } } } } }
    nodes { name: "w" op: "Const" attributes { key: "value" value { tensor { dtype: 1 shape { dims { size: 2 } dims { size: 2 } } floats: [1, 2] } } } }
    nodes { name: "read" op: "Identity" inputs: "w" }
    nodes { name: "first" op: "NoOp" })";
  const Graph graph = import_tensorflow(
      R"(nodes { name: "y" op: "MatMul" inputs: ["x:0", "read", "^first"] attributes { key: "transpose_b" value { flag: true } } })" +
      leaves);
  CHECK((graph["w"].is_trainable() && graph.outputs().size() == 1));
  check_value(graph.outputs()[0], f32({21, 22}, {{1, 2}}), {{graph["x"], f32({1, 10}, {{1, 2}})}});
  check_error(ErrorCode::not_found, {"FFT (at 'a')", "While (at 'b')"}, [&] {
    import_tensorflow(leaves + R"(nodes { name: "a" op: "FFT" } nodes { name: "b" op: "While" })");
  });
  check_error(ErrorCode::damaged_file, {"cycle"},
              [&] { import_tensorflow(R"(nodes { name: "a" op: "Neg" inputs: "a" })"); });
  check_error(ErrorCode::invalid_argument, {"Neg node 'a'", "'twice'"}, [&] {
    import_tensorflow(
        leaves +
        R"(nodes { name: "a" op: "Neg" inputs: "x" attributes { key: "twice" value { flag: true } } })");
  });
}

}  // namespace

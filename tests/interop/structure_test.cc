// The structure of foreign models: node order, default inputs, sequences, conditionals, unknown
// ranks and functions.

#include <absl/strings/substitute.h>

#include "models.h"
#include "ops/rules.h"

namespace {

using gg::ErrorCode;

TEST_CASE("ONNX nodes are imported in any order") {
  const Graph graph = import_onnx(R"(g (float[2] x) => (float[2] y) <bool yes = {1}> {
    y = If(yes) <then_branch = t () => (float[2] c) { c = Add(b, a)  b = Neg(x) },
                 else_branch = e () => (float[2] d) { d = Neg(x) }>
    a = Mul(x, x)
  })");
  check_close(run_model(graph, f32({2, 3})), f32({2, 6}));
  check_error(ErrorCode::damaged_file, {"'a' is used before"},
              [] { import_onnx("g (float x) => (float y) { y = Add(a, x)  a = Neg(y) }"); });
}

TEST_CASE("an input with a default value is fed only if the options list it") {
  const char* const model = R"(g (float[4] x, int64[2] sizes) => (float[?, ?] y)
      <int64[2] sizes = {1, 4}> { y = Reshape(x, sizes) })";
  const Tensor x = f32({1, 2, 3, 4});
  check_close(run_model(import_onnx(model), x), x.reshaped({1, 4}));
  const Graph graph = import_onnx(model, 18, {.fed_inputs = {"x", "sizes"}});
  check_value(graph["y"], x.reshaped({2, 2}), {{graph["x"], x}, {graph["sizes"], i64({2, 2})}});
}

TEST_CASE("the command feeds an input that has a default value") {
  const TemporaryDirectory directory;
  write_file(
      directory / "model.onnx",
      parse_onnx("g (float[1] x, float[1] k) => (float[1] y) <float[1] k = {2}> { y = Pow(x, k) }")
          .SerializeAsString());
  gg::save_npy(f32({3}), directory / "three.npy");
  const auto run_command = [&](const std::string& options) {
    const std::string line =
        absl::Substitute("cd $0 && $1 run model.onnx --output y=y.npy --input x=three.npy $2",
                         (directory / "").string(), COMMAND_PATH, options);
    REQUIRE(std::system(line.c_str()) == 0);
    return gg::load_npy(directory / "y.npy");
  };
  check_close(run_command(""), f32({9}));
  check_close(run_command("--input k=three.npy"), f32({27}));
}

TEST_CASE("known deviations of exporters from the standard are accepted") {
  onnx::ModelProto model =
      parse_onnx("g (float x) => (float y) <int32 axis = {0}> { y = CumSum(x, axis) }");
  model.set_producer_name("tf2onnx");
  model.add_opset_import()->set_version(0);
  std::ranges::reverse(model.mutable_opset_import()->pointer_begin(),
                       model.mutable_opset_import()->pointer_end());
  check_close(run_model(import_onnx(model), f32({1, 2})), f32({1, 3}));
}

TEST_CASE("sequences are split, edited, indexed and concatenated") {
  const Graph edited = import_onnx(
      R"(g (float[5] x) => (float[?] y, int64 n) <int64 two = {2}, int64 first = {0}, int64 last = {-1}> {
    chunks = SplitToSequence(x, two)  tail = SequenceAt(chunks, last)
    longer = SequenceInsert(chunks, tail, first)  shorter = SequenceErase(longer)
    n = SequenceLength(longer)  y = ConcatFromSequence<axis = 0>(shorter)
  })");
  check_close(run_model(edited, f32({1, 2, 3, 4, 5})), f32({5, 1, 2, 3, 4}));
  CHECK(gg::eval(edited["n"]).item<int>() == 4);

  const Graph open =
      import_onnx(R"(g (float[n] x) => (float[?] y) <int64 two = {2}, int64 last = {-1}> {
    chunks = SplitToSequence(x, two)  y = SequenceAt(chunks, last) })");
  check_close(run_model(open, f32({1, 2, 3})), f32({3}));
  check_close(run_model(open, f32({1, 2, 3, 4})), f32({3, 4}));

  const Graph unbound = import_onnx(R"(g (float[2] x) => (float y) <int64 one = {1}> {
    elements = SplitToSequence<keepdims = 0>(x, one)  y = SequenceAt(elements, one) })");
  check_close(run_model(unbound, f32({1, 2})), Tensor::scalar(2.0F));

  const Graph looped =
      import_onnx(R"(g (float[2] x) => (float[?, 2] y) <int64 count = {2}, bool yes = {1}> {
    empty = SequenceEmpty()
    squares = Loop(count, yes, empty) <body = b (int64 i, bool go, seq(float[]) list) => (bool go, seq(float[]) longer) {
      element = Gather(x, i)  row = Mul(x, element)  longer = SequenceInsert(list, row) }>
    y = ConcatFromSequence<axis = 0, new_axis = 1>(squares) })");
  check_close(run_model(looped, f32({2, 3})), f32({4, 6, 6, 9}, {{2, 2}}));
}

TEST_CASE("a sequence is never read as a tensor") {
  const auto check = [](ErrorCode code, const std::string& phrase, const std::string& nodes) {
    check_error(code, {phrase}, [&] {
      import_onnx(
          "g (float[n] x, bool c) => (float[?] y) <int64 one = {1}> { s = SequenceConstruct(x) " +
          nodes + "}");
    });
  };
  check(ErrorCode::dtype_mismatch, "input 0 must be a tensor", "y = Neg(s)");
  check(ErrorCode::dtype_mismatch, "the output 'y' must be a tensor", "y = Identity(s)");
  check(ErrorCode::out_of_range, "position 1", "y = SequenceAt(s, one)");
  check(ErrorCode::shape_mismatch, "length of the sequence",
        "t = SplitToSequence(x)  y = ConcatFromSequence<axis = 0>(t)");
  check(ErrorCode::dtype_mismatch, "return a sequence",
        "y = If(c) <then_branch = t () => (float[] a) { a = Identity(s) }, else_branch = e () => "
        "(float[] b) { b = Identity(s) }>");
}

TEST_CASE("the branches of an If may differ in rank, as in PyTorch's squeeze") {
  const Graph original =
      import_onnx(R"(g (float[2, n] x) => (float[] y) <int64 one = {1}, int64[1] axes = {1}> {
    sizes = Shape(x)  size = Gather(sizes, one)  is_one = Equal(size, one)
    squeezed = If(is_one) <then_branch = t () => (float[2] a) { a = Squeeze(x, axes) },
                           else_branch = e () => (float[2, n] b) { b = Identity(x) }>
    sums = CumSum(squeezed, zero)  zero = Constant<value = int64 {0}>()
    y = Mul(sums, sums)
  })");
  for (const Graph& graph : {save_and_load(original), original}) {
    check_close(run_model(graph, f32({1, 2}, {{2, 1}})), f32({1, 9}));
    check_close(run_model(graph, f32({1, 2, 3, 4}, {{2, 2}})), f32({1, 4, 16, 36}, {{2, 2}}));
    check_value(gg::gradients(graph["y"], {graph["x"]})[0], f32({8, 6}, {{2, 1}}),
                {{graph["x"], f32({1, 2}, {{2, 1}})}});
  }
}

TEST_CASE("a merged decoder plans only the branch that is taken") {
  Graph graph = import_onnx(
      R"(g (float[1, t] x, float[?, p] past, bool[1] use_cache) => (float[1, ?] y) <float[1] w = {2}> {
    y = If(use_cache) <then_branch = t () => (float[1, ?] a) { s = Mul(x, w)  a = Concat<axis = 1>(past, s) },
                       else_branch = e () => (float[1, t] b) { b = Mul(x, w) }>
  })");
  graph.set_outputs({graph["y"], gg::gradients(graph["y"], {graph["w"]})[0].named("dw")});
  std::stringstream exported;
  gg::save_onnx(graph, exported);
  for (const Graph& copy : {graph, gg::load_onnx(exported)}) {
    gg::Executor executor(copy);
    const auto run = [&](const Tensor& past, bool uses_cache) {
      return executor.run(copy.outputs(),
                          {{copy["x"], f32({1, 3}, {{1, 2}})},
                           {copy["past"], past},
                           {copy["use_cache"], Tensor::scalar(uses_cache).reshaped({1})}});
    };
    // The other branch could not concatenate this dummy past.
    check_close(run(Tensor::zeros({0, 0}), false)[0], f32({2, 6}, {{1, 2}}));
    const std::vector<Tensor> results = run(f32({7}, {{1, 1}}), true);
    check_close(results[0], f32({7, 2, 6}, {{1, 3}}));
    check_close(results[1], f32({4}));
  }
}

TEST_CASE("an If on the data is decided in each run, also in training") {
  const Graph graph = import_onnx(R"(g (float[n, 1] x) => (float[n, 1] y) <float[1, 1] w = {2}> {
    total = ReduceSum<keepdims = 0>(x)  zero = Constant<value = float {0}>()  is_positive = Greater(total, zero)
    h = MatMul(x, w)
    y = If(is_positive) <then_branch = t () => (float[n, 1] a) { a = Identity(h) },
                         else_branch = e () => (float[n, 1] b) { b = Neg(h) }> })");
  gg::Trainer trainer(gg::sum(graph["y"]), gg::Sgd{.learning_rate = 0.125});
  for (const double x : {1, -2, 3}) trainer.step({{graph["x"], f32({x}, {{1, 1}})}});
  check_close(graph["w"].value(), f32({1.25}, {{1, 1}}));
}

TEST_CASE("an If on a random number takes both branches") {
  const Graph graph = import_onnx(R"(g (float x) => (float y) {
    r = RandomNormalLike(x)  is_above = Greater(r, x)
    y = If(is_above) <then_branch = t () => (float a) { a = Identity(r) },
                      else_branch = e () => (float b) { b = Neg(r) }> })");
  gg::Executor executor(graph);
  std::set<bool> signs;
  for (int run = 0; run < 40; ++run) {
    const std::vector<Tensor> results =
        executor.run({graph["r"], graph["y"]}, {{graph["x"], Tensor::scalar(0.0F)}});
    CHECK(results[1].item<float>() == std::abs(results[0].item<float>()));
    signs.insert(results[0].item<float>() > 0);
  }
  CHECK(signs.size() == 2);
}

TEST_CASE("an If in a loop may depend on the iteration") {
  const Graph graph = import_onnx(R"(g (float x) => (float y) <int64 count = {3}, int64 one = {1}> {
    y = Loop(count, , x) <body = b (int64[1] i, bool go, float now) => (bool go, float next) {
      is_second = Equal(i, one)
      next = If(is_second) <then_branch = t () => (float a) { a = Mul(now, now) },
                            else_branch = e () => (float b) { b = Add(now, x) }> }> })");
  check_close(run_model(graph, Tensor::scalar(2.0F)), Tensor::scalar(18.0F));
}

TEST_CASE("weights in Constant nodes are trained, and other constants are not") {
  onnx::ModelProto model = parse_onnx(R"(g (float[1, 2] x) => (float[1, 1] y) {
    w = Constant<value = float[2, 1] {1, 2}>()  b = Constant<value = float[1] {3}>()  k = Constant<value = float[1] {2}>()
    h = MatMul(x, w)  s = Add(h, b)  y = Mul(s, k) })");
  const Graph graph = import_onnx(model);
  gg::Trainer(gg::sum(graph["y"]), gg::Sgd{.learning_rate = 0.25})
      .step({{graph["x"], f32({1, 2}, {{1, 2}})}});
  check_close(graph["w"].value(), f32({0.5, 1}, {{2, 1}}));
  check_close(graph["b"].value(), f32({2.5}));
  CHECK(graph["k"].kind() == gg::VariableKind::constant);
  model.set_producer_name("gradgraph");
  CHECK(import_onnx(model).parameters().empty());
}

TEST_CASE("an export has no unused initializers or nodes") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 2});
  const Variable unread = graph.parameter("unread", f32({5, 6}));
  graph.set_outputs(
      {gg::make("sum_to", {x, gg::make("shape_of", {unread})}),
       gg::gradients(gg::dropout(x * graph.parameter("w", f32({2, 3})) + unread, 0.5), {x})[0]});
  std::stringstream stream;
  gg::save_onnx(graph, stream);
  onnx::ModelProto model;
  REQUIRE(model.ParseFromIstream(&stream));
  std::set<std::string> used;
  for (const onnx::ValueInfoProto& output : model.graph().output()) used.insert(output.name());
  for (const onnx::NodeProto& node : model.graph().node())
    used.insert(node.input().begin(), node.input().end());
  CHECK(used.contains("w"));
  for (const onnx::TensorProto& tensor : model.graph().initializer())
    CHECK(used.contains(tensor.name()));
  for (const onnx::NodeProto& node : model.graph().node()) CHECK(used.contains(node.output(0)));
}

/// A node in text format. `inputs` is a list of quoted names.
std::string make_node(const std::string& name, const std::string& op, const std::string& inputs,
                      const std::string& fields = "") {
  return absl::Substitute(R"( nodes { name: "$0" op: "$1" inputs: [$2] $3 })", name, op, inputs,
                          fields);
}

/// An f32 placeholder without a shape.
std::string make_placeholder() {
  return make_node("x", "Placeholder", "", R"(attributes { key: "dtype" value { dtype: 1 } })");
}

TEST_CASE("a TensorFlow placeholder without a shape takes any rank that its consumers accept") {
  const Graph graph = import_tensorflow(
      make_placeholder() +
      make_tensorflow_constant("b", "dtype: 1 shape { dims { size: 2 } } floats: [10, 20]") +
      make_node("y", "BiasAdd", R"("x", "b")",
                R"(attributes { key: "data_format" value { text: "NCHW" } })"));
  check_close(run_model(graph, f32({1, 2}, {{1, 2}})), f32({11, 22}, {{1, 2}}));
  check_close(run_model(graph, f32({1, 2, 3, 4}, {{1, 2, 2}})), f32({11, 12, 23, 24}, {{1, 2, 2}}));
  check_error(ErrorCode::shape_mismatch, {}, [&] { run_model(graph, f32({1, 2})); });
}

TEST_CASE("TensorFlow's conditionals select a side, and its assertions are checked on that side") {
  const Graph graph = import_tensorflow(
      make_placeholder() + make_tensorflow_constant("zero", "dtype: 1 floats: 0") +
      make_tensorflow_constant("message", "dtype: 7") +
      make_node("is_positive", "Greater", R"("x", "zero")") +
      make_node("switch", "Switch", R"("x", "is_positive")") +
      make_node("pivot", "Identity", R"("switch:0")") +
      make_node("is_negative", "Less", R"("x", "zero")") +
      make_node("check", "Assert", R"("is_negative", "message", "^pivot")") +
      make_node("negated", "Neg", R"("switch", "^check")") +
      make_node("squared", "Square", R"("switch:1")") +
      make_node("y", "Merge", R"("negated", "squared")"));
  REQUIRE(graph.outputs().size() == 1);
  check_close(run_model(graph, Tensor::scalar(3.0F)), Tensor::scalar(9.0F));
  check_close(run_model(graph, Tensor::scalar(-3.0F)), Tensor::scalar(3.0F));
  check_error(ErrorCode::not_finite, {"the assertion 'check' failed"},
              [&] { run_model(graph, Tensor::scalar(0.0F)); });
}

TEST_CASE("TensorFlow's function calls are inlined, and a recursion is refused") {
  const std::string call = R"(attributes { key: "f" value { function { name: "f" } } })";
  const auto import_with_body = [&](const std::string& body) {
    return import_tensorflow(
        make_placeholder() + make_node("y", "PartitionedCall", R"("x")", call) +
        R"(library { functions { signature { name: "f" inputs { name: "a" } outputs { name: "b" } }
                                results { key: "b" value: "n:y:0" })" +
        body + "} }");
  };
  check_close(run_model(import_with_body(make_node("n", "Neg", R"("a")")), f32({1, 2})),
              f32({-1, -2}));
  check_error(ErrorCode::out_of_range, {"expands"},
              [&] { import_with_body(make_node("n", "PartitionedCall", R"("a")", call)); });
}

}  // namespace

// Regression tests for malicious ONNX and TensorFlow models.

#include <absl/strings/str_cat.h>
#include <absl/strings/substitute.h>

#include "../interop/models.h"

namespace {

using gg::ErrorCode;

/// `signature` and `body` define a function of the domain "mine".
std::string function(std::string_view signature, std::string_view body) {
  return absl::StrCat(R"( <domain: "mine", opset_import: ["": 18, "mine": 1]> )", signature, " {",
                      body, "}");
}

const std::string matrix_input =
    R"(nodes { name: "x" op: "Placeholder" attributes { key: "dtype" value { dtype: 1 } } attributes { key: "shape" value { shape { dims { size: -1 } dims { size: 2 } } } } })";

}  // namespace

TEST_CASE("functions cannot expand a small model without bound") {
  std::string model =
      "g (float x) => (float y) { y = mine.F30(x) }" + function("F0 (a) => (b)", "b = Neg(a)");
  for (int i = 1; i <= 30; ++i)
    model += function(absl::Substitute("F$0 (a) => (b)", i),
                      absl::Substitute("c = mine.F$0(a)  b = mine.F$0(c)", i - 1));
  check_error(ErrorCode::out_of_range, {"expands"}, [&] { import_onnx(model); });
  const Graph modest = import_onnx(model.replace(model.find("F30"), 3, "F10"));
  check_value(modest["y"], Tensor::scalar(3.0F), {{modest["x"], Tensor::scalar(3.0F)}});
}

TEST_CASE("tensors cannot share stored bytes without bound") {
  constexpr int count = 1 << 18;
  onnx::ModelProto model = parse_onnx("g () => (float[?] y) <float[1] w = {0}> { y = Neg(w) }");
  onnx::TensorProto& weights = *model.mutable_graph()->mutable_initializer(0);
  weights.set_dims(0, count);
  const TemporaryDirectory directory;
  const auto check_refused = [&](const onnx::ModelProto& hostile) {
    write_file(directory / "m.onnx", hostile.SerializeAsString());
    check_error(ErrorCode::out_of_range, {"expands"}, [&] { gg::load_onnx(directory / "m.onnx"); });
  };

  write_file(directory / "data", std::string(4 * count, '\0'));
  onnx::ModelProto external = model;
  external.mutable_graph()->clear_initializer();
  for (int i = 0; i < 400; ++i) {
    onnx::TensorProto& tensor = *external.mutable_graph()->add_initializer() = weights;
    tensor.set_name(absl::StrCat("w", i));
    tensor.set_data_location(onnx::TensorProto::EXTERNAL);
    tensor.add_external_data()->set_key("location");
    tensor.mutable_external_data(0)->set_value("." + std::string(i + 1, '/') + "data");
  }
  check_refused(external);

  model.set_producer_name("pytorch");
  weights.set_raw_data(read_file(directory / "data"));
  for (int i = 0; i < 400; ++i) {
    onnx::NodeProto& copy = *model.mutable_graph()->add_node();
    copy.set_op_type("Identity");
    copy.add_input("w");
    copy.add_output(absl::StrCat("w", i));
  }
  check_refused(model);
}

TEST_CASE("a subgraph that is its own attribute overflows no stack") {
  onnx::ModelProto model = parse_onnx(
      "g () => (float y) { c = Constant<value = bool {1}>()  y = mine.F<body = b () => (float z) { "
      "z = Neg(c) }>(c) }" +
      function("F <body> (c) => (z)",
               "z = If<then_branch: graph = @body, else_branch: graph = @body>(c)"));
  *model.mutable_graph()->mutable_node(1)->mutable_attribute(0)->mutable_g()->mutable_node(0) =
      model.functions(0).node(0);
  std::istringstream stream(model.SerializeAsString());
  check_error(ErrorCode::out_of_range, {"deep"}, [&] { gg::load_onnx(stream); });
}

TEST_CASE("an input that was left out cannot be a subgraph's output") {
  check_error(ErrorCode::damaged_file, {"'absent'", "left out"}, [] {
    import_onnx("g (bool c) => (float y) { y = mine.F(c) }" +
                function("F (c, absent) => (z)",
                         "z = If<then_branch = a () => (float absent) {}, else_branch = b () => "
                         "(float absent) {}>(c)"));
  });
}

TEST_CASE("loading computes nothing that may take long") {
  // Folding the pool would visit 2^48 positions in its padding.
  const Graph graph = import_onnx(R"(g () => (float[1, 1, 1, 1] y) {
    x = Constant<value = float[1, 1, 1, 1] {1}>()
    y = MaxPool<kernel_shape = [16777216, 16777216], pads = [16777215, 16777215, 0, 0]>(x)
  })");
  CHECK(graph["y"].kind() == gg::VariableKind::op_output);

  const Graph looping = import_onnx(R"(g () => (float y) {
    yes = Constant<value = bool {1}>()
    x = Constant<value = float {1}>()
    y = Loop(, yes, x) <body = b (int64 i, bool c, float a) => (bool d, float b) {
      d = Identity(c)  b = Neg(a)
    }>
  })");
  CHECK(looping["y"].kind() == gg::VariableKind::op_output);
}

TEST_CASE("a long chain of constants is folded node by node") {
  constexpr int count = 20'000;
  std::string nodes = "one = Constant<value = int64 {1}>()  x0 = Identity(one)";
  for (int i = 1; i <= count; ++i)
    absl::SubstituteAndAppend(&nodes, " x$0 = Add(x$1, one)", i, i - 1);
  const Graph graph = import_onnx(absl::Substitute("g () => (int64 x$0) {$1}", count, nodes));
  check_value(graph.outputs()[0], Tensor::scalar(std::int64_t{count + 1}));
}

TEST_CASE("a list with too few or too many entries is refused") {
  check_error(ErrorCode::shape_mismatch, {"Resize", "each of 2 axes"}, [] {
    import_onnx("g (float[2, 2] x) => (float[?, ?] y) <float[1] s = {2}> { y = Resize(x, , s) }");
  });
  for (const char* op : {"Pad", "MirrorPad"}) {
    check_error(ErrorCode::shape_mismatch, {op, "more widths"}, [&] {
      import_tensorflow(
          matrix_input +
          make_tensorflow_constant(
              "p", "dtype: 3 shape { dims { size: 3 } dims { size: 2 } } narrow_integers: 1") +
          absl::Substitute(R"(nodes { name: "y" op: "$0" inputs: ["x", "p"] })", op));
    });
  }
}

TEST_CASE("a few bytes of a TensorFlow graph cannot expand to much memory") {
  const std::string gigabyte = "dtype: 1 shape { dims { size: 250000000 } } ";
  const Graph uniform = import_tensorflow(make_tensorflow_constant("c", gigabyte + "floats: 7"));
  CHECK(uniform["c"].kind() == gg::VariableKind::op_output);
  check_value(gg::slice(uniform["c"], {.start = -2}), f32({7, 7}));
  for (const char* op : {"Sum", "ReverseV2"}) {
    check_error(ErrorCode::out_of_range, {op, "longer than"}, [&] {
      import_tensorflow(
          matrix_input +
          make_tensorflow_constant("axes",
                                   "dtype: 3 shape { dims { size: 2000000 } } narrow_integers: 1") +
          absl::Substitute(R"(nodes { name: "y" op: "$0" inputs: ["x", "axes"] })", op));
    });
  }
  check_error(ErrorCode::out_of_range, {"expands"}, [&] {
    import_tensorflow(make_tensorflow_constant("c", gigabyte + "floats: [1, 2]"));
  });
  check_error(ErrorCode::out_of_range, {"expands"}, [&] {
    import_tensorflow(
        matrix_input +
        R"(nodes { name: "y" op: "Unpack" inputs: "x" attributes { key: "num" value { integer: 1000000 } } })");
  });
}

// Corner cases of the import and export rules. The expected values are those of ONNX Runtime,
// TensorFlow or ONNX's specification; tests/interop/run sweeps many more.

#include <absl/strings/substitute.h>
#include <onnx/checker.h>
#include <onnx/shape_inference/implementation.h>

#include <numeric>

#include "models.h"

namespace {

Tensor make_range(std::int64_t count) {
  Numbers values(count);
  std::iota(values.begin(), values.end(), 0);
  return f32(values);
}

std::string make_resize(const std::string& attributes, const std::string& target) {
  return absl::Substitute("g (float[n] x) => (float[?] y) <$1> { y = Resize<$0>(x, , $2) }",
                          attributes, target, target.starts_with("float") ? "t" : ", t");
}

TEST_CASE("Resize computes sizes and coordinates in f32") {
  const auto resize = [](std::int64_t length, const std::string& target) {
    return run_model(
        import_onnx(make_resize(
            R"(coordinate_transformation_mode = "asymmetric", nearest_mode = "floor")", target)),
        make_range(length));
  };
  CHECK(resize(10, "float[1] t = {0.7}").element_count() == 7);
  CHECK(resize(100, "float[1] t = {0.9}").element_count() == 90);
  CHECK(resize(14, "int64[1] t = {18}").to_vector<double>().at(9) == 7);
}

TEST_CASE("Resize aligns corners as the model's producer does") {
  onnx::ModelProto model =
      parse_onnx(make_resize(R"(mode = "linear", coordinate_transformation_mode = "align_corners")",
                             "float[1] t = {0.5}"));
  // As in the node test test_resize_downsample_scales_linear_align_corners.
  check_close(run_model(import_onnx(model), make_range(7)), f32({0, 2.4, 4.8}));
  model.set_producer_name("pytorch");
  check_close(run_model(import_onnx(model), make_range(7)), f32({0, 3, 6}));
}

TEST_CASE("MaxUnpool restores the positions of a MaxPool on an odd size") {
  const Graph graph = import_onnx(R"(g (float[1, 1, 3, 3] x) => (float[1, 1, 3, 3] y) {
    p, i = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
    s = Shape(x)
    y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(p, i, s)
  })");
  const Tensor x = f32({0, 0, 0, 5, 0, 0, 0, 0, 0}, {{1, 1, 3, 3}});
  check_close(run_model(graph, x), x);
}

TEST_CASE("a backward Slice that starts before the first element starts on it") {
  for (const char* size : {"3", "n"}) {
    const Graph graph = import_onnx(absl::Substitute(R"(g (float[$0] x) => (float[?] y)
        <int64[1] start = {-5}, int64[1] end = {-9}, int64[1] step = {-1}> { y = Slice(x, start, end, , step) })",
                                                     size));
    check_close(run_model(graph, make_range(3)), f32({0}));
  }
}

TEST_CASE("PyTorch's early exports keep its interpolation and its average") {
  const auto import_from_pytorch = [](const std::string& graph, int opset) {
    onnx::ModelProto model = parse_onnx(graph, opset);
    model.set_producer_name("pytorch");
    return import_onnx(model);
  };
  const Graph upsample =
      import_from_pytorch(R"(g (float[4] x) => (float[2] y) <float[1] s = {0.5}> {
    y = Upsample<mode = "linear">(x, s) })",
                          9);
  check_close(run_model(upsample, make_range(4)), f32({0.5, 2.5}));
  const Graph pool = import_from_pytorch(R"(g (float[1, 1, 1] x) => (float[1, 1, 1] y) {
    y = AveragePool<kernel_shape = [3], pads = [1, 1]>(x) })",
                                         6);
  check_close(run_model(pool, f32({6}, {{1, 1, 1}})), f32({2}, {{1, 1, 1}}));
}

TEST_CASE("AffineGrid is finite for one row") {
  const Graph graph = import_onnx(R"(g (float[1, 2, 3] x) => (float[1, 1, 2, 2] y)
      <int64[4] size = {1, 1, 1, 2}> { y = AffineGrid<align_corners = 1>(x, size) })",
                                  20);
  check_close(run_model(graph, f32({1, 0, 0, 0, 1, 0}, {{1, 2, 3}})),
              f32({-1, 0, 1, 0}, {{1, 1, 2, 2}}));
}

TEST_CASE("Gemm ignores C if beta is 0, and Pow keeps the parity of an integer exponent") {
  const Graph gemm = import_onnx(
      "g (float[1] x) => (float[1, 1] y) <float[1, 1] a = {3}> { y = Gemm<beta = 0.0>(a, a, x) }");
  check_close(run_model(gemm, f32({not_a_number})), f32({9}, {{1, 1}}));
  const Graph fed =
      import_onnx("g (int64[1] x) => (float[1] y) <float[1] b = {-1}> { y = Pow(b, x) }");
  check_close(run_model(fed, i64({16777217})), f32({-1}));
  const Graph stored =
      import_onnx("g (float[1] x) => (float[1] y) <int64 e = {16777217}> { y = Pow(x, e) }");
  check_close(run_model(stored, f32({-1})), f32({-1}));
}

TEST_CASE("ConvTranspose extends its output only at the end") {
  const Graph graph =
      import_onnx(R"(g (float[1, 1, 2] x) => (float[1, 1, 6] y) <float[1, 1, 1] w = {1}> {
    y = ConvTranspose<strides = [3], output_shape = [6]>(x, w) })");
  check_close(run_model(graph, f32({1, 2}, {{1, 1, 2}})), f32({1, 0, 0, 2, 0, 0}, {{1, 1, 6}}));
}

/// Exports `y`, and checks the file's types as ONNX's full checker does.
onnx::ModelProto export_and_check(const Variable& y) {
  y.graph().set_outputs({y});
  std::stringstream stream;
  gg::save_onnx(y.graph(), stream);
  onnx::ModelProto model;
  REQUIRE(model.ParseFromIstream(&stream));
  CHECK_NOTHROW(onnx::checker::check_model(model, /*full_check=*/true));
  return model;
}

TEST_CASE("an export computes in a wider dtype where ONNX lacks an op's own") {
  const auto check_export = [](DType dtype, const std::function<Variable(const Variable&)>& build) {
    const Tensor value = f32({1, 2, 100, 3}, {{1, 2, 2}}).cast(dtype);
    const Variable x = Graph().placeholder("x", dtype, value.shape());
    const Variable y = build(x);
    check_close(run_model(import_onnx(export_and_check(y)), value), gg::eval(y, {{x, value}}),
                {.relative = dtype == DType::bf16 ? 0x1p-7 : 0});
  };
  check_export(DType::bf16, [](const Variable& x) { return gg::conv(x, x); });
  check_export(DType::bf16, [](const Variable& x) { return gg::max_pool(x, {2}); });
  check_export(DType::bf16, [](const Variable& x) { return gg::sin(x); });
  check_export(DType::u8, [](const Variable& x) { return -x; });
  check_export(DType::i8, [](const Variable& x) { return gg::matmul(x, x); });
}

TEST_CASE("an exported pool has less padding than its window, as ONNX Runtime requires") {
  const Graph graph = import_onnx(R"(g (float[1, 1, n] x) => (float[1, 1, ?] y) {
    y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x) })");
  const onnx::ModelProto model = export_and_check(graph["y"]);
  for (const onnx::NodeProto& node : model.graph().node()) {
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.name() == "pads") CHECK(std::ranges::max(attribute.ints()) < 2);
    }
  }
  check_close(run_model(import_onnx(model), f32({-1, -2, -3, -4, -5}, {{1, 1, 5}})),
              f32({-1, -2, -4}, {{1, 1, 3}}));
}

/// The result of a TensorFlow op on constants, which are `Tensor` messages in text format.
Tensor run_tensorflow_op(const std::string& op, const std::vector<std::string>& inputs,
                         std::string fields = "") {
  std::string nodes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    nodes += make_tensorflow_constant("c" + std::to_string(i), inputs[i]);
    absl::SubstituteAndAppend(&fields, R"( inputs: "c$0")", i);
  }
  return gg::eval(import_tensorflow(
      absl::Substitute(R"($0 nodes { name: "y" op: "$1" $2 })", nodes, op, fields))["y"]);
}

std::string format_shape(const gg::Integers& sizes) {
  std::string text = " shape {";
  for (const std::int64_t size : sizes)
    absl::SubstituteAndAppend(&text, " dims { size: $0 }", size);
  return text + " }";
}

TEST_CASE("TensorFlow's ops round as its f32 arithmetic does") {
  const std::string one = "dtype: 1 floats: 1";
  CHECK(run_tensorflow_op("Range", {"dtype: 1 floats: 0", one, "dtype: 1 floats: 0.01"})
            .element_count() == 100);
  CHECK(run_tensorflow_op("FloorDiv", {one, "dtype: 1 floats: 0.1"}).item<float>() == 10);
  const Tensor resized = run_tensorflow_op(
      "ResizeNearestNeighbor", {"dtype: 1 floats: [0, 1]" + format_shape({1, 1, 2, 1}),
                                "dtype: 3 narrow_integers: [1, 98]" + format_shape({2})});
  CHECK(resized.to_vector<double>().at(49) == 1);
}

TEST_CASE("TensorFlow's BatchMatMulV3 accumulates in Tout") {
  const Tensor product = run_tensorflow_op("BatchMatMulV3",
                                           {"dtype: 6 narrow_integers: 100" + format_shape({1, 2}),
                                            "dtype: 6 narrow_integers: 2" + format_shape({2, 1})},
                                           R"(attributes { key: "Tout" value { dtype: 3 } })");
  CHECK((product.dtype() == DType::i32 && product.item<int>() == 400));
}

TEST_CASE("TensorFlow's SpaceToBatchND splits only the axes that its block covers") {
  const Tensor blocks = run_tensorflow_op(
      "SpaceToBatchND",
      {"dtype: 1 floats: [1, 2, 3, 4]" + format_shape({1, 2, 2, 1}),
       "dtype: 3 narrow_integers: 2" + format_shape({1}), "dtype: 3" + format_shape({1, 2})});
  check_close(blocks, f32({1, 2, 3, 4}, {{2, 1, 2, 1}}));
}

}  // namespace

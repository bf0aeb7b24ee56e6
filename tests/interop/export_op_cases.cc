// Writes ONNX models beside their inputs and our results, for onnx_export.py to check in ONNX
// Runtime: each op test case with its gradients, ops in every dtype, and windows on open sizes.

#include <gradgraph/onnx.h>

#include <iostream>

#include "../references/references.h"

namespace {

using namespace references;

namespace fs = std::filesystem;

class CaseWriter {
 public:
  explicit CaseWriter(fs::path root) : root_(std::move(root)) {}

  /// Also writes the gradients of a float result, if `has_gradients` is set.
  void write(const std::string& name, const Variable& result, const Feeds& feeds,
             bool has_gradients = true) {
    Graph graph = result.graph();
    Variables outputs{result};
    Variables float_inputs;
    for (const auto& [input, value] : feeds) {
      if (is_floating(input.dtype())) float_inputs.push_back(input);
    }
    if (has_gradients && is_floating(result.dtype()))
      std::ranges::copy(gradients(sin(result), float_inputs), std::back_inserter(outputs));
    graph.set_outputs(outputs);
    const fs::path directory = root_ / (name + "-" + std::to_string(count_++));
    fs::create_directories(directory);
    save_onnx(graph, directory / "model.onnx");
    for (const auto& [input, value] : feeds) save_npy(value, directory / (input.name() + ".npy"));
    int index = 0;
    for (const Tensor& value : Executor(graph).run(outputs, feeds))
      save_npy(value, directory / ("output" + std::to_string(index++) + ".npy"));
  }

 private:
  fs::path root_;
  int count_ = 0;
};

Variable add_input(Graph graph, Feeds& feeds, const Tensor& value, const Shape& shape) {
  feeds.push_back(
      {graph.placeholder("input" + std::to_string(feeds.size()), value.dtype(), shape), value});
  return graph.placeholders().back();
}

/// Floats are fed and fetched as f32, and computed in `dtype`.
void write_reference(CaseWriter& writer, const Reference& op_case, DType dtype) {
  const Graph graph;
  Feeds feeds;
  Variables inputs;
  for (const Tensor& sample : op_case.inputs(Size::small)) {
    const Tensor value = is_floating(sample.dtype()) ? sample.cast(DType::f32) : sample;
    std::vector<Dim> dims = value.shape().dims();
    if (inputs.size() < op_case.extremes.batched && !dims.empty())
      dims[0] = "batch" + std::to_string(dims[0].size());
    const Variable input = add_input(graph, feeds, value, dims);
    inputs.push_back(is_floating(value.dtype()) ? cast(input, dtype) : input);
  }
  try {
    const Variable result = op_case(inputs);
    writer.write(op_case.op + (dtype == DType::f32 ? "" : "-narrow"),
                 is_floating(result.dtype()) ? cast(result, DType::f32) : result, feeds);
  } catch (const Error& error) {
    std::cout << "refused " << op_case.op << ": " << error.what() << '\n';
  }
}

/// `a` and `b` are 3 x 3 matrices of one dtype, and `c` holds row indices.
std::vector<std::pair<std::string, Build>> get_dtype_cases() {
  return {{"negative", CALL(-a)},
          {"abs", CALL(abs(a))},
          {"sign", CALL(sign(a))},
          {"arithmetic", CALL((a + b) * a - b)},
          {"divide", CALL(a / b)},
          {"fmod", CALL(fmod(a, b))},
          {"pow", CALL(pow(abs(a), b))},
          {"sin", CALL(sin(a))},
          {"cos", CALL(cos(a))},
          {"relu", CALL(relu(a))},
          {"round", CALL(round(a) + floor(b))},
          {"softmax", CALL(softmax(a))},
          {"maximum", CALL(maximum(a, b) - minimum(a, b))},
          {"equal", CALL(a == b)},
          {"less", CALL(a < b)},
          {"less_equal", CALL(a <= b)},
          {"where", CALL(where(a == b, a, transpose(b)))},
          {"bitwise", CALL(bitwise_xor(bitwise_and(a, b), bitwise_or(a, b)))},
          {"matmul", CALL(matmul(a, b))},
          {"sum", CALL(sum(a, 0))},
          {"prod", CALL(prod(a, 0))},
          {"mean", CALL(mean(a, 0))},
          {"max", CALL(max(a, 0))},
          {"min", CALL(min(a, 1))},
          {"argmax", CALL(argmax(a, 0))},
          {"sort", CALL(sort(a))},
          {"cumsum", CALL(cumsum(a, 0))},
          {"cumprod", CALL(cumprod(a, 0))},
          {"nonzero", CALL(flat_nonzero(a))},
          {"broadcast", CALL(broadcast_to(a, {2, 3, 3}))},
          {"concat", CALL(split(concat({a, flip(b, {0})}), 3)[1])},
          {"pad", CALL(pad(a, {{1, 2}}))},
          {"gather", CALL(gather(a, cast(c, DType::u8)))},
          {"take_along_axis", CALL(take_along_axis(a, cast(expand_dims(c, 1), DType::i16), 1))},
          {"scatter_add", CALL(scatter_add(a, c, b))},
          {"scatter_max", CALL(scatter_max(a, c, b))},
          {"scatter_update", CALL(scatter_update(a, c, b))},
          {"conv", CALL(conv(expand_dims(a, 0), expand_dims(b, 0)))},
          {"max_pool", CALL(max_pool(expand_dims(a, 0), {2}))},
          {"average_pool", CALL(average_pool(expand_dims(a, 0), {2}))},
          {"layer_norm", CALL(layer_norm(a, select(b, 0, 0), select(b, 0, 1)))}};
}

/// Narrow floats are fed and fetched as f32, since NumPy has no bf16.
void write_dtype_case(CaseWriter& writer, const std::string& op, const Build& build, DType dtype) {
  const DType fed_dtype = is_narrow_float(dtype) ? DType::f32 : dtype;
  const Graph graph;
  Feeds feeds;
  const auto add_matrix = [&](const Integers& values) {
    return cast(add_input(graph, feeds, Tensor::from(values, {3, 3}).cast(fed_dtype), {3, 3}),
                dtype);
  };
  const Inputs inputs{add_matrix({-2, 0, 3, 1, -1, 2, 4, 5, -3}),
                      add_matrix({1, 2, 3, 2, 1, 1, 3, 1, 2}),
                      add_input(graph, feeds, Tensor::from(Integers{2, 0, 1}), {3})};
  Variable result;
  try {
    result = build(inputs);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::dtype_mismatch) return;
    throw;
  }
  writer.write(op + "-" + std::string(to_string(dtype)),
               result.dtype() == dtype ? cast(result, fed_dtype) : result, feeds);
}

void write_window_cases(CaseWriter& writer, const Padding& padding, std::int64_t stride,
                        std::int64_t dilation) {
  for (const std::string op : {"max_pool", "average_pool", "conv"}) {
    for (const bool is_open : {false, true}) {
      const Graph graph;
      Feeds feeds;
      const Tensor image = make_floats({2, 2, 7})(Size::small, 1).cast(DType::f32);
      Variable x = add_input(graph, feeds, image, is_open ? Shape{2, 2, "width"} : image.shape());
      const Variable y =
          op == "conv"
              ? conv(x,
                     add_input(graph, feeds,
                               make_floats({3, 2, 2})(Size::small, 2).cast(DType::f32), {3, 2, 2}),
                     {stride, padding, dilation})
              : (op == "max_pool" ? max_pool : average_pool)(x, {2, stride, padding, dilation});
      // The last window may lie wholly in the padding. Gradients need known sizes for "same".
      writer.write(op + "-window", slice(y, {.axis = 2, .stop = -1}), feeds,
                   !is_open || op == "max_pool");
    }
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: export_op_cases DIRECTORY");
  CaseWriter writer(argv[1]);
  for (const Reference& op_case : all_references()) {
    // ONNX does not specify the random number generator.
    if (op_case.python.starts_with('?') || op_case.op == "random_uniform") continue;
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16})
      write_reference(writer, op_case, dtype);
  }
  for (const auto& [op, build] : get_dtype_cases()) {
    for (const DTypeTraits& traits : dtype_traits)
      write_dtype_case(writer, op, build, traits.dtype);
  }
  for (const Padding& padding : {Padding::same(), Padding(1), Padding(Integers{0, 2})}) {
    for (const std::int64_t stride : {1, 2, 3}) {
      for (const std::int64_t dilation : {1, 2})
        write_window_cases(writer, padding, stride, dilation);
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

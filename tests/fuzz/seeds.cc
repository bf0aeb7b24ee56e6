#include "seeds.h"

#include <gradgraph/onnx.h>

#include <sstream>

#include "../op_cases/op_cases.h"
#include "formats.h"
#include "interop/onnx/tensors.h"

namespace fuzz {
namespace {

namespace fs = std::filesystem;

/// A graph for each op case. Integers are constants, so that the mutator can change them.
std::vector<Graph> make_op_case_graphs() {
  std::vector<Graph> graphs;
  for (const OpTestCase& op_case : get_all_op_cases()) {
    Graph& graph = graphs.emplace_back();
    Variables inputs;
    for (const Tensor& value : op_case.inputs) {
      const std::string name = "in" + std::to_string(inputs.size());
      inputs.push_back(!is_floating(value.dtype()) ? graph.constant(value)
                       : inputs.size() == 1 ? graph.parameter(name, value.cast(DType::f32))
                                            : graph.placeholder(name, DType::f32, value.shape()));
    }
    graph.set_outputs({op_case.build(inputs)});
  }
  return graphs;
}

/// PyTorch's layout of a function with an attribute, and a tensor in another file.
std::string make_onnx_function_seed() {
  onnx::ModelProto model;
  model.add_opset_import()->set_version(21);
  model.set_producer_name("pytorch");
  const auto add_node = [](auto& owner, const char* op, const char* input, const char* output) {
    onnx::NodeProto& node = *owner.add_node();
    node.set_op_type(op);
    node.add_input(input);
    node.add_output(output);
    return &node;
  };
  onnx::FunctionProto& function = *model.add_functions();
  function.set_name("Leak");
  function.add_input("a");
  function.add_output("b");
  onnx::AttributeProto& slope = *function.add_attribute_proto();
  slope.set_name("alpha");
  slope.set_type(onnx::AttributeProto::FLOAT);
  slope.set_f(0.5);
  (*add_node(function, "LeakyRelu", "a", "b")->add_attribute() = slope).set_ref_attr_name("alpha");
  onnx::GraphProto& graph = *model.mutable_graph();
  onnx::TensorProto& weights = *graph.add_initializer() = gg::interop::to_onnx(Tensor::ones({2}));
  weights.set_name("w");
  for (const auto& [key, value] : {std::pair{"location", "."}, {"offset", "0"}, {"length", "8"}}) {
    weights.add_external_data()->set_key(key);
    weights.mutable_external_data()->rbegin()->set_value(value);
  }
  add_node(graph, "Identity", "w", "x");
  add_node(graph, "Leak", "x", "y");
  graph.add_output()->set_name("y");
  return model.SerializeAsString();
}

/// One of ONNX's node tests, with its small inputs as initializers, since many are sizes or axes.
std::string read_onnx_node_test(const fs::path& directory) {
  onnx::ModelProto model;
  REQUIRE(model.ParseFromString(read_file(directory / "model.onnx")));
  for (int i = 0; i < model.graph().input_size(); ++i) {
    const std::string bytes =
        read_file(directory / "test_data_set_0" / ("input_" + std::to_string(i) + ".pb"));
    onnx::TensorProto tensor;
    if (bytes.size() > 80 || !tensor.ParseFromString(bytes)) continue;
    tensor.set_name(model.graph().input(i).name());
    *model.mutable_graph()->add_initializer() = tensor;
  }
  return model.SerializeAsString();
}

std::vector<std::string> make_onnx_seeds() {
  std::vector<std::string> seeds{make_onnx_function_seed()};
  for (const Graph& graph : make_op_case_graphs()) {
    std::ostringstream stream;
    try {
      gg::save_onnx(graph, stream);
      seeds.push_back(stream.str());
    } catch (const gg::Error&) {  // NOLINT(bugprone-empty-catch): ONNX lacks some of our ops.
    }
  }
  if (const char* const cases = std::getenv("GRADGRAPH_ONNX_TESTS")) {
    for (const fs::directory_entry& entry : fs::directory_iterator(cases)) {
      if (fs::exists(entry.path() / "model.onnx"))
        seeds.push_back(read_onnx_node_test(entry.path()));
    }
  }
  return seeds;
}

/// A file for each dtype, with a scalar, an empty tensor and a matrix.
std::vector<std::string> make_safetensors_seeds() {
  const TemporaryDirectory directory;
  std::vector<std::string> seeds;
  for (const gg::DTypeTraits& traits : gg::dtype_traits) {
    gg::save_safetensors({{"a", Tensor::ones({}, traits.dtype)},
                          {"b", Tensor::ones({0, 2}, traits.dtype)},
                          {"c", Tensor::ones({2, 3}, traits.dtype)}},
                         directory / "seed.safetensors");
    seeds.push_back(read_file(directory / "seed.safetensors"));
  }
  return seeds;
}

}  // namespace

std::vector<std::string> make_seeds(std::string_view reader) {
  if (reader == "onnx") return make_onnx_seeds();
  if (reader == "tensorflow") return make_tensorflow_seeds();
  if (reader == "safetensors") return make_safetensors_seeds();
  std::vector<std::string> seeds;
  if (reader == "csv") {
    return {"a,b\n1,0\n\"0\", 1e0\n",
            "\xef\xbb\xbfsep=;\r\nTitle;\r\n;\r\n\"a\"\"\";b\r\n1,0;+0\r\n", "# 1\r1.0\t0\t\r",
            std::string("\xff\xfex\000\n\0001\000", 8)};
  }
  if (reader == "npy" || reader == "npz") {
    for (const fs::path& file :
         fs::directory_iterator(fs::path(SOURCE_DIRECTORY "/tests/training") / reader))
      if (file.stem() != "with_strings") seeds.push_back(read_file(file));
    std::ranges::sort(seeds);
    return seeds;
  }
  for (const Graph& graph : make_op_case_graphs()) {
    std::ostringstream stream;
    gg::save(graph, stream, reader == "gg" ? gg::FileFormat::binary : gg::FileFormat::text);
    seeds.push_back(stream.str());
  }
  return seeds;
}

}  // namespace fuzz

// Builds ONNX models and TensorFlow graphs from their text formats.
#pragma once

#include <gradgraph/onnx.h>
#include <gradgraph/tensorflow.h>
#include <onnx/defs/parser.h>

#include <sstream>

#include "../support.h"

inline onnx::ModelProto parse_onnx(const std::string& graph, int opset = 18) {
  onnx::ModelProto model;
  const std::string text =
      "<ir_version: 9, opset_import: [\"\": " + std::to_string(opset) + ", \"mine\": 1]>" + graph;
  const auto status = onnx::OnnxParser::Parse(model, text.c_str());
  INFO(status.ErrorMessage());
  REQUIRE(status.IsOK());
  return model;
}

inline Graph import_onnx(const onnx::ModelProto& model, const gg::ImportOptions& options = {}) {
  std::istringstream stream(model.SerializeAsString());
  return gg::load_onnx(stream, options);
}

inline Graph import_onnx(const std::string& graph, int opset = 18,
                         const gg::ImportOptions& options = {}) {
  return import_onnx(parse_onnx(graph, opset), options);
}

inline bool depends_on_op(const Variable& y, const std::string& op) {
  return std::ranges::any_of(gg::dependencies({y}), [&](const Variable& x) {
    const std::optional<gg::Node> node = x.producer();
    return node && node->function->name == op;
  });
}

/// The output of a model whose only input is `x`.
inline Tensor run_model(const Graph& graph, const Tensor& x) {
  return gg::eval(graph.outputs()[0], {{graph["x"], x}});
}

/// A Const node in text format. `tensor` holds the fields of its value.
inline std::string make_tensorflow_constant(const std::string& name, const std::string& tensor) {
  return R"(nodes { name: ")" + name +
         R"(" op: "Const" attributes { key: "value" value { tensor { )" + tensor + " } } } }";
}

/// `nodes` is a GraphDef in protobuf's text format.
inline Graph import_tensorflow(const std::string& nodes) {
  const TemporaryDirectory directory;
  write_file(directory / "text", nodes);
  const std::string command =
      PROTOC " --proto_path=" SOURCE_DIRECTORY
             "/interop/tensorflow --encode=gradgraph.tensorflow_schema.GraphDef graph_def.proto <" +
      (directory / "text").string() + " >" + (directory / "m.pb").string();
  REQUIRE(std::system(command.c_str()) == 0);  // NOLINT(bugprone-command-processor)
  return gg::load_tensorflow(directory / "m.pb");
}

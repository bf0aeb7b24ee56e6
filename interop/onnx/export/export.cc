// Traversal of a graph for ONNX export.

#include "base/files.h"
#include "base/memory.h"
#include "graph/body.h"
#include "graph/editing.h"
#include "graph/main_outputs.h"
#include "graph/names.h"
#include "interop/onnx/dataflow.h"
#include "interop/onnx/export/rules.h"
#include "interop/onnx/origins/origins.h"
#include "interop/onnx/tensors.h"
#include "onnx.h"

namespace gradgraph::interop {
namespace {

constexpr int exported_ir_version = 9;

struct AttributeWriter {
  using Proto = onnx::AttributeProto;
  Proto::AttributeType operator()(std::int64_t value) const {
    return proto.set_i(value), Proto::INT;
  }
  Proto::AttributeType operator()(double value) const {
    return proto.set_f(static_cast<float>(value)), Proto::FLOAT;
  }
  Proto::AttributeType operator()(const std::string& value) const {
    return proto.set_s(value), Proto::STRING;
  }
  Proto::AttributeType operator()(const Integers& values) const {
    return proto.mutable_ints()->Add(values.begin(), values.end()), Proto::INTS;
  }
  Proto::AttributeType operator()(const Tensor& value) const {
    return *proto.mutable_t() = to_onnx(value), Proto::TENSOR;
  }
  Proto::AttributeType operator()(const onnx::GraphProto& value) const {
    return *proto.mutable_g() = value, Proto::GRAPH;
  }

  Proto& proto;
};

void set_value_info(onnx::ValueInfoProto& value, const std::string& name, const TensorType& type) {
  value.set_name(name);
  *value.mutable_type() = to_onnx(type);
}

/// The index of the input that `node` forwards unchanged in inference mode, if any.
std::optional<std::size_t> find_forwarded_input(const Node& node) {
  const std::string& op = node.function->name;
  if (op == "with_effects" || op == "custom_gradient" || op == "check_finite" || op == "identity" ||
      op == "stop_gradient")
    return 0;
  const bool forwards_inference_value =
      op == "if_training" && always_equal(node.shape(1), node.outputs[0].shape());
  return forwards_inference_value || op == "assign" || op == "track_average" || op == "recall" ||
                 op == "same_shape"
             ? std::optional<std::size_t>(1)
             : std::nullopt;
}

bool uses_input(const Node& node, std::size_t input) {
  if (const std::optional<std::size_t> forwarded = find_forwarded_input(node))
    return input == *forwarded;
  return (node.function->name != "random_uniform" || input != 0) &&
         (node.function->name != "flat_nonzero" || input != 1);
}

std::vector<bool> find_dependencies(ListView<Variable> results) {
  GraphData& graph = GraphData::of(results[0]);
  std::vector<bool> needed(graph.variables.size());
  for (const Variable& result : results) needed[result.index()] = true;
  for (auto index = std::ssize(needed) - 1; index >= 0; --index) {
    if (!needed[index] || graph.variables[index].node < 0) continue;
    const Node node = graph.node(graph.variables[index].node);
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      needed[node.inputs[i].index()] = needed[node.inputs[i].index()] || uses_input(node, i);
  }
  return needed;
}

}  // namespace

Names NodeWriter::add(std::string_view op, const Names& inputs, const OnnxAttributes& attributes,
                      Names outputs) {
  onnx::NodeProto& node = *graph_.add_node();
  node.set_op_type(op);
  node.mutable_input()->Add(inputs.begin(), inputs.end());
  node.mutable_output()->Add(outputs.begin(), outputs.end());
  for (const auto& [name, value] : attributes) {
    onnx::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    attribute.set_type(std::visit(AttributeWriter{attribute}, value));
  }
  return outputs;
}

Names NodeWriter::add(std::string_view op, const Names& inputs, const OnnxAttributes& attributes,
                      std::size_t output_count) {
  Names outputs(output_count);
  std::ranges::generate(outputs, [&] { return make_unique_name(); });
  return add(op, inputs, attributes, std::move(outputs));
}

onnx::GraphProto NodeWriter::write_subgraph(
    const TensorTypes& inputs, const TensorTypes& outputs,
    const std::function<Names(NodeWriter&, const Names&)>& fill) {
  onnx::GraphProto body;
  body.set_name(make_unique_name());
  NodeWriter inner(body, name_count_);
  Names arguments;
  for (const TensorType& type : inputs)
    set_value_info(*body.add_input(), arguments.emplace_back(make_unique_name()), type);
  const Names results = fill(inner, arguments);
  for (std::size_t i = 0; i < results.size(); ++i)
    set_value_info(*body.add_output(), inner.add("Identity", {results[i]}), outputs[i]);
  return body;
}

std::string NodeWriter::write_leaf(const Variable& leaf) {
  if (leaf.kind() == VariableKind::constant) return add_constant(GraphData::get_data(leaf).value);
  onnx::TensorProto& initializer = *graph_.add_initializer() =
      to_onnx(GraphData::get_data(leaf).value);
  initializer.set_name(leaf.has_name() ? leaf.name() : make_unique_name());
  return initializer.name();
}

Names NodeWriter::write_node(const Node& node, const Names& inputs,
                             const std::vector<bool>& is_output_used) {
  if (const std::optional<std::size_t> forwarded = find_forwarded_input(node))
    return {inputs[*forwarded]};
  const auto rewrite = get_rewrite_rules().find(node.function->name);
  const auto direct = get_direct_rules().find(node.function->name);
  Node copy = node;
  copy.inputs = make_placeholders_like(node.inputs);
  Variables results = rewrite_in_supported_dtype(copy);
  if (results.empty() && rewrite != get_rewrite_rules().end()) results = rewrite->second(copy);
  if (results.empty() && direct != get_direct_rules().end())
    return direct->second({node, *this, inputs, is_output_used});
  if (results.empty() && !node.function->decompose)
    fail(ErrorCode::not_found, "ONNX has no such op");
  Names placeholders;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (copy.inputs[i].kind() == VariableKind::placeholder) placeholders.push_back(inputs[i]);
  }
  return write(results.empty() ? node.function->decompose(copy) : results, placeholders);
}

Names NodeWriter::write(ListView<Variable> results, const Names& placeholders) {
  if (results.empty()) return {};
  GraphData& graph = GraphData::of(results[0]);
  const std::vector<bool> needed = find_dependencies(results);
  Names names(needed.size());
  auto next_placeholder = placeholders.begin();
  std::vector<std::string> errors;
  for (int index = 0; index < std::ssize(needed); ++index) {
    const Variable variable = graph.variable(index);
    if (variable.kind() == VariableKind::placeholder) names[index] = *next_placeholder++;
    if (!needed[index] || !names[index].empty()) continue;
    const std::optional<Node> node = variable.producer();
    if (!node) {
      names[index] = write_leaf(variable);
      continue;
    }
    Names inputs;
    std::vector<bool> is_output_used;
    for (const Variable& input : node->inputs) inputs.push_back(names[input.index()]);
    for (const Variable& output : node->outputs) is_output_used.push_back(needed[output.index()]);
    Names outputs(is_output_used.size(), "?");
    try {
      outputs = write_node(*node, inputs, is_output_used);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::out_of_memory) throw;
      errors.push_back(absl::StrCat(*node, ": ", error.what()));
    }
    for (std::size_t i = 0; i < is_output_used.size(); ++i)
      names[node->outputs[i].index()] = outputs[i];
  }
  if (!errors.empty()) fail(ErrorCode::not_found, absl::StrJoin(errors, "; "));
  Names written;
  for (const Variable& result : results) written.push_back(names[result.index()]);
  return written;
}

std::string ExportedNode::write_list(std::size_t input) const {
  if (const std::optional<Integers> values = integers(input)) return writer.add_constant(*values);
  const std::string as_int64 =
      dtype(input) == DType::i64
          ? names[input]
          : writer.add("Cast", {names[input]}, {{"to", to_onnx(DType::i64)}});
  return shape(input).has_rank() && shape(input).rank() == 1 ? as_int64
                                                             : writer.add_flatten(as_int64);
}

Integers ExportedNode::get_integers(std::size_t input) const {
  std::optional<Integers> values = integers(input);
  if (!values) fail(ErrorCode::invalid_argument, "ONNX takes input ", input, " only as a constant");
  return *std::move(values);
}

namespace {

/// ONNX does not distinguish parameters from state, so the metadata does, for a later import.
void write_origins(const Graph& graph, onnx::ModelProto& model) {
  for (const onnx::TensorProto& initializer : model.graph().initializer()) {
    if (initializer.name().starts_with(unnamed_prefix)) continue;
    const Variable parameter = graph[initializer.name()];
    const auto add_entry = [&](std::string_view key_prefix, std::string_view value) {
      onnx::StringStringEntryProto& entry = *model.add_metadata_props();
      entry.set_key(absl::StrCat(key_prefix, parameter.name()));
      entry.set_value(value);
    };
    const VariableData& data = GraphData::get_data(parameter);
    add_entry(origin_key_prefix, data.trainable   ? "parameter"
                                 : data.is_buffer ? "buffer"
                                                  : "frozen");
    if (!data.ambiguity.empty()) add_entry(ambiguity_key_prefix, data.ambiguity);
  }
}

onnx::ModelProto build_model(const Graph& graph) {
  const Variables outputs = find_main_outputs(graph, optimizer_scope);
  if (outputs.empty())
    fail(ErrorCode::invalid_argument, "the graph has no outputs: declare them with set_outputs");
  onnx::ModelProto model;
  model.set_ir_version(exported_ir_version);
  model.set_producer_name("gradgraph");
  model.add_opset_import()->set_version(exported_opset);
  onnx::GraphProto& proto = *model.mutable_graph();
  proto.set_name("graph");
  const auto set_graph_value_info = [](onnx::ValueInfoProto& value, const std::string& name,
                                       const Variable& variable) {
    if (!variable.shape().has_rank())
      fail(ErrorCode::shape_mismatch, "ONNX needs the rank of ", variable);
    set_value_info(value, name, variable.type());
  };

  const std::vector<bool> needed = find_dependencies(outputs);

  Names placeholders;
  for (const Variable& placeholder : graph.placeholders()) {
    placeholders.push_back(placeholder.name());
    if (needed[placeholder.index()])
      set_graph_value_info(*proto.add_input(), placeholder.name(), placeholder);
  }
  std::int64_t name_count = 0;
  NodeWriter writer(proto, name_count);
  const absl::ReaderMutexLock lock(GraphData::of(graph).parameters.get_mutex());
  synchronize_parameters(GraphData::of(graph));
  const Names results = writer.write(outputs, placeholders);
  std::set<std::string> used_names;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    std::string name = outputs[i].has_name() ? outputs[i].name() : absl::StrCat("output", i);
    while ((!outputs[i].has_name() && graph.contains(name)) || !used_names.insert(name).second)
      name += "_";
    if (name != results[i]) writer.add("Identity", {results[i]}, {}, Names{name});
    set_graph_value_info(*proto.add_output(), name, outputs[i]);
  }
  // A rule may read only the type of an input, or copy its value to an attribute.
  remove_unused_values(proto);
  write_origins(graph, model);
  return model;
}

}  // namespace
}  // namespace gradgraph::interop

namespace gradgraph {

void save_onnx(const Graph& graph, std::ostream& stream) {
  const onnx::ModelProto model = translate_bad_alloc([&] { return interop::build_model(graph); });
  if (model.ByteSizeLong() >> 31 != 0)
    fail(ErrorCode::out_of_range,
         "an ONNX file holds at most 2 GiB, and external data is not written");
  if (!model.SerializeToOstream(&stream)) fail(ErrorCode::io, "writing failed");
}

void save_onnx(const Graph& graph, const std::filesystem::path& path) {
  write_file_atomically(path, [&](std::ostream& stream) { save_onnx(graph, stream); });
}

}  // namespace gradgraph

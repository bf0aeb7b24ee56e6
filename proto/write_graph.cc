#include "graph/graph_data.h"
#include "graph/names.h"
#include "graph/transient.h"
#include "proto/messages.h"

namespace gradgraph {
namespace {

/// Tensors up to this size are stored inline in their nodes, where `protoc --decode` shows them as
/// numbers.
constexpr std::int64_t max_inline_elements = 16;

template <class T, class List>
void append_elements(const Tensor& tensor, List& list) {
  const Tensor converted = tensor.cast(dtype_of<T>());
  list.Add(converted.values<T>().begin(), converted.values<T>().end());
}

void write_tensor(const Tensor& tensor, schema::Tensor& message, std::vector<Tensor>* streamed) {
  message.set_dtype(to_string(tensor.dtype()));
  for (const std::int64_t size : tensor.shape().sizes()) message.add_sizes(size);
  if (streamed != nullptr && tensor.element_count() > max_inline_elements) {
    message.set_streamed(true);
    streamed->push_back(tensor);
  } else if (tensor.dtype() == DType::f64) {
    append_elements<double>(tensor, *message.mutable_doubles());
  } else if (is_floating(tensor.dtype())) {
    append_elements<float>(tensor, *message.mutable_floats());
  } else {
    append_elements<std::int64_t>(tensor, *message.mutable_integers());
  }
}

void write_type(const TensorType& type, schema::Type& message) {
  message.set_dtype(to_string(type.dtype));
  message.set_unknown_rank(!type.shape.has_rank());
  if (!type.shape.has_rank()) return;
  for (const Dim& dim : type.shape.dims()) {
    schema::Type::Dim& written = *message.add_dims();
    if (dim.is_known()) written.set_size(dim.size());
    if (dim.is_named()) written.set_name(dim.name());
  }
}

struct AttributeWriter {
  void operator()(bool value) const { message.set_flag(value); }
  void operator()(std::int64_t value) const { message.set_integer(value); }
  void operator()(double value) const { message.set_real(value); }
  void operator()(const std::string& value) const { message.set_text(value); }
  void operator()(const Integers& values) const {
    message.mutable_integers()->mutable_values()->Add(values.begin(), values.end());
  }
  void operator()(DType value) const { message.set_dtype(to_string(value)); }
  void operator()(const Graph& body) const { write_graph(body, *message.mutable_body(), streamed); }

  schema::Attribute& message;
  std::vector<Tensor>* streamed;
};

std::string get_saved_name(const Variable& variable, const std::vector<int>& saved_indices) {
  return variable.has_name() ? variable.name()
                             : unnamed_prefix + std::to_string(saved_indices[variable.index()]);
}

void write_op(const Node& node, const std::vector<int>& saved_indices, schema::Op& message,
              std::vector<Tensor>* streamed) {
  message.set_name(node.function->name);
  for (const Variable& input : node.inputs)
    message.add_inputs(get_saved_name(input, saved_indices));
  for (const auto& [name, value] : node.named_attributes()) {
    schema::Attribute& attribute = *message.add_attributes();
    attribute.set_name(name);
    std::visit(AttributeWriter{attribute, streamed}, value);
  }
}

}  // namespace

void write_graph(const Graph& graph, schema::Graph& message, std::vector<Tensor>* streamed) {
  GraphData& data = GraphData::of(graph);
  const std::vector<int> saved_indices = get_saved_indices(graph);
  for (int index = 0; index < std::ssize(data.variables); ++index) {
    if (saved_indices[index] < 0) continue;
    const VariableData& variable = data.variables[index];
    const bool starts_node = variable.node < 0 || data.nodes[variable.node].first_output == index;
    schema::Node& node = starts_node ? *message.add_nodes() : *message.mutable_nodes()->rbegin();
    node.add_names(get_saved_name(data.variable(index), saved_indices));
    if (!starts_node) continue;
    switch (variable.kind) {
      case VariableKind::placeholder: write_type(variable.type, *node.mutable_placeholder()); break;
      case VariableKind::parameter:
        write_tensor(variable.value,
                     variable.trainable ? *node.mutable_parameter() : *node.mutable_state(),
                     streamed);
        node.set_is_buffer(variable.is_buffer);
        if (!variable.ambiguity.empty()) node.set_ambiguity(variable.ambiguity);
        break;
      case VariableKind::constant:
        write_tensor(variable.value, *node.mutable_constant(), streamed);
        break;
      case VariableKind::op_output:
        write_op(data.node(variable.node), saved_indices, *node.mutable_op(), streamed);
        break;
    }
  }
  for (const Variable& output : graph.outputs())
    message.add_outputs(get_saved_name(output, saved_indices));
  message.set_seed(graph.seed());
}

}  // namespace gradgraph

#include "base/fail.h"
#include "base/hash_map.h"
#include "graph/graph_data.h"
#include "graph/names.h"
#include "ops/registry.h"
#include "proto/messages.h"

namespace gradgraph {
namespace {

DType read_dtype(std::string_view name) {
  const std::optional<DType> dtype = parse_dtype(name);
  if (!dtype) fail(ErrorCode::damaged_file, "there is no dtype '", name, "'");
  return *dtype;
}

Dim read_size(std::uint64_t size) {
  if (size > max_elements) fail(ErrorCode::damaged_file, "a dimension cannot be ", size);
  return size;
}

TensorType read_type(const schema::Type& message) {
  std::vector<Dim> dims;
  for (const schema::Type::Dim& dim : message.dims()) {
    dims.push_back(dim.has_size()   ? read_size(dim.size())
                   : dim.has_name() ? Dim(std::string(dim.name()))
                                    : Dim());
  }
  return {read_dtype(message.dtype()), message.unknown_rank() ? Shape::unknown() : Shape(dims)};
}

TensorType read_type(const schema::Tensor& message) {
  std::vector<Dim> dims;
  for (const std::uint64_t size : message.sizes()) dims.push_back(read_size(size));
  return {read_dtype(message.dtype()), dims};
}

const schema::Tensor* find_tensor(const schema::Node& node) {
  if (node.has_parameter()) return &node.parameter();
  if (node.has_state()) return &node.state();
  return node.has_constant() ? &node.constant() : nullptr;
}

void collect_streamed_types(const schema::Graph& graph, std::vector<TensorType>& types) {
  for (const schema::Node& node : graph.nodes()) {
    if (const schema::Tensor* tensor = find_tensor(node); tensor != nullptr && tensor->streamed())
      types.push_back(read_type(*tensor));
    for (const schema::Attribute& attribute : node.op().attributes()) {
      if (attribute.has_body()) collect_streamed_types(attribute.body(), types);
    }
  }
}

class GraphReader {
 public:
  GraphReader(std::span<const Tensor>& streamed, int depth) : streamed_(streamed), depth_(depth) {}

  Graph read(const schema::Graph& message) {
    if (depth_ > max_nesting)
      fail(ErrorCode::damaged_file, "loops nest more than ", max_nesting, " deep");
    Graph graph(message.seed());
    for (const schema::Node& node : message.nodes()) {
      const Variables outputs = node.has_op()
                                    ? read_op(node.op(), node.names_size())
                                    : Variables{GraphData::of(graph).add(read_leaf(node))};
      if (std::ssize(outputs) != node.names_size())
        fail(ErrorCode::damaged_file, "a node makes ", outputs.size(),
             " variables but has the names ", format_list(node.names()));
      for (int i = 0; i < node.names_size(); ++i) assign_name(outputs[i], node.names(i));
    }
    graph.set_outputs(find_all(message.outputs()));
    return graph;
  }

 private:
  void assign_name(const Variable& variable, std::string_view name) {
    if (!variables_.try_emplace(name, variable).second)
      fail(ErrorCode::damaged_file, "the name '", name, "' is given twice");
    if (!name.starts_with(unnamed_prefix)) variable.named(name);
  }

  Variables find_all(const google::protobuf::RepeatedPtrField<std::string>& names) const {
    Variables found;
    for (const std::string& name : names) {
      const auto entry = variables_.find(name);
      if (entry == variables_.end())
        fail(ErrorCode::damaged_file, "'", name, "' is used before it is defined");
      found.push_back(entry->second);
    }
    return found;
  }

  Tensor read_tensor(const schema::Tensor& message) {
    if (message.streamed()) {
      if (streamed_.empty()) fail(ErrorCode::damaged_file, "a streamed tensor has no data");
      return std::exchange(streamed_, streamed_.subspan(1)).front();
    }
    const auto [dtype, shape] = read_type(message);
    if (dtype == DType::f64) return Tensor::from(message.doubles(), shape);
    if (is_floating(dtype)) return Tensor::from(message.floats(), shape).cast(dtype);
    const Tensor written = Tensor::from(message.integers(), shape);
    Tensor tensor = written.cast(dtype);
    if (tensor.to_vector<std::int64_t>() != written.to_vector<std::int64_t>())
      fail(ErrorCode::damaged_file, "not all of ", written, " are values of ", dtype);
    return tensor;
  }

  VariableData read_leaf(const schema::Node& node) {
    if (node.has_placeholder())
      return {.type = read_type(node.placeholder()), .kind = VariableKind::placeholder};
    const schema::Tensor* message = find_tensor(node);
    if (message == nullptr)
      fail(ErrorCode::damaged_file, "the node ", format_list(node.names()), " is of no known kind");
    const Tensor value = read_tensor(*message);
    if (!node.has_constant() &&
        (depth_ > 0 || (node.has_parameter() && !is_floating(value.dtype())))) {
      fail(ErrorCode::damaged_file, format_list(node.names()), " cannot be a parameter");
    }
    return {.type = value.type(),
            .kind = node.has_constant() ? VariableKind::constant : VariableKind::parameter,
            .trainable = node.has_parameter(),
            .value = value,
            .is_buffer = node.has_state() && node.is_buffer(),
            .ambiguity = std::string(node.ambiguity())};
  }

  Attribute read_attribute(const schema::Attribute& message) {
    switch (message.value_case()) {
      case schema::Attribute::kFlag: return message.flag();
      case schema::Attribute::kInteger: return message.integer();
      case schema::Attribute::kReal: return message.real();
      case schema::Attribute::kText: return std::string(message.text());
      case schema::Attribute::kIntegers:
        return Integers(message.integers().values().begin(), message.integers().values().end());
      case schema::Attribute::kDtype: return read_dtype(message.dtype());
      case schema::Attribute::kBody: return GraphReader(streamed_, depth_ + 1).read(message.body());
      case schema::Attribute::VALUE_NOT_SET: break;
    }
    fail(ErrorCode::damaged_file, "the attribute '", message.name(), "' has no value");
  }

  Variables read_op(const schema::Op& message, int name_count) {
    std::vector<NamedAttribute> attributes;
    for (const schema::Attribute& attribute : message.attributes()) {
      // The only attribute with which a small file could request an unbounded number of variables.
      if (message.name() == "split" && attribute.name() == "count" &&
          attribute.integer() > name_count)
        fail(ErrorCode::damaged_file, "a split into ", attribute.integer(), " parts has ",
             name_count, " names");
      attributes.push_back({std::string(attribute.name()), read_attribute(attribute)});
    }
    return add_node(op_registry()[message.name()], find_all(message.inputs()), attributes);
  }

  std::span<const Tensor>& streamed_;
  int depth_;
  HashMap<std::string_view, Variable> variables_;
};

}  // namespace

std::vector<TensorType> list_streamed_types(const schema::Graph& message) {
  std::vector<TensorType> types;
  collect_streamed_types(message, types);
  return types;
}

Graph read_graph(const schema::Graph& message, std::span<const Tensor> streamed) {
  const LocationScope no_user_location({});
  return GraphReader(streamed, 0).read(message);
}

}  // namespace gradgraph

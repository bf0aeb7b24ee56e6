#include "graph/graph.h"

#include <absl/crc/crc32c.h>
#include <absl/strings/numbers.h>

#include "base/fail.h"
#include "base/memory.h"
#include "graph/editing.h"
#include "graph/graph_data.h"
#include "graph/main_outputs.h"
#include "graph/names.h"

namespace gradgraph {
namespace {

std::string get_scoped_name(const GraphData& graph, std::string_view name) {
  check_name(name);
  return absl::StrCat(graph.scope, name);
}

Variable add_parameter(GraphData& graph, std::string_view name, Tensor value, bool trainable) {
  if (trainable && !is_floating(value.dtype())) {
    fail(ErrorCode::dtype_mismatch, "parameter '", name,
         "' must be floating point to be trained, not ", value.dtype(), ": use Graph::state");
  }
  GraphData& owner = get_root_graph(graph);
  if (owner.is_detached)
    fail(ErrorCode::invalid_argument, "cannot add parameter '", name, "'", detached_graph_hint);
  return owner.add({.type = value.type(),
                    .kind = VariableKind::parameter,
                    .trainable = trainable,
                    .name = get_scoped_name(owner, name),
                    .value = std::move(value).unshared()});
}

Variables list_variables(GraphData& graph, std::optional<VariableKind> kind) {
  Variables found;
  for (int i = 0; i < std::ssize(graph.variables); ++i) {
    if (!kind || graph.variables[i].kind == kind) found.push_back(graph.variable(i));
  }
  return found;
}

std::optional<int> find_index(const GraphData& graph, std::string_view name) {
  if (const auto found = graph.names.find(name); found != graph.names.end()) return found->second;
  std::uint32_t index = 0;
  if (name.starts_with(unnamed_prefix) && absl::SimpleAtoi(name.substr(1), &index) &&
      index < graph.variables.size()) {
    return static_cast<int>(index);
  }
  return std::nullopt;
}

/// Lists all names of a small graph. For a large one, lists its inputs, its outputs and the names
/// closest to `misspelled`.
std::string format_candidate_names(const Graph& graph, std::string_view misspelled) {
  constexpr std::size_t max_listed_names = 20;
  const auto format_names = [](const Variables& variables) {
    std::vector<std::string> names;
    for (const Variable& variable : variables) {
      if (variable.has_name())
        names.push_back(names.size() < max_listed_names ? variable.name() : "...");
      if (names.size() > max_listed_names) break;
    }
    return format_list(names);
  };
  std::vector<std::string_view> names;
  for (const auto& [name, index] : GraphData::of(graph).names) names.emplace_back(name);
  if (names.size() <= max_listed_names) return "; it has " + format_names(graph.variables());
  return absl::StrCat("; its inputs are ", format_names(graph.placeholders()), " and its outputs ",
                      format_names(find_main_outputs(graph, optimizer_scope)),
                      format_suggestions(misspelled, names));
}

}  // namespace

Graph::Graph(std::uint64_t seed) : data_(std::make_shared<GraphData>()) { data_->seed = seed; }

Variable Graph::placeholder(std::string_view name, DType dtype, const Shape& shape) {
  GraphData& owner = get_root_graph(*data_);
  return owner.add({.type = TensorType{dtype, shape},
                    .kind = VariableKind::placeholder,
                    .name = get_scoped_name(owner, name)});
}

Variable Graph::parameter(std::string_view name, Tensor value) {
  return add_parameter(*data_, name, std::move(value), true);
}

Variable Graph::parameter(std::string_view name, const Shape& shape, const Initializer& initializer,
                          DType dtype) {
  if (!shape.is_known())
    fail(ErrorCode::shape_mismatch, "parameter '", name, "' needs a fully known shape, not ",
         shape);
  if (!initializer)
    fail(ErrorCode::invalid_argument, "parameter '", name, "' has an empty initializer");
  const GraphData& owner = get_root_graph(*data_);
  const auto name_hash =
      static_cast<std::uint32_t>(absl::ComputeCrc32c(get_scoped_name(owner, name)));
  const TensorType type{dtype, shape};
  Tensor value = initializer(type, std::rotl(owner.seed, 32) ^ name_hash);
  if (value.type() != type) {
    fail(value.dtype() == dtype ? ErrorCode::shape_mismatch : ErrorCode::dtype_mismatch,
         "the initializer of parameter '", name, "' must give ", type, ", not ", value.type());
  }
  return parameter(name, std::move(value));
}

Variable Graph::state(std::string_view name, Tensor value) {
  return add_parameter(*data_, name, std::move(value), false);
}

Variable Graph::constant(Tensor value) {
  return data_->add(
      {.type = value.type(), .kind = VariableKind::constant, .value = std::move(value).unshared()});
}

Variable Graph::add_weak_constant(const Tensor& number) {
  return data_->add_weak_constant(number, number.dtype());
}

Variable Graph::operator[](std::string_view name) const {
  if (const std::optional<int> index = find_index(*data_, name)) return data_->variable(*index);
  fail(ErrorCode::not_found, "the graph has no variable named '", name, "'",
       format_candidate_names(*this, name));
}

bool Graph::contains(std::string_view name) const { return find_index(*data_, name).has_value(); }

Variables Graph::variables() const { return list_variables(*data_, std::nullopt); }
Variables Graph::placeholders() const { return list_variables(*data_, VariableKind::placeholder); }
Variables Graph::parameters() const { return list_variables(*data_, VariableKind::parameter); }

void Graph::set_outputs(ListView<Variable> outputs) {
  std::vector<int> indices;
  for (const Variable& output : outputs) indices.push_back(data_->capture(output).index());
  data_->outputs = std::move(indices);
}

Variables Graph::outputs() const {
  Variables outputs;
  for (const int index : data_->outputs) outputs.push_back(data_->variable(index));
  return outputs;
}

std::uint64_t Graph::seed() const { return data_->seed; }

Graph Graph::clone() const try {
  Graph copy(seed());
  const absl::ReaderMutexLock lock(data_->parameters.get_mutex());
  synchronize_parameters(*data_);
  copy.data_->variables = data_->variables;
  copy.data_->nodes = data_->nodes;
  copy.data_->names = data_->names;
  copy.data_->outputs = data_->outputs;
  for (VariableData& variable : copy.data_->variables) {
    if (variable.kind == VariableKind::parameter) variable.value = variable.value.clone();
  }
  return copy;
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

int Graph::copy_parameters_from(const Graph& source) {
  // Taking a snapshot first means that two graphs are never locked at once.
  const Graph snapshot = source.clone();
  std::vector<std::pair<Variable, Tensor>> copies;
  for (const Variable& from : snapshot.parameters()) {
    if (!contains(from.name())) continue;
    const Variable to = (*this)[from.name()];
    if (to.kind() != VariableKind::parameter) continue;
    if (to.type() != from.type())
      fail(ErrorCode::shape_mismatch, "cannot copy ", from, " into ", to);
    copies.emplace_back(to, GraphData::get_data(from).value);
  }
  const absl::MutexLock lock(data_->parameters.get_mutex());
  for (const auto& [to, value] : copies) overwrite_parameter(to, value);
  return static_cast<int>(copies.size());
}

NameScope::NameScope(Graph graph, std::string_view name)
    : graph_(std::move(graph)), outer_length_(GraphData::of(graph_).scope.size()) {
  check_name(name);
  absl::StrAppend(&GraphData::of(graph_).scope, name, "/");
}

NameScope::~NameScope() { GraphData::of(graph_).scope.erase(outer_length_); }

}  // namespace gradgraph

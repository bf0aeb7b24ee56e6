#include "graph/printing.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <array>

#include "base/fail.h"
#include "graph/editing.h"
#include "graph/graph_data.h"

namespace gradgraph {
namespace {

using Row = std::array<std::string, 4>;

std::size_t count_characters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xc0) != 0x80; });
}

/// The last column is aligned right.
std::string format_table(const std::vector<Row>& rows) {
  std::array<std::size_t, 4> widths{};
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], count_characters(row[i]));
  }
  std::string text;
  for (const Row& row : rows) {
    const auto make_padding = [&](int i) {
      return std::string(widths[i] - count_characters(row[i]), ' ');
    };
    std::string line;
    for (int i = 0; i < 3; ++i) absl::StrAppend(&line, row[i], make_padding(i), "  ");
    absl::StrAppend(&line, make_padding(3), row[3]);
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

std::string get_kind_name(const Variable& variable) {
  switch (variable.kind()) {
    case VariableKind::placeholder: return "placeholder";
    case VariableKind::parameter: return variable.is_trainable() ? "parameter" : "state";
    case VariableKind::constant: return "constant";
    case VariableKind::op_output: break;
  }
  const GraphData& graph = GraphData::of(variable);
  return graph.nodes[GraphData::get_data(variable).node].function->name;
}

struct ParameterTotals {
  void add(const Variable& parameter) {
    elements += parameter.shape().element_count();
    bytes += parameter.shape().element_count() * size_of(parameter.dtype());
  }
  std::string format_line(std::string_view label) const {
    return absl::StrCat(label, ": ", with_commas(elements), " values, ", with_commas(bytes),
                        " bytes\n");
  }

  std::int64_t elements = 0;
  std::int64_t bytes = 0;
};

/// Graphviz reads escapes and HTML entities even in a quoted string.
std::string escape_dot(std::string_view text) {
  return absl::StrReplaceAll(printable(text), {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}});
}

std::string format_dot_label(const Variable& variable) {
  const Tensor& value = GraphData::get_data(variable).value;
  constexpr std::int64_t max_printed_elements = 4;
  const bool shows_value =
      variable.kind() == VariableKind::constant && value.element_count() <= max_printed_elements;
  return escape_dot(absl::StrCat(variable.has_name() ? variable.name() + ": " : "",
                                 shows_value ? to_string(value) : to_string(variable.type())));
}

std::string_view get_dot_shape(VariableKind kind) {
  if (kind == VariableKind::placeholder) return "ellipse";
  return kind == VariableKind::parameter ? "cylinder" : "plain";
}

/// `prefix` makes a body's identifiers distinct from those of the enclosing graph.
void write_dot(const Graph& graph, const std::string& prefix, std::string& text) {
  const GraphData& data = GraphData::of(graph);
  const auto get_node_id = [&](const Variable& variable) {
    const int node = data.variables[variable.index()].node;
    return absl::StrCat(prefix, node < 0 ? variable.index() : data.nodes[node].first_output);
  };
  std::string last_id;
  for (const Variable& variable :
       data.outputs.empty() ? graph.variables() : dependencies(graph.outputs())) {
    const std::string id = get_node_id(variable);
    if (id == std::exchange(last_id, id)) continue;
    const std::optional<Node> node = variable.producer();
    if (!node) {
      absl::StrAppend(&text, "  ", id, " [shape=", get_dot_shape(variable.kind()), ", label=\"",
                      format_dot_label(variable), "\"];\n");
      continue;
    }
    absl::StrAppend(&text, "  ", id, " [shape=box, label=\"", escape_dot(node->function->name));
    for (const Variable& output : node->outputs)
      absl::StrAppend(&text, "\\n", format_dot_label(output));
    text += "\"];\n";
    for (const Variable& input : node->inputs)
      absl::StrAppend(&text, "  ", get_node_id(input), " -> ", id, ";\n");
    for (std::size_t i = 0; i < node->attributes.size(); ++i) {
      const auto* body = std::get_if<Graph>(&node->attributes[i]);
      if (body == nullptr) continue;
      const std::string inner = absl::StrCat(id, "_", i, "_");
      absl::StrAppend(&text, "  subgraph cluster_", inner, " {\n  label=\"",
                      escape_dot(node->function->name + " " + node->function->attributes[i].name),
                      "\";\n");
      write_dot(*body, inner, text);
      text += "  }\n";
    }
  }
}

}  // namespace

std::string summary(const Graph& graph) {
  std::vector<Row> rows{{"name", "kind", "type", "values"}};
  ParameterTotals trainable;
  ParameterTotals fixed;
  ParameterTotals optimizer;
  for (const Variable& variable : graph.variables()) {
    const bool is_parameter = variable.kind() == VariableKind::parameter;
    const bool is_optimizer_state = variable.name().starts_with(optimizer_scope);
    if (is_parameter)
      (variable.is_trainable() ? trainable : is_optimizer_state ? optimizer : fixed).add(variable);
    const bool is_listed = variable.has_name() || variable.kind() == VariableKind::placeholder;
    if (!is_listed || (is_optimizer_state && !variable.is_trainable())) continue;
    rows.push_back({printable(variable.name()), printable(get_kind_name(variable)),
                    printable(to_string(variable.type())),
                    is_parameter ? with_commas(variable.shape().element_count()) : ""});
  }
  std::string text = format_table(rows) + "\n" + trainable.format_line("trainable");
  if (fixed.elements > 0) text += fixed.format_line("frozen or state");
  if (optimizer.elements > 0) text += optimizer.format_line("optimizer state");
  absl::StrAppend(&text, "ops: ", with_commas(std::ssize(GraphData::of(graph).nodes)), "\n");
  std::vector<std::string> outputs;
  for (const Variable& output : graph.outputs()) outputs.push_back(printable(to_string(output)));
  if (!outputs.empty()) absl::StrAppend(&text, "outputs: ", absl::StrJoin(outputs, ", "), "\n");
  return text;
}

std::string to_dot(const Graph& graph) {
  std::string text = "digraph {\n";
  write_dot(graph, "v", text);
  return text + "}\n";
}

std::string printable(std::string_view text) {
  std::string escaped;
  for (const char byte : text) {
    if (absl::ascii_iscntrl(byte)) {
      absl::StrAppend(&escaped, "\\x", absl::Hex(byte, absl::kZeroPad2));
    } else {
      escaped += byte;
    }
  }
  return escaped;
}

std::string with_commas(std::int64_t number) {
  std::string text = std::to_string(number);
  for (auto position = std::ssize(text) - 3; position > (number < 0 ? 1 : 0); position -= 3)
    text.insert(position, ",");
  return text;
}

}  // namespace gradgraph

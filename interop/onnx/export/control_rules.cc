// Export rules for scan, while_loop, cond and static_cond.

#include "graph/body.h"
#include "interop/onnx/export/rules.h"
#include "interop/onnx/tensors.h"
#include "ops/scan_node.h"

namespace gradgraph::interop {
namespace {

/// The node's input names, with those from `first` on replaced by a subgraph's arguments.
Names substitute_arguments(const ExportedNode& node, std::size_t first,
                           std::span<const std::string> arguments) {
  Names names = node.names;
  std::ranges::copy(arguments, names.begin() + static_cast<std::ptrdiff_t>(first));
  return names;
}

/// Unused stacked outputs are omitted. A scan without sequences gets a dummy one of its length.
Names export_scan(const ExportedNode& node) {
  const ScanNode scan(node);
  const std::size_t argument_count = scan.carries + scan.sequences;
  TensorTypes arguments = get_types(scan.body.placeholders());
  arguments.resize(argument_count);
  Names inputs(node.names.begin(),
               node.names.begin() + static_cast<std::ptrdiff_t>(argument_count));
  if (scan.sequences == 0) {
    arguments.push_back({DType::boolean, {}});
    inputs.push_back(node.writer.add("ConstantOfShape",
                                     {node.writer.add_constant(Integers{scan.length})},
                                     {{"value", Tensor::zeros({1}, DType::boolean)}}));
  }
  Variables results;
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (i < scan.carries || node.is_output_used[i]) results.push_back(scan.body.outputs()[i]);
  }
  const auto count = static_cast<std::int64_t>(inputs.size() - scan.carries);
  OnnxAttributes attributes{
      {"num_scan_inputs", count},
      {"scan_input_directions", Integers(count, scan.reverse ? 1 : 0)},
      {"body", node.writer.write_subgraph(
                   arguments, get_types(results), [&](NodeWriter& body, const Names& names) {
                     return body.write(
                         results,
                         substitute_arguments(node, 0, std::span(names).first(argument_count)));
                   })}};
  if (results.size() > scan.carries)
    attributes.emplace_back("scan_output_directions",
                            Integers(results.size() - scan.carries, scan.reverse ? 1 : 0));
  const Names written = node.writer.add("Scan", inputs, attributes, results.size());
  Names outputs;
  for (std::size_t i = 0, next = 0; i < node.outputs.size(); ++i)
    outputs.push_back(i < scan.carries || node.is_output_used[i] ? written[next++] : "?");
  return outputs;
}

Names export_while_loop(const ExportedNode& node) {
  const auto& body = node.attribute<Graph>("body");
  const std::size_t carries = node.outputs.size();
  TensorTypes arguments = get_types(node.outputs);
  arguments.insert(arguments.begin(), {DType::i64, {}});
  Names inputs{""};
  inputs.insert(inputs.end(), node.names.begin(),
                node.names.begin() + static_cast<std::ptrdiff_t>(carries));
  const auto fill = [&](NodeWriter& inner, const Names& names) {
    return inner.write(body.outputs(), substitute_arguments(node, 0, std::span(names).subspan(1)));
  };
  Names outputs = node.writer.add(
      "Loop", inputs,
      {{"body", node.writer.write_subgraph(arguments, get_types(node.outputs), fill)}},
      carries - 1);
  outputs.insert(outputs.begin(), node.writer.add_constant(Tensor::scalar(false)));
  return outputs;
}

Names export_cond(const ExportedNode& node) {
  const auto write_branch = [&](std::string_view name) {
    return node.writer.write_subgraph(
        {}, get_types(node.outputs), [&](NodeWriter& inner, const Names&) {
          return inner.write(node.attribute<Graph>(name).outputs(), node.names);
        });
  };
  const std::string predicate =
      node.function->name == "cond"
          ? node.names[0]
          : node.writer.add("Cast", {node.writer.add("Size", {node.names[0]})},
                            {{"to", to_onnx(DType::boolean)}});
  return node.writer.add(
      "If", {predicate},
      {{"then_branch", write_branch("if_true")}, {"else_branch", write_branch("if_false")}},
      node.outputs.size());
}

}  // namespace

void add_control_export_rules(DirectRules& table) {
  table["scan"] = export_scan;
  table["while_loop"] = export_while_loop;
  table["cond"] = table["static_cond"] = export_cond;
}

}  // namespace gradgraph::interop

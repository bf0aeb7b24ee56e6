// The export rules, from our ops to ONNX's. Not installed.
#pragma once

#include <onnx/onnx_pb.h>

#include "interop/foreign_node.h"
#include "ops/rules.h"

namespace gradgraph::interop {

inline constexpr int exported_opset = 20;

using Names = std::vector<std::string>;
using OnnxAttributes =
    std::vector<std::pair<std::string, std::variant<std::int64_t, double, std::string, Integers,
                                                    Tensor, onnx::GraphProto>>>;

/// Writes the nodes of one ONNX graph.
class NodeWriter {
 public:
  NodeWriter(onnx::GraphProto& graph, std::int64_t& name_count)
      : graph_(graph), name_count_(name_count) {}

  std::string make_unique_name() { return absl::StrCat("%", name_count_++); }
  Names add(std::string_view op, const Names& inputs, const OnnxAttributes& attributes,
            Names outputs);
  Names add(std::string_view op, const Names& inputs, const OnnxAttributes& attributes,
            std::size_t output_count);
  std::string add(std::string_view op, const Names& inputs, const OnnxAttributes& attributes = {}) {
    return add(op, inputs, attributes, 1)[0];
  }
  std::string add_constant(const Tensor& value) { return add("Constant", {}, {{"value", value}}); }
  std::string add_constant(const Integers& values) { return add_constant(Tensor::from(values)); }
  std::string add_flatten(const std::string& name) {
    return add("Reshape", {name, add_constant(Integers{-1})});
  }

  /// Writes the dependencies of `results`. `placeholders` names their graph's placeholders in
  /// order.
  Names write(ListView<Variable> results, const Names& placeholders);
  /// A subgraph with these inputs. `fill` receives their names, and returns the outputs' names.
  onnx::GraphProto write_subgraph(const TensorTypes& inputs, const TensorTypes& outputs,
                                  const std::function<Names(NodeWriter&, const Names&)>& fill);

 private:
  Names write_node(const Node& node, const Names& inputs, const std::vector<bool>& is_output_used);
  std::string write_leaf(const Variable& leaf);

  onnx::GraphProto& graph_;
  std::int64_t& name_count_;
};

/// A node during its export.
struct ExportedNode : Node {
  /// A static input as a list of i64.
  std::string write_list(std::size_t input) const;
  /// The values of a static input that must be a constant.
  Integers get_integers(std::size_t input) const;

  NodeWriter& writer;
  /// The ONNX names of the inputs.
  Names names;
  /// For each output, whether it has a consumer.
  std::vector<bool> is_output_used;
};

/// Lets a rule return one name or several.
struct OutputNames : Names {
  OutputNames(std::string only) : Names{std::move(only)} {}
  OutputNames(Names all) : Names(std::move(all)) {}
};

/// Writes ONNX nodes.
using DirectRule = std::function<OutputNames(const ExportedNode&)>;
/// Builds the node's results from other ops of ours, or returns none to select the direct rule. The
/// node's inputs are scratch placeholders, and only the types of its outputs are valid.
using RewriteRule = std::function<Results(const Node&)>;

using DirectRules = std::map<std::string, DirectRule>;
using RewriteRules = std::map<std::string, RewriteRule>;

void add_window_export_rules(DirectRules& table);
void add_control_export_rules(DirectRules& table);
void add_window_rewrite_rules(RewriteRules& table);

const DirectRules& get_direct_rules();
const RewriteRules& get_rewrite_rules();

/// The shape input `list`, with the sizes that `shape` knows replaced by constants.
Variable substitute_known_sizes(const Variable& list, const Shape& shape);

/// The rewrite that precedes all others. Returns no results if the node's dtype is supported.
Variables rewrite_in_supported_dtype(const Node& node);

}  // namespace gradgraph::interop

// PyTorch's TorchScript exporter stores parameters and buffers under their module paths, the
// results of constant folding under generated names, and all but one of several equal tensors as
// Identity nodes.

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include "interop/onnx/origins/origins.h"

namespace gradgraph::interop {
namespace {

bool is_number(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

bool is_generated_name(std::string_view name) {
  return name.starts_with("onnx::") || is_number(name);
}

/// The scopes of the earlier calls that a call in `scope` may repeat. The exporter appends "_1",
/// "_2" and so on to the name of a module that is called again.
std::vector<std::string> get_equivalent_scopes(std::string_view scope) {
  constexpr int max_depth = 64;
  const std::vector<std::string_view> modules =
      absl::StrSplit(scope, absl::MaxSplits('/', max_depth));
  std::vector<std::string_view> all_stripped = modules;
  std::vector<std::string> scopes{std::string(scope)};
  for (std::size_t i = 0; i < modules.size(); ++i) {
    const std::size_t separator = modules[i].rfind('_');
    if (separator == std::string_view::npos || !is_number(modules[i].substr(separator + 1)))
      continue;
    std::vector<std::string_view> one_stripped = modules;
    one_stripped[i] = all_stripped[i] = modules[i].substr(0, separator);
    scopes.push_back(absl::StrJoin(one_stripped, "/"));
  }
  scopes.push_back(absl::StrJoin(all_stripped, "/"));
  return scopes;
}

class TorchScriptReader {
 public:
  TorchScriptReader(const ConsumerIndex& consumers, InitializerOrigins& origins)
      : consumers_(consumers), origins_(origins) {}

  void read(const onnx::GraphProto& graph) {
    for (const onnx::TensorProto& tensor : graph.initializer()) sources_[tensor.name()] = &tensor;
    HashSet<std::string_view> outputs;
    for (const onnx::ValueInfoProto& output : graph.output()) outputs.insert(output.name());
    for (const onnx::NodeProto& node : graph.node()) {
      // The output of an Identity that the model itself computes is named after its scope.
      if (node.op_type() != "Identity" || node.input_size() != 1 || node.output_size() != 1 ||
          !sources_.contains(node.input(0)) || node.output(0).starts_with('/') ||
          outputs.contains(node.output(0)))
        continue;
      if (sources_.try_emplace(node.output(0), sources_.at(node.input(0))).second)
        origins_.aliases[std::string(node.output(0))] = node.output(0);
    }
    for (const auto& [name, source] : sources_) classify_tensor(name, *source);
    for (const onnx::NodeProto* node : consumers_.nodes()) {
      if (node->op_type() == "Identity") continue;
      for (const std::string& input : node->input()) {
        if (is_generated_name(input) && sources_.contains(input)) match_layer(input, *node);
      }
    }
  }

 private:
  TensorInfo& get_info(std::string_view name) { return origins_.tensors[std::string(name)]; }

  void classify_tensor(std::string_view name, const onnx::TensorProto& source) {
    TensorInfo& info = get_info(name);
    if (!is_generated_name(name)) {
      info.origin = TensorOrigin::variable;
      info.is_data_input = !consumers_.get_uses(name).empty();
      if (!is_weight_name(name))
        info.ambiguity =
            "the TorchScript exporter does not say whether it is a parameter or a buffer";
      return;
    }
    info.origin = TensorOrigin::folded;
    // These layers take their parameters as they are, so folding has changed the values.
    for (const auto [node, input] : consumers_.get_uses(name)) {
      const std::string_view op = node->op_type();
      if (op.starts_with("Conv") || op == "Gemm" || op == "Gather" ||
          op.ends_with("Normalization") ||
          (op == "MatMul" && (input == 0 || source.dims_size() != 2)))
        info.ambiguity = "the export computed it from other tensors, as when it folds a batch norm";
    }
  }

  /// The named tensor that is added to the node's result, if any.
  std::string_view find_bias(const onnx::NodeProto& node) const {
    if (node.output_size() == 0) return {};
    const std::span<const ConsumerIndex::Use> uses = consumers_.get_uses(node.output(0));
    if (uses.empty() || uses[0].node->op_type() != "Add" || uses[0].node->input_size() != 2)
      return {};
    const std::string_view operand = uses[0].node->input(1 - uses[0].input);
    return sources_.contains(operand) && is_weight_name(operand) ? operand : std::string_view();
  }

  /// Each call of a layer folds its weight again. Equal results are one weight if the calls are of
  /// the same module.
  void match_layer(std::string_view name, const onnx::NodeProto& node) {
    if (!matched_.insert(name).second) return;
    const onnx::TensorProto& source = *sources_.at(name);
    const std::string_view node_name = node.name();
    const std::size_t scope_end = node_name.rfind('/');
    const std::string_view scope =
        scope_end == std::string_view::npos ? std::string_view() : node_name.substr(0, scope_end);
    const auto make_key = [&](std::string_view module) {
      return absl::StrCat(source.name(), "\n", node.op_type(), "\n", find_bias(node), "\n", module);
    };
    const auto alias = origins_.aliases.find(name);
    const bool is_alias = alias != origins_.aliases.end();
    for (const std::string& module : get_equivalent_scopes(scope)) {
      const auto first_call = first_calls_.find(make_key(module));
      if (first_call == first_calls_.end() || !is_alias) continue;
      alias->second = first_call->second;
      return;
    }
    first_calls_.try_emplace(make_key(scope), name);
    // Equal vectors are the initial values of different layers.
    if (is_alias && std::ranges::count_if(source.dims(), [](auto size) { return size > 1; }) > 1)
      get_info(name).ambiguity = get_info(source.name()).ambiguity =
          "the export merged equal weights of different layers, which may be tied or independent";
  }

  const ConsumerIndex& consumers_;
  InitializerOrigins& origins_;
  /// For each initializer and alias, the initializer that holds its value.
  HashMap<std::string_view, const onnx::TensorProto*> sources_;
  HashSet<std::string_view> matched_;
  HashMap<std::string, std::string_view> first_calls_;
};

}  // namespace

void infer_torchscript_origins(const onnx::GraphProto& graph, const ConsumerIndex& consumers,
                               InitializerOrigins& origins) {
  TorchScriptReader(consumers, origins).read(graph);
}

}  // namespace gradgraph::interop

// PyTorch's dynamo exporter lists the module's parameters and buffers, and records for each node
// the call that it came from. Its optimizer then folds, merges and drops parameters, which a
// comparison of that list with the initializers reveals.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include "interop/onnx/origins/origins.h"

namespace gradgraph::interop {
namespace {

constexpr std::string_view signature_key = "pkg.torch.export.ExportedProgram.graph_signature";
constexpr std::string_view kind_key = "pkg.torch.export.graph_signature.InputSpec.kind";
constexpr std::string_view folded_from_key = "pkg.onnxscript.optimizer.folded_from";
constexpr std::string_view call_key = "pkg.torch.onnx.fx_node";
constexpr std::string_view scopes_key = "pkg.torch.onnx.name_scopes";

using Names = std::vector<std::string_view>;

/// The strings of a Python expression such as "['a', 'b']".
Names parse_quoted_names(std::string_view text) {
  const Names parts = absl::StrSplit(text, '\'');
  Names names;
  for (std::size_t i = 1; i + 1 < parts.size(); i += 2) names.push_back(parts[i]);
  return names;
}

/// "encoder.fc" for "encoder.fc.weight".
std::string_view get_module_path(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return dot == std::string_view::npos ? std::string_view() : name.substr(0, dot);
}

std::string describe_change(std::string_view action, std::string_view parameter) {
  // Many tensors may each store the text.
  constexpr std::size_t max_name_length = 200;
  return absl::StrCat("the export ", action, " '", parameter.substr(0, max_name_length), "'");
}

TensorOrigin parse_kind(std::string_view kind) {
  return kind == "PARAMETER" ? TensorOrigin::parameter
         : kind == "BUFFER"  ? TensorOrigin::buffer
                             : TensorOrigin::constant;
}

bool is_scalar(const onnx::TensorProto& tensor) {
  return std::ranges::all_of(tensor.dims(), [](std::int64_t size) { return size == 1; });
}

class DynamoReader {
 public:
  DynamoReader(const onnx::GraphProto& graph, const ConsumerIndex& consumers,
               InitializerOrigins& origins)
      : graph_(graph), consumers_(consumers), origins_(origins) {}

  bool read() {
    read_declarations();
    if (declared_.empty() && find_metadata(graph_, signature_key).empty()) return false;
    read_calls();
    for (const onnx::TensorProto& tensor : graph_.initializer()) classify_tensor(tensor);
    attribute_unmarked_weights();
    for (const Parameter& parameter : parameters_) {
      if (parameter.tensors.empty() && !is_missing_harmlessly(parameter)) mark_lost(parameter);
      if (parameter.tensors.size() < 2) continue;
      for (const std::string_view tensor : parameter.tensors)
        get_info(tensor).ambiguity = describe_change("split", parameter.name);
    }
    return true;
  }

 private:
  struct Parameter {
    std::string_view name;
    /// The initializers that hold its values.
    Names tensors{};
    /// The nodes of the calls that have it as an argument.
    HashSet<const onnx::NodeProto*> readers{};
  };

  TensorInfo& get_info(std::string_view name) { return origins_.tensors[std::string(name)]; }

  void read_declarations() {
    // A line is such as "p_fc_weight: PARAMETER target='fc.weight'".
    for (const std::string_view line : absl::StrSplit(find_metadata(graph_, signature_key), '\n')) {
      const Names fields = absl::StrSplit(line, absl::ByAnyChar(": "), absl::SkipEmpty());
      const Names target = parse_quoted_names(line);
      if (fields.size() < 3 || target.empty() || !fields[2].starts_with("target=")) continue;
      if (!declared_.try_emplace(target[0], parse_kind(fields[1])).second ||
          fields[1] != "PARAMETER")
        continue;
      by_name_[target[0]] = by_argument_[fields[0]] = &parameters_.emplace_back(target[0]);
    }
    for (const onnx::ValueInfoProto& value : graph_.value_info()) {
      folding_sources_[value.name()] = find_metadata(value, folded_from_key);
      const std::string_view kind = find_metadata(value, kind_key);
      if (!kind.empty()) declared_.try_emplace(value.name(), parse_kind(kind));
    }
  }

  void read_calls() {
    for (const onnx::NodeProto* node : consumers_.nodes()) {
      const std::string_view call = find_metadata(*node, call_key);
      // The optimizer turns every Constant node into an initializer.
      has_constant_node_ |= node->op_type() == "Constant";
      has_calls_ |= !call.empty();
      for (const std::string_view token : absl::StrSplit(call, absl::ByAnyChar("%,)]} "))) {
        if (const auto found = by_argument_.find(token); found != by_argument_.end())
          found->second->readers.insert(node);
      }
      for (const std::string_view scope : parse_quoted_names(find_metadata(*node, scopes_key)))
        called_modules_.insert(scope);
    }
  }

  bool is_unoptimized() const { return has_calls_ && has_constant_node_; }

  void classify_tensor(const onnx::TensorProto& tensor) {
    const std::string_view name = tensor.name();
    TensorInfo& info = get_info(name);
    if (const auto declaration = declared_.find(name); declaration != declared_.end()) {
      info.origin = declaration->second;
      if (info.origin == TensorOrigin::parameter) weights_.insert(name);
      if (const auto found = by_name_.find(name); found != by_name_.end())
        attribute_parameter(name, *found->second);
      return;
    }
    info.origin = is_scalar(tensor) ? TensorOrigin::constant : TensorOrigin::buffer;
    if (tensor.data_type() == onnx::TensorProto::INT64) return;
    const Names sources = parse_quoted_names(folding_sources_[name]);
    if (sources.empty() && !is_scalar(tensor)) unmarked_.insert(name);
    for (const std::string_view source : sources) {
      const auto found = by_name_.find(source);
      if (found == by_name_.end()) continue;
      info.origin = TensorOrigin::parameter;
      weights_.insert(name);
      found->second->tensors.push_back(name);
      // Within one call, such as a linear layer's, the exporter only rearranges a parameter.
      const auto is_rearranged = [&](const ConsumerIndex::Use& use) {
        return has_calls_ ? found->second->readers.contains(use.node)
                          : sources.size() == 1 && use.node->op_type() == "MatMul";
      };
      if (!std::ranges::all_of(consumers_.get_uses(name), is_rearranged))
        info.ambiguity = describe_change("computed it from", source);
    }
  }

  void attribute_parameter(std::string_view name, Parameter& parameter) {
    parameter.tensors.push_back(name);
    const std::span<const ConsumerIndex::Use> uses = consumers_.get_uses(name);
    const auto is_foreign_use = [&](const ConsumerIndex::Use& use) {
      return !parameter.readers.contains(use.node) && !find_metadata(*use.node, call_key).empty();
    };
    if (!is_unoptimized() && uses.size() > 1 && std::ranges::any_of(uses, is_foreign_use))
      get_info(name).ambiguity = "the export merged it with an equal tensor";
  }

  /// Older optimizers do not record what they fold. There, each unmarked matrix of a MatMul is the
  /// transpose of a missing weight, if one is left.
  void attribute_unmarked_weights() {
    HashMap<const onnx::NodeProto*, Parameter*> by_reader;
    std::deque<Parameter*> missing;
    for (Parameter& parameter : parameters_) {
      if (!parameter.tensors.empty() || !parameter.name.ends_with("weight")) continue;
      missing.push_back(&parameter);
      for (const onnx::NodeProto* node : parameter.readers) by_reader[node] = &parameter;
    }
    for (const onnx::NodeProto* node : consumers_.nodes()) {
      if (node->op_type() != "MatMul" || node->input_size() != 2 ||
          !unmarked_.contains(node->input(1)))
        continue;
      Parameter* parameter = by_reader[node];
      if (!has_calls_ && !missing.empty()) {
        parameter = missing.front();
        missing.pop_front();
      }
      if (parameter == nullptr && has_calls_) continue;
      const std::string_view name = node->input(1);
      unmarked_.erase(name);
      weights_.insert(name);
      get_info(name).origin = TensorOrigin::folded;
      if (parameter != nullptr) parameter->tensors.push_back(name);
      if (parameter == nullptr) get_info(name).ambiguity = "the export does not say what it is";
    }
  }

  /// Whether it is unused, or is a second name of a tied weight.
  bool is_missing_harmlessly(const Parameter& parameter) const {
    if (!parameter.readers.empty()) return false;
    return is_unoptimized() || (parameter.name.ends_with(".weight") &&
                                called_modules_.contains(get_module_path(parameter.name)));
  }

  /// Marks the tensors of the parameter's layer, or all weights if that layer is unknown.
  void mark_lost(const Parameter& parameter) {
    const std::string reason = describe_change("merged, folded or dropped", parameter.name);
    bool is_marked = false;
    const auto mark_tensor = [&](std::string_view name) {
      if (!weights_.contains(name) && !unmarked_.contains(name)) return;
      TensorInfo& info = get_info(name);
      if (unmarked_.contains(name)) info.origin = TensorOrigin::folded;
      if (info.ambiguity.empty()) info.ambiguity = reason;
      is_marked = true;
    };
    for (const onnx::NodeProto* node : parameter.readers)
      std::ranges::for_each(node->input(), mark_tensor);
    if (is_marked || are_all_marked_) return;
    are_all_marked_ = true;
    std::ranges::for_each(weights_, mark_tensor);
    std::ranges::for_each(unmarked_, mark_tensor);
  }

  const onnx::GraphProto& graph_;
  const ConsumerIndex& consumers_;
  InitializerOrigins& origins_;
  HashMap<std::string_view, TensorOrigin> declared_;
  HashMap<std::string_view, std::string_view> folding_sources_;
  std::deque<Parameter> parameters_;
  HashMap<std::string_view, Parameter*> by_name_;
  /// By the name that calls use.
  HashMap<std::string_view, Parameter*> by_argument_;
  HashSet<std::string_view> called_modules_;
  /// The initializers that hold parameters, and those that have no metadata.
  HashSet<std::string_view> weights_;
  HashSet<std::string_view> unmarked_;
  bool has_calls_ = false;
  bool has_constant_node_ = false;
  bool are_all_marked_ = false;
};

}  // namespace

bool read_dynamo_origins(const onnx::GraphProto& graph, const ConsumerIndex& consumers,
                         InitializerOrigins& origins) {
  return DynamoReader(graph, consumers, origins).read();
}

}  // namespace gradgraph::interop

// Traversal of an ONNX model: its scopes, subgraphs and functions.

#include <onnx/defs/schema.h>

#include <fstream>
#include <set>

#include "base/files.h"
#include "base/hash_map.h"
#include "base/memory.h"
#include "base/memory_headroom.h"
#include "graph/graph_data.h"
#include "interop/onnx/attributes.h"
#include "interop/onnx/dataflow.h"
#include "interop/onnx/origins/origins.h"
#include "interop/onnx/rules.h"
#include "interop/onnx/scope.h"
#include "interop/onnx/sequences.h"
#include "interop/onnx/tensors.h"
#include "onnx.h"

namespace gradgraph::interop {
namespace {

namespace fs = std::filesystem;
constexpr int min_opset = 6;

bool is_standard_domain(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }
std::string get_qualified_name(std::string_view domain, std::string_view op) {
  return is_standard_domain(domain) ? std::string(op) : absl::StrCat(domain, ".", op);
}
std::string_view get_node_name(const onnx::NodeProto& node) {
  return node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
}

template <class Imports>
int find_opset(const Imports& imports, int default_opset) {
  // A domain may be listed twice, and then its highest version applies.
  std::optional<std::int64_t> version;
  for (const onnx::OperatorSetIdProto& entry : imports) {
    if (is_standard_domain(entry.domain()))
      version = std::max(version.value_or(0), entry.version());
  }
  return static_cast<int>(std::min<std::int64_t>(version.value_or(default_opset), 1 << 20));
}

class ModelReader {
 public:
  ModelReader(onnx::ModelProto& model, std::optional<fs::path> directory,
              const ImportOptions& options)
      : model_(model),
        directory_(std::move(directory)),
        importer_(rules_, options, model.ByteSizeLong()) {
    rules_ = sequences_.add_rules(get_onnx_rules(model.producer_name()), importer_);
    for (const onnx::FunctionProto& function : model.functions())
      functions_[make_function_key(function.domain(), function.name(), function.overload())] =
          &function;
  }

  Graph read() {
    // ONNX registers its ops on first use, and skips those whose allocation fails.
    check_memory_headroom();
    const int max_opset =
        onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
    if (!model_.has_graph()) fail(ErrorCode::damaged_file, "it is not an ONNX model");
    Scope scope{.opset = find_opset(model_.opset_import(), max_opset)};
    if (scope.opset < 1 || scope.opset > max_opset)
      fail(ErrorCode::invalid_argument, "it has opset ", scope.opset, ", and ", min_opset, " to ",
           max_opset, " are supported");
    record_unsupported(model_.graph().node(), scope.opset);
    for (const onnx::FunctionProto& function : model_.functions())
      record_unsupported(function.node(), find_opset(function.opset_import(), scope.opset));
    importer_.require_all_supported();

    sort_topologically(*model_.mutable_graph()->mutable_node());
    for (onnx::FunctionProto& function : *model_.mutable_functions())
      sort_topologically(*function.mutable_node());
    convert_constant_weights(model_);
    origins_ = find_initializer_origins(model_);
    remove_fed_defaults();
    add_initializers(model_.graph(), scope);
    for (onnx::TensorProto& tensor : *model_.mutable_graph()->mutable_initializer())
      onnx::TensorProto().Swap(&tensor);
    add_placeholders(scope);
    std::vector<std::pair<std::string_view, Variable>> names;
    for (const onnx::NodeProto& node : model_.graph().node()) {
      if (add_alias(node, scope)) continue;
      const Variables results = add_node(node, scope);
      for (int i = 0; i < std::min<int>(node.output_size(), static_cast<int>(results.size()));
           ++i) {
        if (!node.output(i).empty() && !sequences_.is_handle(results[i]))
          names.emplace_back(node.output(i), results[i]);
      }
    }
    return assign_names_and_outputs(scope, names);
  }

 private:
  static std::string make_function_key(std::string_view domain, std::string_view op,
                                       std::string_view overload) {
    return absl::StrCat(get_qualified_name(domain, op), ":", overload);
  }

  static const onnx::OpSchema* find_schema(const onnx::NodeProto& node, int opset) {
    return is_standard_domain(node.domain())
               ? onnx::OpSchemaRegistry::Schema(node.op_type(), opset, "")
               : nullptr;
  }

  template <class Nodes>
  void record_unsupported(const Nodes& nodes, int opset) {
    for (const onnx::NodeProto& node : nodes) {
      const std::string op = get_qualified_name(node.domain(), node.op_type());
      for (const onnx::AttributeProto& attribute : node.attribute())
        record_unsupported(attribute.g().node(), opset);
      if (importer_.find_rule(op) != nullptr ||
          functions_.contains(make_function_key(node.domain(), node.op_type(), node.overload())))
        continue;
      const onnx::OpSchema* schema = find_schema(node, opset);
      if (schema == nullptr || (!schema->HasFunction() && !schema->HasContextDependentFunction()))
        importer_.record_unsupported(op, get_node_name(node));
    }
  }

  Graph assign_names_and_outputs(const Scope& scope,
                                 const std::vector<std::pair<std::string_view, Variable>>& names) {
    HashMap<std::string_view, Variable> named;
    Variables outputs;
    for (const onnx::ValueInfoProto& output : model_.graph().output()) {
      if (sequences_.is_handle(outputs.emplace_back(scope.get_result(output.name()))))
        fail(ErrorCode::dtype_mismatch, "the output '", output.name(),
             "' must be a tensor, not a sequence or an empty optional");
    }
    importer_.finish();
    for (const auto& [name, variable] : names) named[name] = importer_.assign_name(variable, name);
    for (int i = 0; i < model_.graph().output_size(); ++i) {
      if (const auto found = named.find(model_.graph().output(i).name()); found != named.end())
        outputs[i] = found->second;
    }
    importer_.graph().set_outputs(outputs);
    return importer_.graph();
  }

  void add_placeholders(Scope& scope) {
    const auto& inputs = model_.graph().input();
    // tf2onnx 1.9 declares an input of unknown rank as a scalar, and ONNX Runtime accepts any rank
    // for it.
    const bool has_unknown_ranks =
        model_.producer_name() == "tf2onnx" &&
        std::ranges::all_of(inputs, [](const onnx::ValueInfoProto& input) {
          return input.type().tensor_type().shape().dim().empty();
        });
    for (const onnx::ValueInfoProto& input : inputs) {
      if (scope.values.contains(input.name())) continue;
      const TensorType type = from_onnx(input.type());
      scope.values[input.name()] = Importer::wrap_variable(
          importer_.graph().placeholder(escape_name(input.name()), type.dtype,
                                        has_unknown_ranks ? Shape::unknown() : type.shape));
    }
  }

  /// An initializer that has the name of an input is its default value.
  void remove_fed_defaults() {
    HashSet<std::string_view> fed_names;
    for (const onnx::ValueInfoProto& input : model_.graph().input()) {
      if (importer_.is_fed(input.name())) fed_names.insert(input.name());
    }
    keep_if(*model_.mutable_graph()->mutable_initializer(),
            [&](const onnx::TensorProto& tensor) { return !fed_names.contains(tensor.name()); });
  }

  Tensor read_tensor(const onnx::TensorProto& tensor) {
    Tensor value = from_onnx(tensor, directory_);
    if (directory_ && tensor.data_location() == onnx::TensorProto::EXTERNAL) {
      const auto [file, is_new] = external_files_.insert(find_external_file(tensor, *directory_));
      if (is_new) importer_.extend_budget(fs::file_size(*file));
    }
    importer_.charge_budget(value.byte_count());
    return value;
  }

  void add_initializers(const onnx::GraphProto& graph, Scope& scope) {
    if (graph.sparse_initializer_size() > 0)
      fail(ErrorCode::invalid_argument, "sparse initializers are not supported");
    for (const onnx::TensorProto& tensor : graph.initializer()) {
      // A loop's body is read twice.
      ForeignInput& stored = initializers_[{&graph, tensor.name()}];
      if (!stored) {
        const Tensor value = read_tensor(tensor);
        stored = importer_.add_stored_tensor(tensor.name(), value, origins_.tensors[tensor.name()]);
        if (&graph == &model_.graph()) stored_values_[tensor.name()] = value;
      }
      scope.values[tensor.name()] = stored;
    }
  }

  /// Returns false unless the node is an alias of a deduplicated initializer.
  bool add_alias(const onnx::NodeProto& node, Scope& scope) {
    if (node.op_type() != "Identity" || node.input_size() != 1 || node.output_size() != 1)
      return false;
    const std::string& name = node.output(0);
    const auto alias = origins_.aliases.find(name);
    const auto source = stored_values_.find(node.input(0));
    if (alias == origins_.aliases.end() || source == stored_values_.end()) return false;
    const Tensor value = source->second;
    stored_values_[name] = value;
    if (alias->second != name) {
      // The tensor that it shares may be defined later.
      scope.values[name] = [&scope, shared = alias->second](Role role) {
        return scope.find(shared)(role);
      };
      return true;
    }
    importer_.charge_budget(value.byte_count());
    scope.values[name] = importer_.add_stored_tensor(name, value.clone(), origins_.tensors[name]);
    return true;
  }

  Variables add_subgraph(const onnx::GraphProto& graph, const Variables& arguments,
                         const Scope& outer, bool is_loop_body) {
    Scope scope{&outer, outer.attributes, outer.opset, outer.get_inner_depth()};
    // A subgraph may be imported many times.
    importer_.charge_budget(static_cast<std::int64_t>(graph.ByteSizeLong()));
    add_initializers(graph, scope);
    if (std::ssize(arguments) != graph.input_size())
      fail(ErrorCode::invalid_argument, "its subgraph takes ", graph.input_size(), " inputs, not ",
           arguments.size());
    for (int i = 0; i < graph.input_size(); ++i) {
      // A loop's body may declare the iteration number and the condition as lists of one element.
      const onnx::TensorShapeProto& declared = graph.input(i).type().tensor_type().shape();
      const bool is_list =
          i < 2 && arguments[i].shape() == Shape{} && declared.dim_size() == 1 && is_loop_body;
      scope.values[graph.input(i).name()] =
          Importer::wrap_variable(is_list ? reshape(arguments[i], {1}) : arguments[i]);
    }
    for (const onnx::NodeProto& node : graph.node()) add_node(node, scope);
    Variables results;
    for (const onnx::ValueInfoProto& output : graph.output())
      results.push_back(scope.get_result(output.name()));
    return results;
  }

  Subgraph make_subgraph(const onnx::GraphProto& graph, const Scope& scope, bool is_loop_body) {
    return [this, &graph, &scope, is_loop_body,
            depth = get_body_depth()](const Variables& arguments) {
      Variables results = add_subgraph(graph, arguments, scope, is_loop_body);
      if (get_body_depth() != depth &&
          std::ranges::any_of(results, [&](const Variable& x) { return sequences_.is_handle(x); }))
        fail(ErrorCode::dtype_mismatch,
             "a subgraph can return a sequence only if its condition or trip count is a constant");
      return results;
    };
  }

  /// The number of bodies under construction.
  int get_body_depth() const {
    const GraphData* graph = &GraphData::of(importer_.graph());
    while (graph->open_body != nullptr) graph = graph->open_body;
    return graph->depth;
  }

  ForeignAttribute read_attribute(const onnx::NodeProto& node,
                                  const onnx::AttributeProto& attribute, const Scope& scope) {
    if (attribute.type() == onnx::AttributeProto::TENSOR) return read_tensor(attribute.t());
    if (attribute.type() == onnx::AttributeProto::GRAPH)
      return make_subgraph(attribute.g(), scope, node.op_type() == "Loop");
    return convert_attribute(attribute);
  }

  /// A copy of `node` whose attribute references are replaced by `call_attributes`, or omitted if
  /// absent.
  onnx::NodeProto resolve_attribute_references(const onnx::NodeProto& node,
                                               const Attributes& call_attributes) {
    importer_.charge_budget(static_cast<std::int64_t>(node.SpaceUsedLong()));
    onnx::NodeProto copy = node;
    copy.clear_attribute();
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      const auto found = call_attributes.find(attribute.ref_attr_name());
      if (!attribute.ref_attr_name().empty() && found == call_attributes.end()) continue;
      if (found != call_attributes.end())
        importer_.charge_budget(static_cast<std::int64_t>(found->second.SpaceUsedLong()));
      (*copy.add_attribute() = attribute.ref_attr_name().empty() ? attribute : found->second)
          .set_name(attribute.name());
    }
    return copy;
  }

  Variables inline_function(const onnx::FunctionProto& function, const onnx::NodeProto& node,
                            const ForeignNode& foreign, Attributes attributes, const Scope& outer) {
    importer_.charge_budget(static_cast<std::int64_t>(function.ByteSizeLong()));
    for (const onnx::AttributeProto& attribute : function.attribute_proto())
      attributes[attribute.name()] = attribute;
    for (const onnx::AttributeProto& attribute : node.attribute())
      attributes[attribute.name()] = attribute;
    Scope scope{nullptr, &attributes, find_opset(function.opset_import(), outer.opset),
                outer.get_inner_depth()};
    for (int i = 0; i < function.input_size(); ++i)
      scope.values[function.input(i)] = foreign.has(i) ? foreign.inputs[i] : nullptr;
    for (const onnx::NodeProto& inner : function.node()) add_node(inner, scope);
    Variables results;
    for (int i = 0; i < std::min(function.output_size(), static_cast<int>(foreign.output_count));
         ++i) {
      // A body need not compute an output that the caller does not use.
      results.push_back(!node.output(i).empty() ? scope.get_result(function.output(i))
                        : results.empty()       ? foreign[0]
                                                : results[0]);
    }
    return results;
  }

  Variables inline_standard_function(const onnx::OpSchema& schema, const onnx::NodeProto& node,
                                     const ForeignNode& foreign, const Scope& scope) {
    Attributes defaults;
    for (const auto& [name, attribute] : schema.attributes()) {
      if (attribute.default_value.has_name()) defaults[name] = attribute.default_value;
    }
    if (!schema.HasContextDependentFunction()) {
      const onnx::FunctionProto* function = schema.GetFunction(scope.opset);
      return inline_function(function != nullptr
                                 ? *function
                                 : *schema.GetFunction(schema.function_opset_versions().at(0)),
                             node, foreign, defaults, scope);
    }
    std::vector<onnx::TypeProto> types(foreign.inputs.size());
    for (std::size_t i = 0; i < types.size(); ++i)
      types[i] = foreign.has(i) ? to_onnx(foreign[i].type()) : onnx::TypeProto();
    onnx::FunctionProto function;
    const int version =
        std::max(scope.opset, schema.context_dependent_function_opset_versions().at(0));
    if (!schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(node, types),
                                              function, version))
      fail(ErrorCode::invalid_argument, "ONNX defines no function for these inputs and attributes");
    Variables results = inline_function(function, node, foreign, defaults, scope);
    // The function leaves the scores in the dtype of softmax_precision, contrary to the schema.
    if (node.op_type() == "Attention" && results.size() > 3)
      results[3] = cast(results[3], foreign[0].dtype());
    return results;
  }

  Variables import_node(const onnx::NodeProto& node, ForeignNode& foreign, const Scope& scope) {
    const onnx::OpSchema* schema = find_schema(node, scope.opset);
    const ImportRule* rule = importer_.find_rule(foreign.op);
    if (scope.opset < min_opset && schema != find_schema(node, min_opset) &&
        node.op_type() != "Tile")
      fail(ErrorCode::invalid_argument, "opset ", scope.opset,
           " defines it with semantics that are not supported; convert the model to opset ",
           min_opset, " or later");
    if (schema != nullptr) verify_node(*schema, node);
    if (rule != nullptr) {
      sequences_.validate_inputs(foreign);
      for (const onnx::AttributeProto& attribute : node.attribute())
        foreign.attributes[attribute.name()] = read_attribute(node, attribute, scope);
      return (*rule)(foreign);
    }
    const auto local =
        functions_.find(make_function_key(node.domain(), node.op_type(), node.overload()));
    if (local == functions_.end()) {
      if (schema == nullptr || (!schema->HasFunction() && !schema->HasContextDependentFunction()))
        fail(ErrorCode::not_found, "the op is not supported");
      validate_string_attributes(node);
      return inline_standard_function(*schema, node, foreign, scope);
    }
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (std::ranges::count(local->second->attribute(), attribute.name()) +
              std::ranges::count(local->second->attribute_proto(), attribute.name(),
                                 [](const auto& entry) { return entry.name(); }) ==
          0)
        fail(ErrorCode::invalid_argument, "its function has no attribute '", attribute.name(), "'");
    }
    return inline_function(*local->second, node, foreign, {}, scope);
  }

  Variables add_node(const onnx::NodeProto& original, Scope& scope) {
    const onnx::NodeProto& node = scope.attributes != nullptr
                                      ? resolved_nodes_.emplace_back(resolve_attribute_references(
                                            original, *scope.attributes))
                                      : original;
    ForeignNode foreign;
    foreign.op = get_qualified_name(node.domain(), node.op_type());
    foreign.name = get_node_name(node);
    foreign.version = scope.opset;
    foreign.output_count = node.output_size();
    while (node.op_type() != "Split" && foreign.output_count > 0 &&
           node.output(static_cast<int>(foreign.output_count) - 1).empty())
      --foreign.output_count;
    for (const std::string& input : node.input())
      foreign.inputs.push_back(input.empty() ? nullptr : scope.find(input));
    const auto rule = [&](ForeignNode& foreign_node) {
      try {
        return import_node(node, foreign_node, scope);
      } catch (const Error&) {
        throw;
      } catch (const std::runtime_error& error) {  // Thrown by libonnx.
        fail(ErrorCode::invalid_argument, error.what());
      }
    };
    Variables results = importer_.apply_rule(rule, foreign);
    for (std::size_t i = 0; i < foreign.output_count; ++i)
      scope.values[node.output(static_cast<int>(i))] = Importer::wrap_variable(results[i]);
    return results;
  }

  onnx::ModelProto& model_;
  std::optional<fs::path> directory_;
  ImportRules rules_;
  Importer importer_;
  SequenceTable sequences_;
  HashMap<std::string, const onnx::FunctionProto*> functions_;
  HashMap<std::pair<const onnx::GraphProto*, std::string>, ForeignInput> initializers_;
  InitializerOrigins origins_;
  HashMap<std::string, Tensor> stored_values_;
  std::deque<onnx::NodeProto> resolved_nodes_;
  std::set<fs::path> external_files_;
};

Graph read_model(std::istream& stream, std::optional<fs::path> directory,
                 const ImportOptions& options) {
  return translate_bad_alloc([&] {
    onnx::ModelProto model;
    if (!model.ParseFromIstream(&stream)) fail(ErrorCode::damaged_file, "it is not an ONNX model");
    return ModelReader(model, std::move(directory), options).read();
  });
}

}  // namespace

}  // namespace gradgraph::interop

namespace gradgraph {

Graph load_onnx(const std::filesystem::path& path, const ImportOptions& options) {
  return read_file(path, [&](std::istream& stream) {
    return interop::read_model(stream, std::filesystem::absolute(path).parent_path(), options);
  });
}

Graph load_onnx(std::istream& stream, const ImportOptions& options) {
  return interop::read_model(stream, std::nullopt, options);
}

}  // namespace gradgraph

// Traversal of a GraphDef, whose nodes come in any order.

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>

#include <ranges>

#include "base/arena_message.h"
#include "base/files.h"
#include "base/hash_map.h"
#include "base/memory.h"
#include "gradgraph/graph_def.pb.h"
#include "interop/branches.h"
#include "interop/op_names.h"
#include "interop/tensorflow/functions.h"
#include "interop/tensorflow/liveness.h"
#include "interop/tensorflow/rules.h"
#include "interop/tensorflow/tensors.h"
#include "ops/shaping.h"
#include "tensorflow.h"

namespace gradgraph::interop {
namespace {

namespace schema = tensorflow_schema;
using schema::NodeDef;

/// The budget charged for each output of a split. Accessing one takes time proportional to their
/// count.
constexpr std::int64_t bytes_per_split_output = 8 << 10;

/// Attributes that repeat the input types, and the runtime's internal annotations.
bool is_redundant_attribute(std::string_view attribute) {
  constexpr std::array names{"N", "U", "Index", "SrcT", "dtype", "index_type"};
  return attribute.starts_with('_') || (attribute.starts_with('T') && attribute != "Truncate") ||
         std::ranges::count(names, attribute) > 0;
}

class GraphReader {
 public:
  GraphReader(schema::GraphDef& graph, const ImportOptions& options)
      : graph_(graph), importer_(get_tensorflow_rules(), options, graph.ByteSizeLong()) {
    inline_function_calls(graph, importer_);
  }

  Graph read() {
    if (graph_.nodes().empty())
      fail(ErrorCode::damaged_file, "it is not a frozen TensorFlow graph");
    for (const NodeDef& node : graph_.nodes()) {
      if (node.op().empty()) fail(ErrorCode::damaged_file, "it is not a frozen TensorFlow graph");
      if (!nodes_.try_emplace(node.name(), &node).second)
        fail(ErrorCode::damaged_file, "two nodes are named '", node.name(), "'");
    }
    for (const NodeDef& node : graph_.nodes()) {
      for (const Source& source : sources_[&node] = find_sources(node)) {
        ++consumer_counts_[source.node];
        last_used_outputs_[source.node] = std::max(last_used_outputs_[source.node], source.output);
      }
    }
    const HashSet<const NodeDef*> skipped = find_message_nodes();
    for (const NodeDef& node : graph_.nodes()) {
      if (!skipped.contains(&node) && importer_.find_rule(node.op()) == nullptr &&
          !is_one_of(node.op(), {"Const", "Placeholder", "NoOp", "Assert", "Switch", "Merge"}))
        importer_.record_unsupported(node.op(), node.name());
    }
    importer_.require_all_supported();
    find_variables();
    find_statistics();

    for (const NodeDef& node : graph_.nodes()) {
      if (!skipped.contains(&node)) add_with_inputs(node);
    }
    importer_.finish();
    return assign_names_and_outputs();
  }

 private:
  struct Source {
    const NodeDef* node;
    std::size_t output;
  };

  struct NodeState {
    std::vector<ForeignInput> outputs{};
    Liveness liveness{};
    /// For a Switch node, whose output 0 is live if this is false, and output 1 if it is true.
    Variable predicate{};
  };

  Graph assign_names_and_outputs() {
    // A node that only orders others, such as the pivot of a conditional, is no output. A NoOp that
    // nothing depends on merely groups its inputs.
    HashSet<const NodeDef*> ordering_nodes;
    for (const NodeDef* node : std::views::reverse(added_nodes_)) {
      const NodeDef* source = node->op() == "Identity" ? find_producer(node, 0, 0) : nullptr;
      if (source != nullptr && source->op() == "Switch") ordering_nodes.insert(node);
      if (node->op() == "NoOp" && !ordering_nodes.contains(node)) continue;
      for (const NodeDef* dependency : find_control_inputs(*node))
        ordering_nodes.insert(dependency);
    }
    Variables outputs;
    for (const auto& [node, results] : computed_) {
      const bool is_output = !consumer_counts_.contains(node) && !ordering_nodes.contains(node);
      for (std::size_t i = 0; i < results.size(); ++i) {
        const Variable named = importer_.assign_name(
            is_output ? states_.at(node).liveness.attach_assertions(results[i]) : results[i],
            i == 0 ? std::string(node->name()) : absl::StrCat(node->name(), ":", i));
        if (is_output) outputs.push_back(named);
      }
    }
    importer_.graph().set_outputs(outputs);
    return importer_.graph();
  }

  /// The nodes that only compute the messages of assertions, which are mostly strings.
  HashSet<const NodeDef*> find_message_nodes() {
    HashMap<const NodeDef*, int> remaining_counts = consumer_counts_;
    std::vector<Source> released;
    for (const NodeDef& node : graph_.nodes()) {
      std::vector<Source>& sources = sources_.at(&node);
      if (node.op() != "Assert" || sources.empty()) continue;
      released.insert(released.end(), sources.begin() + 1, sources.end());
      sources.resize(1);
    }
    HashSet<const NodeDef*> message_nodes;
    while (!released.empty()) {
      const NodeDef* node = released.back().node;
      released.pop_back();
      if (--remaining_counts[node] > 0 || node->op() == "Placeholder") continue;
      message_nodes.insert(node);
      std::ranges::copy(get_sources(*node), std::back_inserter(released));
    }
    return message_nodes;
  }

  const std::vector<Source>& get_sources(const NodeDef& node) const { return sources_.at(&node); }

  std::vector<Source> find_sources(const NodeDef& node) const {
    std::vector<Source> sources;
    for (std::string_view input : node.inputs()) {
      if (input.starts_with('^')) continue;
      std::size_t output = 0;
      if (const std::size_t colon = input.rfind(':');
          colon != std::string_view::npos && absl::SimpleAtoi(input.substr(colon + 1), &output))
        input = input.substr(0, colon);
      const auto found = nodes_.find(input);
      if (found == nodes_.end())
        fail(ErrorCode::damaged_file, "the node '", node.name(), "' reads '", input,
             "', which is not in the graph");
      sources.push_back({found->second, output});
    }
    return sources;
  }

  /// Those that a tool has removed from the graph are omitted.
  std::vector<const NodeDef*> find_control_inputs(const NodeDef& node) const {
    std::vector<const NodeDef*> dependencies;
    for (const std::string_view input : node.inputs()) {
      const auto found = input.starts_with('^') ? nodes_.find(input.substr(1)) : nodes_.end();
      if (found != nodes_.end()) dependencies.push_back(found->second);
    }
    return dependencies;
  }

  /// The producer of an input, skipping up to `max_skips` Identity, Cast and Reshape nodes. Null if
  /// there is no such input.
  const NodeDef* find_producer(const NodeDef* node, std::size_t input, int max_skips = 4) const {
    if (node == nullptr || input >= get_sources(*node).size()) return nullptr;
    const NodeDef* source = get_sources(*node)[input].node;
    return max_skips > 0 && (source->op() == "Identity" || source->op() == "Cast" ||
                             source->op() == "Reshape")
               ? find_producer(source, 0, max_skips - 1)
               : source;
  }

  /// Freezing names a variable "x/resource" in TensorFlow 2, and its reader "x/read" in
  /// TensorFlow 1.
  void find_variables() {
    for (const NodeDef& node : graph_.nodes()) {
      if (node.op() == "Const" && (node.name().ends_with("/resource") ||
                                   nodes_.contains(absl::StrCat(node.name(), "/read"))))
        variables_.insert(&node);
      // A variable that is passed to a function has an arbitrary name, but its read keeps its own.
      const bool is_read =
          node.op() == "Identity" && absl::StrContains(node.name(), "/ReadVariableOp");
      const NodeDef* source = is_read ? find_producer(&node, 0) : nullptr;
      if (source != nullptr && source->op() == "Const") variables_.insert(source);
    }
  }

  /// Keras decomposes batch norm as x * gain + (offset - mean * gain), with gain = rsqrt(variance +
  /// epsilon) * scale.
  void find_statistics() {
    const auto has_op = [](const NodeDef* node, std::string_view op) {
      return node != nullptr && node->op() == op;
    };
    for (const NodeDef& node : graph_.nodes()) {
      const NodeDef* product = node.op() == "Sub" ? find_producer(&node, 1) : nullptr;
      const NodeDef* gain = has_op(product, "Mul") ? find_producer(product, 1) : nullptr;
      const NodeDef* root = has_op(gain, "Mul") ? find_producer(gain, 0) : gain;
      const NodeDef* variance =
          has_op(root, "Rsqrt") ? find_producer(find_producer(root, 0), 0) : nullptr;
      if (has_op(variance, "Const") && has_op(find_producer(product, 0), "Const"))
        statistics_.insert({variance, find_producer(product, 0)});
    }
  }

  void add_with_inputs(const NodeDef& root) {
    HashSet<const NodeDef*> in_progress;
    for (std::vector pending{&root}; !pending.empty();) {
      const NodeDef* node = pending.back();
      if (states_.contains(node) || !in_progress.insert(node).second) {
        if (!states_.contains(node)) {
          NodeState state = import_node(*node);
          states_[added_nodes_.emplace_back(node)] = std::move(state);
        }
        pending.pop_back();
        continue;
      }
      std::vector<const NodeDef*> dependencies = find_control_inputs(*node);
      for (const Source& source : get_sources(*node)) dependencies.push_back(source.node);
      for (const NodeDef* dependency : dependencies) {
        if (states_.contains(dependency)) continue;
        if (in_progress.contains(dependency))
          fail(ErrorCode::damaged_file, "the node '", node->name(), "' is in a cycle");
        pending.push_back(dependency);
      }
    }
  }

  static const schema::Attribute& get_attribute(const NodeDef& node, const char* name) {
    const auto found = node.attributes().find(name);
    if (found == node.attributes().end())
      fail(ErrorCode::damaged_file, "the node '", node.name(), "' lacks the attribute '", name,
           "'");
    return found->second;
  }

  ForeignInput import_placeholder(const NodeDef& node) {
    Shape shape = node.attributes().contains("shape")
                      ? convert_shape(get_attribute(node, "shape").shape())
                      : Shape::unknown();
    // Up to this version, an unknown shape was written as that of a scalar.
    constexpr int last_version_without_unknown_rank = 21;
    if (shape == Shape{} && graph_.versions().producer() <= last_version_without_unknown_rank)
      shape = Shape::unknown();
    return Importer::wrap_variable(importer_.graph().placeholder(
        escape_name(node.name()), convert_tensorflow_dtype(get_attribute(node, "dtype").dtype()),
        shape));
  }

  ForeignInput import_constant(const NodeDef& node) {
    const schema::Tensor& proto = get_attribute(node, "value").tensor();
    const TensorType type = get_tensor_type(proto);
    // A uniform tensor that exceeds the budget becomes a broadcast, which takes no memory.
    if (proto.content().empty() && read_listed_values(proto, type.dtype).element_count() <= 1 &&
        !importer_.fits_budget(2 * count_bytes(type))) {
      const Variable element =
          importer_.graph().constant(read_tensor(proto, {type.dtype, {}}, importer_));
      return Importer::wrap_variable(
          importer_.assign_name(broadcast_to(element, type.shape), node.name()));
    }
    // Without the marks of frozen variables, any constant but a scalar may have been one.
    const TensorOrigin origin = statistics_.contains(&node)  ? TensorOrigin::buffer
                                : variables_.contains(&node) ? TensorOrigin::variable
                                : variables_.empty() && type.shape.rank() > 0
                                    ? TensorOrigin::unknown
                                    : TensorOrigin::constant;
    return importer_.add_stored_tensor(node.name(), read_tensor(proto, type, importer_),
                                       {origin, consumer_counts_.contains(&node)});
  }

  Liveness get_liveness(const Source& source) const {
    const NodeState& state = states_.at(source.node);
    Liveness liveness = state.liveness;
    if (state.predicate.defined()) liveness.add_condition(state.predicate, source.output == 1);
    return liveness;
  }

  ForeignInput get_value(const Source& source) const {
    const std::vector<ForeignInput>& outputs = states_.at(source.node).outputs;
    if (source.output >= outputs.size())
      fail(ErrorCode::not_found, "output ", source.output, " of the ", source.node->op(), " node '",
           source.node->name(), "' is not supported");
    return outputs[source.output];
  }

  NodeState import_merge(const NodeDef& node) {
    std::vector<Source> sources = get_sources(node);
    if (sources.size() != 2)
      fail(ErrorCode::invalid_argument, "the Merge node '", node.name(),
           "' must have 2 inputs, not ", sources.size());
    if (get_liveness(sources[0]).is_dead()) std::swap(sources[0], sources[1]);
    NodeState state{.liveness = get_liveness(sources[0])};
    if (state.liveness.is_dead()) return state;
    ForeignNode foreign = make_foreign_node(node);
    foreign.inputs = {get_value(sources[0])};
    if (!get_liveness(sources[1]).is_dead()) foreign.inputs.push_back(get_value(sources[1]));
    const auto rule = [&](const ForeignNode& merge) {
      if (!merge.has(1)) return merge.all_inputs();
      return build_conditional(
          state.liveness.merge(get_liveness(sources[1])), [&] { return Variables{merge[1]}; },
          [&] { return Variables{merge[0]}; });
    };
    state.outputs = apply_rule(node, rule, foreign);
    return state;
  }

  NodeState import_node(const NodeDef& node) {
    if (node.op() == "Merge") return import_merge(node);
    NodeState state;
    if (node.op() == "Placeholder" ||
        (node.op() == "PlaceholderWithDefault" && importer_.is_fed(node.name()))) {
      state.outputs = {import_placeholder(node)};
      return state;
    }
    const std::vector<Source>& sources = get_sources(node);
    for (const NodeDef* dependency : find_control_inputs(node))
      state.liveness.add_dependency(states_.at(dependency).liveness);
    for (const Source& source : sources) state.liveness.add_dependency(get_liveness(source));
    if (state.liveness.is_dead() || node.op() == "NoOp") return state;
    ForeignNode foreign = make_foreign_node(node);
    for (const Source& source : sources) foreign.inputs.push_back(get_input(node, source));
    // What a stored tensor becomes depends on its final consumer, so these ops forward it unread.
    if (node.op() == "Const") {
      state.outputs = {import_constant(node)};
    } else if (node.op() == "Switch") {
      state.predicate = foreign.setting(1);
      state.outputs = {foreign.inputs[0], foreign.inputs[0]};
    } else if (node.op() == "Identity" && foreign.has(0) &&
               !Importer::unwrap_variable(foreign.inputs[0]).defined()) {
      state.outputs = foreign.inputs;
    } else if (node.op() == "Assert") {
      state.liveness.add_assertion(foreign.setting(0), node.name());
    } else {
      foreign.output_count = last_used_outputs_[&node] + 1;
      read_attributes(node, foreign);
      state.outputs = apply_rule(node, *importer_.find_rule(foreign.op), foreign);
    }
    return state;
  }

  /// TensorFlow's optimize_for_inference declares a placeholder as f32 by default, also in front of
  /// an f16 model.
  ForeignInput get_input(const NodeDef& node, const Source& source) const {
    ForeignInput input = get_value(source);
    const auto expected = node.attributes().find("T");
    if (source.node->op() != "Placeholder" || expected == node.attributes().end() ||
        !expected->second.has_dtype())
      return input;
    const Variable placeholder = Importer::unwrap_variable(input);
    const DType dtype = convert_tensorflow_dtype(expected->second.dtype());
    return placeholder.dtype() == DType::f32 && is_narrow_float(dtype)
               ? Importer::wrap_variable(cast(placeholder, dtype))
               : input;
  }

  ForeignNode make_foreign_node(const NodeDef& node) const {
    ForeignNode foreign;
    foreign.op = node.op();
    foreign.name = node.name();
    foreign.version = graph_.versions().producer();
    return foreign;
  }

  void read_attributes(const NodeDef& node, ForeignNode& foreign) {
    for (const auto& [name, attribute] : node.attributes()) {
      foreign.attributes[name] = convert_attribute(attribute, importer_);
      if (name == "num" || name == "num_split")
        importer_.charge_budget(bytes_per_split_output *
                                std::clamp<std::int64_t>(attribute.integer(), 0, max_elements));
      if (is_redundant_attribute(name)) foreign.ignore({name});
    }
  }

  std::vector<ForeignInput> apply_rule(const NodeDef& node, const ImportRule& rule,
                                       ForeignNode& foreign) {
    std::vector<ForeignInput> outputs;
    for (const Variable& result :
         computed_.emplace_back(&node, importer_.apply_rule(rule, foreign)).second)
      outputs.push_back(Importer::wrap_variable(result));
    return outputs;
  }

  const schema::GraphDef& graph_;
  Importer importer_;
  HashMap<std::string_view, const NodeDef*> nodes_;
  HashMap<const NodeDef*, std::vector<Source>> sources_;
  HashMap<const NodeDef*, NodeState> states_;
  /// In topological order.
  std::vector<const NodeDef*> added_nodes_;
  std::vector<std::pair<const NodeDef*, Variables>> computed_;
  HashSet<const NodeDef*> statistics_;

  HashSet<const NodeDef*> variables_;
  HashMap<const NodeDef*, int> consumer_counts_;
  HashMap<const NodeDef*, std::size_t> last_used_outputs_;
};

}  // namespace
}  // namespace gradgraph::interop

namespace gradgraph {

Graph load_tensorflow(std::istream& stream, const ImportOptions& options) {
  return translate_bad_alloc([&] {
    ArenaMessage<tensorflow_schema::GraphDef> graph;
    if (!graph->ParseFromIstream(&stream))
      fail(ErrorCode::damaged_file, "it is not a frozen TensorFlow graph");
    return interop::GraphReader(*graph, options).read();
  });
}

Graph load_tensorflow(const std::filesystem::path& path, const ImportOptions& options) {
  return read_file(path, [&](std::istream& stream) { return load_tensorflow(stream, options); });
}

}  // namespace gradgraph

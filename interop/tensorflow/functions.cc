#include "interop/tensorflow/functions.h"

#include <absl/strings/str_split.h>

#include "base/hash_map.h"
#include "interop/op_names.h"

namespace gradgraph::interop {
namespace {

namespace schema = tensorflow_schema;

/// The names of the outputs of the supported ops that have several named ones.
constexpr std::array<std::pair<std::string_view, std::string_view>, 7> output_names{
    {{"Switch", "output_false output_true"},
     {"Merge", "output value_index"},
     {"TopKV2", "values indices"},
     {"BlockLSTM", "i cs f o ci co h"},
     {"FusedBatchNorm", "y batch_mean batch_variance"},
     {"FusedBatchNormV2", "y batch_mean batch_variance"},
     {"FusedBatchNormV3", "y batch_mean batch_variance"}}};

/// Translates the names within one call of a function to those of the graph.
class CallScope {
 public:
  CallScope(const schema::Function& function, const schema::NodeDef& call)
      : prefix_(absl::StrCat(call.name(), "/")) {
    const auto& parameters = function.signature().inputs();
    const auto argument_count = std::ranges::count_if(
        call.inputs(), [](std::string_view input) { return !input.starts_with('^'); });
    if (argument_count != parameters.size())
      fail(ErrorCode::damaged_file, "the node '", call.name(), "' passes ", argument_count,
           " arguments to a function of ", parameters.size());
    for (int i = 0; i < parameters.size(); ++i) arguments_[parameters[i].name()] = call.inputs(i);
    for (const schema::NodeDef& node : function.nodes()) ops_[node.name()] = node.op();
  }

  std::string get_node_name(std::string_view name) const { return absl::StrCat(prefix_, name); }

  std::string resolve_input(std::string_view input) const {
    if (input.starts_with('^')) return "^" + get_node_name(input.substr(1));
    if (const auto found = arguments_.find(input); found != arguments_.end()) return found->second;
    const std::vector<std::string_view> parts = absl::StrSplit(input, ':');
    const auto op = ops_.find(parts[0]);
    if (parts.size() != 3 || op == ops_.end())
      fail(ErrorCode::damaged_file, "a function reads '", input, "', which it does not define");
    const auto* const entry =
        std::ranges::find(output_names, op->second, [](const auto& pair) { return pair.first; });
    if (entry == output_names.end()) return absl::StrCat(prefix_, parts[0], ":", parts[2]);
    const std::vector<std::string_view> names = absl::StrSplit(entry->second, ' ');
    return absl::StrCat(prefix_, parts[0], ":", std::ranges::find(names, parts[1]) - names.begin());
  }

 private:
  std::string prefix_;
  HashMap<std::string_view, std::string> arguments_;
  HashMap<std::string_view, std::string_view> ops_;
};

void inline_call(schema::GraphDef& graph, schema::NodeDef& call, const schema::Function& function,
                 Importer& importer) {
  const CallScope scope(function, call);
  const std::vector<std::string> control_inputs(
      call.inputs().begin() + function.signature().inputs_size(), call.inputs().end());
  for (const schema::NodeDef& original : function.nodes()) {
    schema::NodeDef& node = *graph.add_nodes() = original;
    node.set_name(scope.get_node_name(original.name()));
    for (std::string& input : *node.mutable_inputs()) input = scope.resolve_input(input);
    importer.charge_budget(static_cast<std::int64_t>(node.SpaceUsedLong()));
  }
  call.set_op("IdentityN");
  call.clear_attributes();
  call.clear_inputs();
  for (const schema::Function::Argument& output : function.signature().outputs()) {
    const auto result = function.results().find(output.name());
    call.add_inputs(scope.resolve_input(result == function.results().end() ? "" : result->second));
  }
  std::set<std::string> dependencies(control_inputs.begin(), control_inputs.end());
  for (const auto& [name, node] : function.control_results())
    dependencies.insert("^" + scope.get_node_name(node));
  call.mutable_inputs()->Add(dependencies.begin(), dependencies.end());
  importer.charge_budget(static_cast<std::int64_t>(call.SpaceUsedLong()));
}

}  // namespace

void inline_function_calls(schema::GraphDef& graph, Importer& importer) {
  HashMap<std::string_view, const schema::Function*> functions;
  for (const schema::Function& function : graph.library().functions())
    functions[function.signature().name()] = &function;
  // The loop also reaches the calls that it appends. The budget ends a recursion.
  for (int i = 0; i < graph.nodes_size(); ++i) {
    schema::NodeDef& node = *graph.mutable_nodes(i);
    const auto callee = node.attributes().find("f");
    if (!is_one_of(node.op(), {"PartitionedCall", "StatefulPartitionedCall"}) ||
        callee == node.attributes().end())
      continue;
    const auto found = functions.find(callee->second.function().name());
    if (found != functions.end()) inline_call(graph, node, *found->second, importer);
  }
}

}  // namespace gradgraph::interop

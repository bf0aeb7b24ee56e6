#include "interop/importer.h"

#include <absl/strings/str_split.h>

#include <cstring>

#include "graph/graph_data.h"
#include "graph/names.h"
#include "interop/branches.h"
#include "interop/folding.h"
#include "interop/patterns.h"
#include "ops/ops.h"

namespace gradgraph::interop {
namespace {

constexpr std::int64_t min_budget_bytes = 32 << 20;
constexpr std::int64_t budget_per_file_byte = 128;
/// The approximate memory of a variable and its node.
constexpr std::int64_t bytes_per_variable = 256;

struct VariableInput {
  Variable operator()(Role /*role*/) const { return variable; }

  Variable variable;
};

/// Includes the variables of the bodies under construction.
std::int64_t count_variables(const Graph& graph) {
  std::int64_t count = 0;
  for (const GraphData* scope = &GraphData::of(graph); scope != nullptr; scope = scope->open_body)
    count += std::ssize(scope->variables);
  return count;
}

}  // namespace

void RuleTable::add(std::string_view ops, const std::function<Results(ForeignNode&)>& rule) {
  for (const std::string_view op : absl::StrSplit(ops, ' ')) rules[std::string(op)] = rule;
}

void add_common_rules(RuleTable& table) {
  using Unary = Variable (*)(const Input&);
  for (const auto [ops, function] : std::initializer_list<std::pair<std::string_view, Unary>>{
           {"Abs", abs},
           {"Acos", acos},
           {"Acosh", acosh},
           {"Asin", asin},
           {"Asinh", asinh},
           {"Atan", atan},
           {"Atanh", atanh},
           {"Ceil", ceil},
           {"Cos", cos},
           {"Cosh", cosh},
           {"Erf", erf},
           {"Exp", exp},
           {"Floor", floor},
           {"Log", log},
           {"Neg", negative},
           {"Reciprocal", reciprocal},
           {"Round",
            [](const Input& x) { return is_floating(x.dtype()) ? round(x) : Variable(x); }},
           {"Sigmoid", sigmoid},
           {"Sign", sign},
           {"Sin", sin},
           {"Sinh", sinh},
           {"Softplus", softplus},
           {"Softsign", softsign},
           {"Sqrt", sqrt},
           {"Tan", tan},
           {"Tanh", tanh},
           {"Relu",
            [](const Input& x) { return is_floating(x.dtype()) ? relu(x) : maximum(x, 0); }}})
    table.add(ops, [function](ForeignNode& node) { return function(node[0]); });
}

Importer::Importer(const ImportRules& built_in_rules, const ImportOptions& options,
                   std::size_t file_bytes)
    : built_in_rules_(built_in_rules),
      options_(options),
      budget_bytes_(min_budget_bytes),
      stored_tensors_(graph_) {
  extend_budget(file_bytes);
}

void Importer::extend_budget(std::uintmax_t bytes) {
  budget_bytes_ += budget_per_file_byte *
                   static_cast<std::int64_t>(std::min<std::uintmax_t>(bytes, max_elements));
  budget_bytes_ = std::min(budget_bytes_, max_elements);
}

void Importer::charge_budget(std::int64_t bytes) {
  if (!fits_budget(bytes))
    fail(ErrorCode::out_of_range, "the model expands to over ", min_budget_bytes >> 20,
         " MiB plus ", budget_per_file_byte, " times the size of its files");
  budget_bytes_ -= bytes;
}

const ImportRule* Importer::find_rule(const std::string& op) const {
  for (const ImportRules* rules : {&options_.rules, &built_in_rules_}) {
    if (const auto found = rules->find(op); found != rules->end()) return &found->second;
  }
  return nullptr;
}

void Importer::require_all_supported() const {
  constexpr std::size_t max_listed_nodes = 3;
  std::vector<std::string> lines;
  for (const auto& [op, nodes] : unsupported_) {
    const std::size_t listed_count = std::min(nodes.size(), max_listed_nodes);
    lines.push_back(absl::StrCat(
        op, " (at '", absl::StrJoin(std::span(nodes).first(listed_count), "', '"), "'",
        nodes.size() > listed_count ? absl::StrCat(" and ", nodes.size() - listed_count, " more")
                                    : "",
        ")"));
  }
  if (!lines.empty())
    fail(ErrorCode::not_found, "these ops are not supported: ", absl::StrJoin(lines, ", "));
}

ForeignInput Importer::wrap_variable(Variable variable) {
  return VariableInput{std::move(variable)};
}

Variable Importer::unwrap_variable(const ForeignInput& input) {
  const auto* wrapper = input.target<VariableInput>();
  return wrapper != nullptr ? wrapper->variable : Variable();
}

bool Importer::is_fed(std::string_view input) const {
  return std::ranges::count(options_.fed_inputs, input) > 0;
}

void Importer::finish() {
  if (options_.follow_run_mode && !has_mode_dependent_node_)
    fail(ErrorCode::invalid_argument,
         "follow_run_mode has no effect: the model has no Dropout or batch norm node. An export "
         "for inference removes or decomposes those, so export the model in training mode");
  for (const StoredTensor& tensor : stored_tensors_.finish(layer_usage_)) {
    for (const Variable& variable : {tensor.variable, tensor.statistic}) {
      if (variable.defined() && !variable.has_name()) assign_name(variable, tensor.name);
    }
  }
}

Variable Importer::assign_name(const Variable& variable, std::string_view name) {
  // Different subgraphs may use the same name.
  std::string unique_name = escape_name(name);
  if (variable.has_name() && variable.name() == unique_name) return variable;
  if (graph_.contains(unique_name)) absl::StrAppend(&unique_name, "#", variable.index());
  return variable.named(unique_name);
}

Variables Importer::apply_rule(const ImportRule& rule, ForeignNode& node) {
  node.graph = graph_;
  node.follows_run_mode = options_.follow_run_mode;
  const LocationScope no_line(no_location());
  try {
    const std::int64_t variables_before = count_variables(graph_);
    Variables results = dispatch_on_rank(rule, node, *this);
    charge_budget(bytes_per_variable * (1 + count_variables(graph_) - variables_before));
    node.require_all_read();
    if (results.size() < node.output_count)
      fail(ErrorCode::invalid_argument, "only ", results.size(), " of its outputs are supported");
    for (Variable& result : results) result = fold_constant(fuse_patterns(result));
    const bool has_user_rule = options_.rules.contains(node.op);
    layer_usage_.record_node(node, results, has_user_rule);
    has_mode_dependent_node_ |= has_user_rule || node.op.ends_with("Dropout") ||
                                node.op == "BatchNormalization" ||
                                node.op.starts_with("FusedBatchNorm");
    return results;
  } catch (const Error& error) {
    fail(error.code(), node.op, " node '", node.name, "': ", error.what());
  }
}

std::string escape_name(std::string_view name) {
  return absl::StrCat(name.starts_with(unnamed_prefix) ? "_" : "", name);
}

Tensor decode_bytes(const TensorType& type, std::string_view bytes) {
  if (std::cmp_not_equal(bytes.size(), type.shape.element_count() * size_of(type.dtype)))
    fail(ErrorCode::damaged_file, "a tensor of type ", type, " has ", bytes.size(), " bytes");
  Tensor tensor =
      Tensor::uninitialized(type.shape, type.dtype == DType::boolean ? DType::u8 : type.dtype);
  std::ranges::copy(bytes, static_cast<char*>(tensor.mutable_data()));
  return type.dtype == DType::boolean ? tensor.cast(DType::boolean) : tensor;
}

Tensor decode_integers(const TensorType& type, const Tensor& integers) {
  if (!is_narrow_float(type.dtype)) return integers.cast(type.dtype);
  const Tensor bits = integers.cast(DType::u16);
  return decode_bytes(
      type, {static_cast<const char*>(bits.data()), static_cast<std::size_t>(bits.byte_count())});
}

Extents to_extents(const Variable& list) {
  const Variable indices = as_indices(list);
  if (!list.shape().is_known() || list.shape().element_count() > 2 * max_rank)
    fail(ErrorCode::shape_mismatch, "a list of sizes must have a known length of at most ",
         2 * max_rank, ", not the shape ", list.shape());
  if (list.kind() == VariableKind::constant) {
    const Integers numbers = list.value().to_vector<std::int64_t>();
    return {numbers.begin(), numbers.end()};
  }
  Extents sizes;
  for (std::int64_t i = 0; i < list.shape().element_count(); ++i)
    sizes.emplace_back(slice(reshape(indices, {-1}), {.start = i, .stop = i + 1}));
  return sizes;
}

}  // namespace gradgraph::interop

#include "graph/op_registry.h"

#include <mutex>
#include <shared_mutex>

#include "base/fail.h"
#include "base/hash_map.h"
#include "graph/body.h"
#include "graph/names.h"

namespace gradgraph {

struct OpRegistry::Table {
  std::shared_mutex mutex;
  HashMap<std::string, DifferentialFunction> functions;
};

OpRegistry::OpRegistry() : table_(std::make_unique<Table>()) {}
OpRegistry::~OpRegistry() = default;

void OpRegistry::add(DifferentialFunction function) {
  const std::string name = function.name;
  check_name(name);
  if (!function.infer && function.decompose) {
    function.infer = [decompose = function.decompose](const Node& node) {
      Node scratch_node = node;
      scratch_node.inputs = make_placeholders_like(node.inputs);
      return get_types(decompose(scratch_node));
    };
  }
  if (!function.infer || function.min_inputs < 1) {
    fail(ErrorCode::invalid_argument, "op '", name,
         "' needs a shape rule or a decomposition, and at least one input");
  }
  const std::unique_lock lock(table_->mutex);
  const auto [entry, added] = table_->functions.try_emplace(name);
  if (!added) {
    fail(ErrorCode::already_exists, "an op named '", name, "' is already registered");
  }
  entry->second = std::move(function);
}

const DifferentialFunction* OpRegistry::find(std::string_view name) const {
  const std::shared_lock lock(table_->mutex);
  const auto found = table_->functions.find(name);
  return found == table_->functions.end() ? nullptr : &found->second;
}

const DifferentialFunction& OpRegistry::operator[](std::string_view name) const {
  if (const DifferentialFunction* function = find(name)) return *function;
  std::vector<std::string_view> names;
  for (const DifferentialFunction* function : functions()) names.emplace_back(function->name);
  fail(ErrorCode::not_found, "no op named '", name, "' is registered",
       format_suggestions(name, names));
}

std::vector<const DifferentialFunction*> OpRegistry::functions() const {
  const std::shared_lock lock(table_->mutex);
  std::vector<const DifferentialFunction*> functions;
  for (const auto& [name, function] : table_->functions) functions.push_back(&function);
  std::ranges::sort(functions, {}, &DifferentialFunction::name);
  return functions;
}

}  // namespace gradgraph

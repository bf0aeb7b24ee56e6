#include "interop/foreign_node.h"

#include <algorithm>

#include "base/fail.h"
#include "graph/graph_data.h"
#include "ops/rules.h"

namespace gradgraph {

Variable ForeignNode::input(std::size_t index, Role role) const {
  if (!has(index)) fail(ErrorCode::invalid_argument, "input ", index, " is missing");
  return inputs[index](role);
}

Integers ForeignNode::numbers(std::size_t index) const {
  const Variable list = setting(index);
  require_indices(list);
  if (list.kind() != VariableKind::constant)
    fail(ErrorCode::invalid_argument, "input ", index, " is supported only as a constant");
  return read_integer_list(list.value());
}

Variables ForeignNode::all_inputs(std::size_t first) const {
  Variables variables;
  for (std::size_t i = first; i < inputs.size(); ++i) variables.push_back(input(i));
  return variables;
}

bool ForeignNode::flag(const std::string& attribute, bool default_value) {
  const std::int64_t value = integer(attribute, default_value ? 1 : 0);
  if (value != 0 && value != 1)
    reject_attribute(attribute, absl::StrCat("must be 0 or 1, not ", value));
  return value == 1;
}

std::string ForeignNode::choice(const std::string& attribute, ListView<std::string_view> allowed) {
  std::string value = find<std::string>(attribute).value_or(std::string(allowed[0]));
  if (std::ranges::count(allowed, value) == 0)
    reject_attribute(attribute,
                     absl::StrCat("must be one of ", format_list(allowed), ", not '", value, "'"));
  return value;
}

void ForeignNode::require_all_read() const {
  for (const auto& [attribute, value] : attributes) {
    if (!read_attributes_.contains(attribute)) reject_attribute(attribute, "is not supported");
  }
}

const ForeignAttribute* ForeignNode::read_attribute(const std::string& attribute) {
  read_attributes_.insert(attribute);
  const auto found = attributes.find(attribute);
  return found == attributes.end() ? nullptr : &found->second;
}

void ForeignNode::reject_attribute(const std::string& attribute, const std::string& reason) {
  fail(ErrorCode::invalid_argument, "the attribute '", attribute, "' ", reason);
}

}  // namespace gradgraph

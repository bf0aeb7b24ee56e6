#include "graph/ambiguity.h"

#include <map>

#include "base/fail.h"
#include "graph/graph_data.h"

namespace gradgraph {

void require_unambiguous(ListView<Variable> parameters) {
  constexpr int max_listed_count = 50;
  std::map<std::string_view, std::string> names_by_reason;
  int count = 0;
  for (const Variable& parameter : parameters) {
    const std::string& reason = GraphData::get_data(parameter).ambiguity;
    if (reason.empty() || ++count > max_listed_count) continue;
    std::string& names = names_by_reason[reason];
    absl::StrAppend(&names, names.empty() ? "'" : ", '", parameter.name(), "'");
  }
  if (count == 0) return;
  std::string list;
  for (const auto& [reason, names] : names_by_reason)
    absl::StrAppend(&list, list.empty() ? "" : "; ", names, " (", reason, ")");
  if (count > max_listed_count) absl::StrAppend(&list, "; and ", count - max_listed_count, " more");
  fail(ErrorCode::invalid_argument,
       "training would update imported tensors that may not be the source model's parameters: ",
       list,
       ". Export the model again (from PyTorch, with dynamo=True and optimize=False), or name the "
       "parameters to train with the option `parameters` (--parameters in the command)");
}

}  // namespace gradgraph

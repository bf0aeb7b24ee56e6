#include "training/step/weight_average.h"

#include <absl/strings/str_cat.h>

#include "training/step/optimizer_state.h"

namespace gradgraph {

std::vector<WeightAverage> get_weight_averages(const Variable& update) {
  const std::string suffix = absl::StrCat("/", average_slot);
  std::vector<WeightAverage> averages;
  for (const Variable& state : get_assigned_variables(update)) {
    const std::string name = state.name();
    const std::size_t begin = get_group_scope(name).size();
    if (begin > 0 && name.ends_with(suffix))
      averages.push_back(
          {update.graph()[name.substr(begin, name.size() - suffix.size() - begin)], state});
  }
  return averages;
}

void initialize_new_averages(const TrainingStep& step) {
  const Graph graph = step.loss.graph();
  if (get_counter(graph, step.scope + "step").value().item<std::int64_t>() == 0) return;
  HashSet<int> current;
  if (graph.contains(step.scope + "update")) {
    for (const WeightAverage& entry : get_weight_averages(graph[step.scope + "update"]))
      current.insert(entry.average.index());
  }
  for (const auto& [parameter, average] : get_weight_averages(step.update.fast)) {
    if (!current.contains(average.index()))
      average.set_value(parameter.value().cast(average.dtype()));
  }
}

}  // namespace gradgraph

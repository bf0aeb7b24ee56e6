// How optimizer state is stored in a graph. Not installed.
//
// A run has the scope "optimizer/<optimizer>[@<trainer name>]:<index>/". It holds the run's step,
// its fit state, the counter "step" and each "<parameter>/<slot>". Parameters that another kind of
// optimizer trains, or that were unfrozen later, need their own counter. They form state groups
// with the scopes "<run scope without the slash>:<optimizer>:<index>/".
#pragma once

#include "base/hash_map.h"
#include "graph/graph.h"

namespace gradgraph {

/// The state groups of one run, as they were at construction. The run's scope is the first.
class OptimizerStateGroups {
 public:
  OptimizerStateGroups(const Graph& graph, const std::string& run_scope);

  /// The scope of the group that has this optimizer's state for the parameter. Otherwise that of a
  /// new group, which is the same for all such parameters.
  std::string get_scope(std::string_view optimizer_name, const Variable& parameter) const;
  /// The counters and slots of all groups, in the graph's order.
  const Variables& state() const { return state_; }

 private:
  struct Group {
    std::string scope;
    std::string optimizer_name;
    HashSet<std::string> parameter_names{};
    /// False for a new group, and for an optimizer without state.
    bool has_optimizer_slots = false;
  };

  Group* find_group(std::string_view scope);
  void add_group(std::string_view scope);

  std::string group_prefix_;
  std::vector<Group> groups_;
  Variables state_;
};

/// The scope of a run or a group that is a prefix of `name`, or an empty string.
std::string_view get_group_scope(std::string_view name);

/// The state with this full name, whatever scope is open. It is added, as zeros, if it is missing.
Variable get_or_add_state(const Graph& graph, const std::string& name, const TensorType& type);
/// The same for an i64 scalar.
Variable get_counter(const Graph& graph, const std::string& name);
/// The same for "<scope><parameter>/<slot>".
Variable get_slot(const std::string& scope, const Variable& parameter, std::string_view slot,
                  const TensorType& type);

/// The slot that holds a parameter's moving average. See weight_average.h.
inline constexpr std::string_view average_slot = "average:ema";
/// Starts the names of the slots that hold accumulated gradients.
inline constexpr std::string_view accumulator_slot = "accumulated";
bool is_accumulator(const Variable& state);

/// The f32 copy of an f16 or bf16 parameter, which accumulates updates that rounding would lose.
class MasterCopy {
 public:
  MasterCopy(const std::string& scope, Variable parameter);

  /// The copy's value, or the parameter's wherever that is no longer the rounded copy. So the copy
  /// starts from the parameter, and follows when other code changes it.
  Variable read() const;
  /// The assignments of an f32 value to the copy and then to the parameter.
  Variables write(const Variable& value) const;

 private:
  Variable parameter_;
  Variable copy_;
};

/// An effect that fails the run if the value that `assignment` stores is not finite.
Variable check_assigned_value(const Variable& assignment);

/// The parameters and the state that a step's `update` assigns directly.
Variables get_assigned_variables(const Variable& update);
/// The weights that fetching a step's `update` changes, in the graph's order.
Variables get_updated_weights(const Variable& update);

}  // namespace gradgraph

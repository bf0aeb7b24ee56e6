// Changing a graph after it was built. None of these may be called while the graph runs.
#pragma once

#include "float_type.h"
#include "graph.h"

namespace gradgraph {

/// Trainers keep their state under this scope.
inline constexpr std::string_view optimizer_scope = "optimizer/";

/// Gives a variable another full name, whatever scope is open. A parameter's optimizer state is
/// renamed too. Throws if `name` already exists.
void rename(const Variable& variable, std::string_view name);

/// The parameters under "scope/", or under "scope." if there are none, excluding running
/// statistics, imported buffers, integers and optimizer state. The default is the whole graph.
/// Throws if the scope has none.
Variables weights_of(const Graph& graph, std::string_view scope = {});

/// Excludes these parameters from training, including by existing trainers.
void freeze(ListView<Variable> parameters);
/// Makes these parameters trainable. Each must be among `weights_of` its graph.
void unfreeze(ListView<Variable> parameters);

/// The outputs and their transitive dependencies, in the graph's order. The search does not go
/// past `inputs`.
Variables dependencies(ListView<Variable> outputs, ListView<Variable> inputs = {});

/// An independent graph of only what `outputs` need, which become its declared outputs. Each of
/// `inputs` becomes a placeholder, so its dependencies are omitted. Names are kept.
Graph extract(ListView<Variable> outputs, ListView<Variable> inputs = {});

}  // namespace gradgraph

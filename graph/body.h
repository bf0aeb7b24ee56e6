// Bodies: the graphs that control-flow nodes own. Not installed.
#pragma once

#include "graph_data.h"

namespace gradgraph {

/// Opens a new graph inside the innermost open body of `enclosing`, or inside `enclosing` itself.
/// During its lifetime, ops go into the new graph, which gets a placeholder for each outer variable
/// they use.
class BodyScope {
 public:
  BodyScope(GraphData& enclosing, BodyKind kind);
  ~BodyScope();
  BodyScope(const BodyScope&) = delete;
  BodyScope& operator=(const BodyScope&) = delete;

  Graph graph() const { return graph_; }
  Variable argument(const TensorType& type) const;
  Variables arguments_like(ListView<Variable> variables) const;
  /// An i64 argument that counts a loop's iterations, which random ops in the body will read.
  Variable step_argument() const;
  /// Removes that argument unless a node reads it. Returns whether it was kept.
  bool keep_step_argument_if_read() const;
  /// The outer variables used so far. Their placeholders follow the arguments.
  Variables captured() const;

 private:
  Graph graph_;
};

/// Builds `body` again in `graph` with `arguments` for its placeholders, and returns its outputs.
/// `adjust`, if given, may replace the copy of each op output.
Variables inline_body(
    const Graph& body, const Graph& graph, ListView<Variable> arguments,
    const std::function<Variable(const Variable& original, const Variable& copy)>& adjust = {});

/// Placeholders of these types in a new graph, for shape inference that leaves the user's graph
/// unchanged.
Variables make_scratch_placeholders(const TensorTypes& types);

/// The same for these variables, of which constants stay constants.
Variables make_placeholders_like(ListView<Variable> variables);

/// The body's result types for these arguments, which may be more specific than its placeholders'
/// types. Throws if they are incompatible with those.
TensorTypes infer_result_types(const Graph& body, const TensorTypes& arguments);

/// Throws unless `actual` is compatible with `expected`. `what` and `index` name the value.
void require_type(const TensorType& actual, const TensorType& expected, std::string_view what,
                  std::size_t index);

TensorTypes get_types(ListView<Variable> variables);

/// Rebuilds `results` with `from[i]` replaced by `to[i]`. Nodes that depend on none of `from` are
/// reused.
Variables substitute(ListView<Variable> results, ListView<Variable> from, ListView<Variable> to);

}  // namespace gradgraph

// Collecting the new values of the parameters that a run changes.
#pragma once

#include <map>

#include "executor/ir/builder.h"

namespace gradgraph::engine {

class ParameterUpdates {
 public:
  struct Parameter {
    /// Its index among the program's inputs.
    std::size_t input;
    /// Its value when the run begins, in the compute dtype.
    ValueId value;
  };

  explicit ParameterUpdates(Builder& builder) : builder_(builder) {}

  /// Throws, naming `node`, if the parameter already has an update.
  void assign(Parameter parameter, ValueId value, const Node& node);
  /// Moves the parameter, after any earlier update, toward `value` by the fraction `rate`.
  void track_average(Parameter parameter, ValueId value, double rate);
  /// The counter advances if a random draw remains after dead code elimination.
  void set_draw_counter(Parameter counter) { draw_counter_ = counter; }

  /// Appends the updates to the program's outputs and removes dead code. Returns the index of the
  /// input that each update replaces.
  std::vector<std::size_t> finish(Program& program);

 private:
  Builder& builder_;
  /// By input index.
  std::map<std::size_t, ValueId> updates_;
  std::optional<Parameter> draw_counter_;
};

}  // namespace gradgraph::engine

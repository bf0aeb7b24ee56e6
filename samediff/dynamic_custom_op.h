// Calling an op by name, in a graph or eagerly on tensors.
#pragma once

#include "../executor/executor.h"
#include "../graph/operand.h"
#include "op_descriptor.h"

namespace gradgraph {

namespace samediff {
struct Entry;
}

using OpInput = std::variant<Tensor, Variable>;

/// One call. Its lists are plain vectors, which may be modified between runs.
class DynamicCustomOp {
 public:
  class Builder;
  /// Both throw, suggesting similar names, if there is no such op.
  static Builder builder(std::string_view name);

  explicit DynamicCustomOp(std::string_view name);

  /// The op's signature. The reference stays valid for the life of the process.
  const OpDescriptor& descriptor() const;

  /// Throws what running would, unless that depends on the inputs' values.
  void validate() const;

  /// `declared_types` if set, or else the types inferred from the inputs. Empty while a shape
  /// depends on a placeholder that `feeds` does not resolve.
  std::optional<TensorTypes> output_types(ListView<Feed> feeds = {}) const;

  /// Adds the nodes to the graph of the variables among the inputs. Tensors become constants.
  Variables add_to_graph(const CallSite& site = {}) const;

  /// Computes the results now, as a training run would. Variables among the inputs are first
  /// computed from `feeds`. A failure leaves the inputs as they were. The plan is cached for
  /// identical calls.
  std::vector<Tensor> run(ListView<Feed> feeds = {}) const;

  std::vector<OpInput> inputs;
  OpArguments arguments;
  /// Where `run` writes. If there are none, it allocates them.
  std::vector<Tensor> outputs;
  /// If given, the results must have these types. A graph then knows them from the start.
  TensorTypes declared_types;
  /// Whether `run` writes the result over the first input.
  bool in_place = false;

 private:
  const samediff::Entry& checked_entry() const;
  void check_results(const TensorTypes& types) const;

  const samediff::Entry* entry_;
};

/// Builds a call incrementally.
class DynamicCustomOp::Builder {
 public:
  explicit Builder(std::string_view name) : op_(name) {}

  /// Each of these appends to the call's list of that name.
  Builder& inputs(ListView<Tensor> tensors) { return append(op_.inputs, tensors); }
  Builder& inputs(ListView<Variable> variables) { return append(op_.inputs, variables); }
  Builder& integers(ListView<std::int64_t> values) {
    return append(op_.arguments.integers, values);
  }
  Builder& floats(ListView<double> values) { return append(op_.arguments.floats, values); }
  Builder& flags(ListView<bool> values) { return append(op_.arguments.flags, values); }
  Builder& attributes(ListView<NamedAttribute> values) {
    return append(op_.arguments.attributes, values);
  }
  Builder& outputs(ListView<Tensor> tensors) { return append(op_.outputs, tensors); }
  /// Appends to `declared_types`.
  Builder& output_types(ListView<TensorType> types) { return append(op_.declared_types, types); }
  /// Throws if the op cannot run in place.
  Builder& in_place();

  /// The call so far, not yet validated.
  DynamicCustomOp build() const { return op_; }
  /// The same as on the result of `build()`.
  Variables add_to_graph(const CallSite& site = {}) const { return op_.add_to_graph(site); }
  std::vector<Tensor> run(ListView<Feed> feeds = {}) const { return op_.run(feeds); }

 private:
  template <class List, class Item>
  Builder& append(List& list, ListView<Item> items) {
    list.insert(list.end(), items.begin(), items.end());
    return *this;
  }

  DynamicCustomOp op_;
};

}  // namespace gradgraph

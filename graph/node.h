// One application of an op: what shape rules, decompositions and gradient rules are given.
#pragma once

#include <source_location>
#include <string>
#include <variant>

#include "graph.h"

namespace gradgraph {

struct DifferentialFunction;

/// A Graph attribute is a body: its placeholders are its arguments, its outputs its results.
using Attribute = std::variant<bool, std::int64_t, double, std::string, Integers, DType, Graph>;

struct NamedAttribute {
  std::string name;
  Attribute value;
};

struct Node {
  const DifferentialFunction* function = nullptr;
  Variables inputs;
  /// Empty while the shape rule runs.
  Variables outputs;
  /// One for each that the function declares, in that order.
  std::vector<Attribute> attributes;
  /// The user's line that made the node. Line 0 if that is not known.
  std::source_location location;

  /// The shape and the dtype of one input.
  const Shape& shape(std::size_t input) const { return inputs[input].shape(); }
  DType dtype(std::size_t input) const { return inputs[input].dtype(); }
  /// The value of an integer input of rank 0 or 1, if it is a constant. Inputs that the function
  /// lists as static always are once a plan is made.
  std::optional<Integers> integers(std::size_t input) const;

  /// T must be the type of the attribute's default. Throws if the function declares no such name.
  template <class T>
  const T& attribute(std::string_view name) const {
    return std::get<T>(attributes[attribute_index(name)]);
  }
  /// The attribute's index in `attributes`.
  std::size_t attribute_index(std::string_view name) const;
  /// All of them, in the form that `add_node` and `call_op` take.
  std::vector<NamedAttribute> named_attributes() const;
};

/// Checks the inputs and adds a node to their graph. Attributes left out take their defaults.
Variables add_node(const DifferentialFunction& function, ListView<Variable> inputs,
                   ListView<NamedAttribute> attributes = {});

/// Adds a node like `node` on other inputs.
Variables replay(const Node& node, ListView<Variable> inputs);

/// For example "matmul(x: f32[2, 3], w: f32[3, 4]) at main.cc:12".
std::string to_string(const Node& node);

}  // namespace gradgraph

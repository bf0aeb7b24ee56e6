// A graph of variables and the ops between them. Building one computes nothing.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "variable.h"

namespace gradgraph {

/// Makes a tensor of the given type, the same one for the same seed. See namespace `init`.
using Initializer = std::function<Tensor(const TensorType& type, std::uint64_t seed)>;

/// A shared handle: copies are the same graph. It must not be edited while it runs.
class Graph {
 public:
  /// An empty graph. A parameter's initial value depends only on the seed and on its name.
  Graph() : Graph(0) {}
  explicit Graph(std::uint64_t seed);

  /// An input, fed in each run that needs it. Here and below, `name` is prefixed with the open name
  /// scopes, and a duplicate name is an error.
  Variable placeholder(std::string_view name, DType dtype, const Shape& shape);
  /// A trainable parameter that starts as `value`, which must be floating point. Here and below,
  /// the elements are copied unless no other tensor shares them.
  Variable parameter(std::string_view name, Tensor value);
  /// The same with a value from `initializer`. `shape` must be fully known.
  Variable parameter(std::string_view name, const Shape& shape, const Initializer& initializer,
                     DType dtype = DType::f32);
  /// A parameter that trainers do not update, such as a running mean or a counter.
  Variable state(std::string_view name, Tensor value);
  /// A value that never changes, so that plans can fold it.
  Variable constant(Tensor value);
  /// A scalar with the dtype of T. It is weakly typed: in an op that needs another dtype, it takes
  /// that of the other operands, as a plain number does.
  template <Number T>
  Variable constant(T number) {
    return add_weak_constant(Tensor::scalar(number));
  }
  /// A scalar that keeps this dtype. Throws if an integer dtype cannot hold it.
  template <Number T>
  Variable constant(T number, DType dtype) {
    return constant(convert_number(Tensor::scalar(number), dtype));
  }

  /// The variable with this full name. Throws if there is none.
  Variable operator[](std::string_view name) const;
  /// Whether `operator[]` would find it.
  bool contains(std::string_view name) const;

  /// Each in creation order.
  Variables variables() const;
  Variables placeholders() const;
  /// Trainable parameters and state.
  Variables parameters() const;

  /// Declares the graph's outputs. The list is saved with it.
  void set_outputs(ListView<Variable> outputs);
  /// Empty until they are declared.
  Variables outputs() const;

  /// The constructor's `seed`. It also keys random ops and shuffling.
  std::uint64_t seed() const;

  /// An independent graph with the same variables and values.
  Graph clone() const;
  /// Copies the values of the parameters that both graphs have under one name, and returns how
  /// many. If the types of a pair differ, throws and copies nothing.
  int copy_parameters_from(const Graph& source);

  /// Whether both are handles to one graph.
  friend bool operator==(const Graph&, const Graph&) = default;

 private:
  friend struct GraphData;
  explicit Graph(std::shared_ptr<GraphData> data) : data_(std::move(data)) {}
  Variable add_weak_constant(const Tensor& number);

  std::shared_ptr<GraphData> data_;
};

/// During its lifetime, names given in the graph are prefixed with "name/".
class NameScope {
 public:
  NameScope(Graph graph, std::string_view name);
  ~NameScope();
  NameScope(const NameScope&) = delete;
  NameScope& operator=(const NameScope&) = delete;

 private:
  Graph graph_;
  std::size_t outer_length_;
};

}  // namespace gradgraph

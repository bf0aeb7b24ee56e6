// A symbolic value in a graph.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "../base/list_view.h"
#include "tensor.h"

namespace gradgraph {

class Graph;
struct GraphData;
struct Node;
struct Subscript;

enum class VariableKind : std::uint8_t {
  placeholder,  ///< Fed in each run.
  parameter,    ///< Stored in the graph, and changed by training or assignment.
  constant,
  op_output,
};

/// A handle that keeps its graph alive.
class Variable {
 public:
  /// An undefined variable. Only `defined()` may be called on it.
  Variable() = default;
  Variable(const Variable&) = default;
  Variable(Variable&&) = default;
  /// Assignment rebinds the handle and changes no value, so `x[0] = y` does not compile.
  Variable& operator=(const Variable&) & = default;
  Variable& operator=(Variable&&) & = default;
  ~Variable() = default;

  /// False for a default-constructed one, which options use for "not given".
  bool defined() const { return graph_ != nullptr; }
  /// The graph that it is in: inside a loop or a branch, that is the body.
  Graph graph() const;
  /// Its index in `Graph::variables()`. An op's inputs come before its outputs.
  int index() const { return index_; }
  /// Whether both are handles to one variable. `==` compares elements instead.
  bool is(const Variable& other) const { return graph_ == other.graph_ && index_ == other.index_; }

  /// State counts as a parameter.
  VariableKind kind() const;
  /// Its static dtype and shape.
  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  /// Whether it is a parameter that trainers update, as opposed to state.
  bool is_trainable() const;
  /// The op that computes it, if one does.
  std::optional<Node> producer() const;

  /// Whether it was given a name.
  bool has_name() const;
  /// The name it was given, or "%" and its index.
  std::string name() const;
  /// Names it, under the open name scopes. If it has a name already, names a copy and returns that.
  /// Throws if `name` already exists.
  Variable named(std::string_view name) const;

  /// A copy of a parameter's or a constant's value. Throws for other kinds: use `eval`.
  Tensor value() const;
  /// Overwrites a parameter with a value of the same type. The update is atomic with respect to
  /// runs.
  void set_value(const Tensor& value) const;

  /// NumPy's indexing, which ops/subscript.h defines: `x[0]`, `x[Range{1, 3}]`, `x[{ellipsis, 0}]`.
  Variable operator[](const Subscript& first) const;
  Variable operator[](std::initializer_list<Subscript> subscripts) const;
#ifdef __cpp_multidimensional_subscript
  /// From C++23 on, several subscripts need no braces.
  template <class... Rest>
  Variable operator[](const Subscript& first, const Subscript& second, const Rest&... rest) const {
    return (*this)[{first, second, rest...}];
  }
#endif

 private:
  friend struct GraphData;
  Variable(std::shared_ptr<GraphData> graph, int index) : graph_(std::move(graph)), index_(index) {}

  std::shared_ptr<GraphData> graph_;
  int index_ = -1;
};

using Variables = std::vector<Variable>;

/// The name and the type: "x: f32[batch, 3]".
std::string to_string(const Variable& variable);

}  // namespace gradgraph

// What the Graph and Variable handles point to. Not installed.
#pragma once

#include <absl/container/inlined_vector.h>

#include <deque>

#include "base/hash_map.h"
#include "differential_function.h"
#include "graph/parameter_storage.h"

namespace gradgraph {

/// How deep bodies may nest. Protobuf reads 100 levels, and a body takes four.
inline constexpr int max_nesting = 16;
/// In one graph or body. This many variables use 4 GB.
inline constexpr std::size_t max_variables = 1 << 24;

/// Ends the message of an error that a detached graph causes.
inline constexpr std::string_view detached_graph_hint =
    ": a Tensor belongs to no graph, so pass graph.constant(tensor) here";

enum class BodyKind : std::uint8_t {
  hoisting,  ///< An op on outer variables alone stays outside.
  guarded,   ///< It may not run at all, so it takes every op that is added while it is open.
};

struct VariableData {
  TensorType type;
  VariableKind kind = VariableKind::op_output;
  bool trainable = false;
  int node = -1;
  std::string name{};
  /// A parameter's memory never moves, so plans can keep pointers to it. A device may hold a
  /// newer value: read it with `read_stored_value`.
  Tensor value{};
  /// Not saved unless it is named or a saved variable depends on it. See transient.h.
  bool is_transient = false;
  /// Imported state that is no weight, such as a mask. It cannot be unfrozen.
  bool is_buffer = false;
  /// For an imported tensor that may not be a parameter of the source model, the reason.
  std::string ambiguity{};
  /// Its dtype comes from plain numbers alone, so an op may convert it. See ops/operands.h.
  bool is_weak = false;
  /// For a weak constant, the number before it was rounded to the dtype.
  double literal = 0;
};

struct NodeData {
  const DifferentialFunction* function;
  absl::InlinedVector<int, 4> inputs;
  int first_output;
  int output_count;
  std::vector<Attribute> attributes;
  std::source_location location;
};

/// Variables and nodes are only ever appended, so a plan stays valid as its graph grows.
struct GraphData : std::enable_shared_from_this<GraphData> {
  /// Throws if the variable is undefined.
  static GraphData& of(const Variable& variable);
  static GraphData& of(const Graph& graph) { return *graph.data_; }
  static VariableData& get_data(const Variable& variable) {
    return of(variable).variables[variable.index()];
  }

  Graph handle() { return Graph(shared_from_this()); }
  Variable variable(int index) { return {shared_from_this(), index}; }
  Node node(int index);

  /// Takes `data.name` as a full name, if it is not empty.
  Variable add(VariableData data);
  /// The scalar `number` in `dtype`. It is weak unless that is bool.
  Variable add_weak_constant(const Tensor& number, DType dtype);
  /// A constant of another graph, which shares its elements.
  Variable copy_constant(const VariableData& constant);
  void register_name(int index, std::string_view full_name);
  /// The variable itself, or the placeholder that represents a variable of an enclosing graph.
  Variable capture(const Variable& variable);

  std::deque<VariableData> variables;
  std::deque<NodeData> nodes;
  HashMap<std::string, int> names;
  std::vector<int> outputs;
  std::string scope;
  std::uint64_t seed = 0;
  /// Holds a Tensor that was passed as an operand, and ops on such. An op that also has a variable
  /// of another graph copies them there. See ops/operands.h.
  bool is_detached = false;

  /// Set only while this graph is a body that is being built.
  std::shared_ptr<GraphData> parent;
  int depth = 0;
  BodyKind kind = BodyKind::hoisting;
  /// The body that is being built inside this graph, if any.
  GraphData* open_body = nullptr;
  /// In a loop's body, the placeholder that counts the iterations.
  int step_argument = -1;
  /// The parent's variables that have placeholders here, in the order of those.
  std::vector<int> captured;
  HashMap<int, int> placeholder_of_captured;

  ParameterStorage parameters;
};

/// The innermost of the variables' graphs. Throws unless the others enclose it.
GraphData& find_innermost_graph(ListView<Variable> variables);

/// Where an op on these variables goes: their innermost graph, or a guarded body open inside it.
GraphData& get_target_graph(ListView<Variable> variables);

/// The graph that encloses all open bodies, which owns the parameters.
GraphData& get_root_graph(GraphData& graph);

// The caller of the next three holds the mutex of the graph's ParameterStorage.

/// The stored value on the host, fetched from a device if it is newer there. It is not a copy.
const Tensor& read_stored_value(const Variable& variable);
/// Brings the host values of all parameters up to date.
void synchronize_parameters(GraphData& graph);
/// The mutex is held exclusively, and the type has been checked.
void overwrite_parameter(const Variable& parameter, const Tensor& value);

const DifferentialFunction& get_identity_function();

/// The axes or sizes that a tensor holds. Throws if there are too many.
Integers read_integer_list(const Tensor& tensor);

}  // namespace gradgraph

// Nodes are added again to a scratch graph in which every shape is known. That reruns their shape
// rules, and gives decompositions variables to work on. Each scratch variable has a program value.

#include "executor/frontend/specialize.h"

#include "base/fail.h"
#include "base/hash_map.h"
#include "executor/frontend/control_flow.h"
#include "executor/frontend/parameter_updates.h"
#include "executor/frontend/static_inputs.h"
#include "executor/frontend/translate.h"
#include "graph/graph_data.h"

namespace gradgraph::engine {
namespace {

class Specializer {
 public:
  using LeafMapper = absl::FunctionRef<Variable(const Variable&)>;

  /// `evaluate` computes the static inputs that depend on the program's inputs.
  Specializer(Program& program, Mode mode, SpecializationContext& context,
              const StaticInputEvaluator::Evaluator& evaluate)
      : program_(program),
        builder_(program),
        mode_(mode),
        context_(context),
        updates_(builder_),
        static_inputs_(builder_, [&context, evaluate](Subprogram subprogram, const Node& node) {
          return subprogram.inputs.empty() ? context.evaluate(subprogram.program, {}, node)
                                           : evaluate(std::move(subprogram), node);
        }) {}

  /// A scratch variable for a new input of the program, which is stored as `storage_dtype`.
  Variable add_input(const TensorType& type, DType storage_dtype,
                     VariableKind kind = VariableKind::placeholder) {
    const std::size_t input = program_.inputs.size();
    const ValueId value = builder_.cast(program_.add_input(storage_dtype, to_sizes(type.shape)),
                                        get_compute_dtype(type.dtype));
    Variable variable = bind_value(type, value, kind);
    if (kind == VariableKind::parameter) parameters_[variable.index()] = {input, value};
    return variable;
  }

  /// Adds `roots` and their ancestors. `map_leaf` is called once for each placeholder and parameter
  /// among them. Variables below `first_index` are scratch variables already.
  Variables add_ancestors(ListView<Variable> roots, int first_index, LeafMapper map_leaf) {
    if (roots.empty()) return {};
    GraphData& source = GraphData::of(roots[0]);
    const int end =
        std::max(first_index, std::ranges::max(roots, {}, &Variable::index).index() + 1);
    const std::vector<bool> needed = find_ancestor_variables(source, roots, first_index, end);
    Variables copies(needed.size());
    const auto get_copy = [&](const Variable& variable) {
      return variable.index() < first_index ? variable : copies[variable.index() - first_index];
    };
    for (int index = first_index; index < end; ++index) {
      if (!needed[index - first_index] || copies[index - first_index].defined()) continue;
      const VariableData& variable = source.variables[index];
      if (variable.kind != VariableKind::op_output) {
        copies[index - first_index] = variable.kind == VariableKind::constant
                                          ? add_constant(variable.value)
                                          : map_leaf(source.variable(index));
        continue;
      }
      const Node node = source.node(variable.node);
      Variables inputs;
      for (const Variable& input : node.inputs) inputs.push_back(get_copy(input));
      const Variables outputs = add_node(node, std::move(inputs), first_index == 0);
      for (std::size_t i = 0; i < outputs.size() && node.outputs[i].index() < end; ++i)
        copies[node.outputs[i].index() - first_index] = outputs[i];
    }
    Variables results;
    for (const Variable& root : roots) results.push_back(get_copy(root));
    return results;
  }

  ValueId get_value(const Variable& variable) {
    values_.resize(get_scratch_data().variables.size(), -1);
    ValueId& value = values_[variable.index()];
    if (value < 0) {
      const Tensor& constant = GraphData::get_data(variable).value;
      value = builder_.constant(is_narrow_float(constant.dtype()) ? constant.cast(DType::f32)
                                                                  : constant);
    }
    return value;
  }

  /// The value of a scratch variable in its own dtype.
  ValueId cast_to_storage(const Variable& variable, ValueId value) {
    return builder_.cast(value, variable.dtype());
  }

  ParameterUpdates& get_updates() { return updates_; }
  StaticInputEvaluator& get_static_inputs() { return static_inputs_; }

 private:
  GraphData& get_scratch_data() const { return GraphData::of(scratch_); }

  static std::vector<bool> find_ancestor_variables(const GraphData& source,
                                                   ListView<Variable> roots, int first_index,
                                                   int end) {
    std::vector<bool> needed(end - first_index);
    const auto mark = [&](int index) {
      if (index >= first_index) needed[index - first_index] = true;
    };
    for (const Variable& root : roots) mark(root.index());
    for (int index = end - 1, marked_node = -1; index >= first_index; --index) {
      const int node = source.variables[index].node;
      if (needed[index - first_index] && node >= 0 && node != std::exchange(marked_node, node))
        std::ranges::for_each(source.nodes[node].inputs, mark);
    }
    return needed;
  }

  Variable add_constant(const Tensor& value) {
    return get_scratch_data().add(
        {.type = value.type(), .kind = VariableKind::constant, .value = value});
  }

  Variable bind_value(const TensorType& type, ValueId value,
                      VariableKind kind = VariableKind::placeholder) {
    Variable variable = get_scratch_data().add({.type = type, .kind = kind});
    set_value(variable, value);
    return variable;
  }

  void set_value(const Variable& variable, ValueId value) {
    values_.resize(get_scratch_data().variables.size(), -1);
    values_[variable.index()] = value;
  }

  /// Constant-folds a scratch variable.
  Tensor fold(const Variable& variable) {
    if (variable.kind() == VariableKind::constant) return GraphData::get_data(variable).value;
    return static_inputs_.fold(cast_to_storage(variable, get_value(variable)), *user_node_);
  }

  Variables add_node(const Node& original, Variables inputs, bool is_user_node) {
    context_.begin_node();
    const DifferentialFunction& function = *original.function;
    const std::size_t value_count =
        std::min<std::size_t>(inputs.size(), function.first_static_input);
    if (is_user_node) user_node_ = &original;

    for (std::size_t i = value_count; i < inputs.size(); ++i)
      inputs[i] = add_constant(fold(inputs[i]));
    const Node node = replay_node(original, inputs);

    if (function.name == "assign" || function.name == "track_average") return {add_update(node)};

    ValueIds values;
    for (std::size_t i = 0; i < value_count; ++i) values.push_back(get_value(inputs[i]));
    const auto make_body = [&](const Graph& body, const TensorTypes& arguments,
                               std::size_t varying_count) {
      return specialize_body(node, body, arguments, varying_count);
    };
    if (const std::optional<ValueIds> results =
            translate_control_flow(builder_, node, values, make_body)) {
      // A shape that the body computes is known only now.
      Variables outputs;
      for (const ValueId result : *results) {
        const Sizes& shape = program_[result].shape;
        outputs.push_back(bind_value(
            {node.outputs[outputs.size()].dtype(), Integers(shape.begin(), shape.end())}, result));
      }
      return outputs;
    }
    if (function.name == "draw" && inputs[0].kind() == VariableKind::parameter)
      updates_.set_draw_counter(parameters_.at(inputs[0].index()));
    if (function.name == "recall")
      set_value(inputs[0], values[1]);  // Gradient rules read the first too.
    if (function.name == "if_training") {
      return {bind_value(node.outputs[0].type(),
                         builder_.broadcast(values[mode_ == Mode::training ? 0 : 1],
                                            to_sizes(node.outputs[0].shape())))};
    }

    // The shapes that a static_cond's branch computes are known only after its decomposition.
    if (const std::optional<ValueIds> results =
            function.name == "static_cond" ? std::nullopt
                                           : translate(builder_, node, values, *user_node_)) {
      for (std::size_t i = 0; i < results->size(); ++i) set_value(node.outputs[i], (*results)[i]);
      return node.outputs;
    }
    if (!function.decompose)
      fail(ErrorCode::not_found, original, " has neither a kernel nor a decomposition");
    const int first_index = static_cast<int>(get_scratch_data().variables.size());
    return add_ancestors(function.decompose(node), first_index,
                         [&](const Variable& leaf) -> Variable {
                           fail(ErrorCode::invalid_argument, "the decomposition of ", original,
                                " created a placeholder or a parameter: ", leaf);
                         });
  }

  /// Replays the node on scratch variables. Its shape rule may reject the fed shapes.
  Node replay_node(const Node& original, const Variables& inputs) {
    try {
      const int index = static_cast<int>(get_scratch_data().nodes.size());
      replay(original, inputs);
      return get_scratch_data().node(index);
    } catch (const Error& error) {
      fail(error.code(), "with the shapes fed, ", error.what());
    }
  }

  Variable add_update(const Node& node) {
    const ParameterUpdates::Parameter parameter = parameters_.at(node.inputs[0].index());
    const ValueId value = get_value(node.inputs[1]);
    if (node.function->name == "assign") {
      updates_.assign(parameter, value, *user_node_);
    } else if (mode_ == Mode::training) {
      updates_.track_average(parameter, value, node.attribute<double>("rate"));
    }
    return node.inputs[1];
  }

  SpecializedBody specialize_body(const Node& node, const Graph& graph,
                                  const TensorTypes& arguments, std::size_t varying_count) {
    SpecializedBody result;
    Specializer body(
        result.program, mode_, context_, [&](const Subprogram& subprogram, const Node& inner) {
          std::vector<Tensor> values;
          for (const std::size_t input : subprogram.inputs) {
            if (input < varying_count)
              fail(ErrorCode::invalid_argument, node,
                   ": a shape or an axis in the body changes from step to step");
            values.push_back(fold(node.inputs[input]).cast(get_compute_dtype(node.dtype(input))));
          }
          return context_.evaluate(subprogram.program, values, inner);
        });
    HashMap<int, Variable> inputs;
    for (const Variable& placeholder : graph.placeholders()) {
      const TensorType& type = arguments[inputs.size()];
      inputs[placeholder.index()] = body.add_input(type, get_compute_dtype(type.dtype));
    }
    for (const Variable& output : body.add_ancestors(
             graph.outputs(), 0, [&](const Variable& leaf) { return inputs.at(leaf.index()); })) {
      result.results.push_back(output.type());
      result.program.outputs.push_back(body.get_value(output));
    }
    context_.optimize_body(result.program);
    return result;
  }

  Program& program_;
  Builder builder_;
  Mode mode_;
  SpecializationContext& context_;
  ParameterUpdates updates_;
  StaticInputEvaluator static_inputs_;
  Graph scratch_;
  std::vector<ValueId> values_;
  /// By the index of the scratch variable.
  HashMap<int, ParameterUpdates::Parameter> parameters_;
  const Node* user_node_ = nullptr;
};

}  // namespace

Specialized specialize(ListView<Variable> fetches, ListView<Feed> feeds, Mode mode,
                       SpecializationContext& context) {
  HashMap<int, Tensor> fed;
  for (const Feed& feed : feeds) fed[feed.placeholder.index()] = feed.value;

  Specialized result;
  bool depends_on_parameter = false;
  Specializer specializer(
      result.program, mode, context, [&](Subprogram subprogram, const Node& node) {
        Variables inputs;
        for (const std::size_t input : subprogram.inputs)
          depends_on_parameter |=
              inputs.emplace_back(result.inputs[input]).kind() == VariableKind::parameter;
        return context.evaluate_guard({std::move(subprogram.program), std::move(inputs)}, node);
      });

  const Variables outputs = specializer.add_ancestors(fetches, 0, [&](const Variable& leaf) {
    result.inputs.push_back(leaf);
    if (leaf.kind() == VariableKind::parameter)
      return specializer.add_input(leaf.type(), leaf.dtype(), leaf.kind());
    if (!fed.contains(leaf.index()))
      fail(ErrorCode::not_found, "the placeholder ", leaf, " is needed but was not fed");
    return specializer.add_input(fed[leaf.index()].type(), leaf.dtype());
  });
  for (const Variable& output : outputs)
    result.program.outputs.push_back(
        specializer.cast_to_storage(output, specializer.get_value(output)));
  if (depends_on_parameter) specializer.get_static_inputs().add_runtime_checks();
  result.updated_inputs = specializer.get_updates().finish(result.program);
  return result;
}

}  // namespace gradgraph::engine

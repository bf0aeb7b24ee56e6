#include "training/step/batch_terms.h"

#include <ranges>

#include "base/hash_map.h"
#include "graph/differential_function.h"
#include "graph/editing.h"
#include "graph/structural_equality.h"
#include "ops/extent.h"
#include "ops/reduction.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

using Kind = BatchTerm::Kind;

/// How a variable depends on the batch.
enum class Form : std::uint8_t {
  invariant,     ///< Not at all: it is computed from parameters, constants and fed scalars.
  size,          ///< Only through shapes.
  unknown,       ///< In any other way. Per-example values have this form.
  averaged_sum,  ///< A sum that may be normalized already, and so is combined as a mean.
  term,          ///< As its `BatchTerm::Kind` says.
  function,      ///< A scalar function of terms of different kinds, or a nonlinear one.
};

struct Analysis {
  bool is_sum() const {
    return form == Form::averaged_sum || (is_term() && term.kind == Kind::sum);
  }
  bool is_term() const { return form == Form::term; }

  Form form = Form::unknown;
  /// Without its `value`.
  BatchTerm term{};
  /// For a function: whether its last op is linear, and whether all of its terms combine exactly.
  bool is_linear = false;
  bool is_exact = false;
  /// Whether it uses a value that was reduced over the batch, as `x / sum(x)` does.
  bool uses_aggregate = false;
};

bool is_scalar(const Variable& x) { return x.shape().is_known() && x.shape().element_count() == 1; }

bool is_any_of(const Node& node, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, node.function->name) != names.end();
}

/// The sorted names of the dynamic axes, unless one has no name.
std::optional<std::vector<std::string_view>> get_dynamic_axis_names(const Shape& shape) {
  if (!shape.has_rank()) return std::nullopt;
  std::vector<std::string_view> names;
  for (const Dim& dim : shape.dims()) {
    if (dim.is_known()) continue;
    if (!dim.is_named()) return std::nullopt;
    names.push_back(dim.name());
  }
  std::ranges::sort(names);
  return names;
}

/// The inputs that the result's value depends on.
std::span<const Variable> get_operands(const Node& node) {
  return std::span(node.inputs).first(is_any_of(node, {"with_effects"}) ? 1 : node.inputs.size());
}

/// Classifies variables in the graph's order.
class Analyzer {
 public:
  Analyzer(const Variables& variables, const Variable& example_source) {
    if (example_source.defined()) example_axis_name_ = example_source.shape()[0].name();
    for (const Variable& variable : variables) {
      Analysis analysis{Form::invariant};
      if (const std::optional<Node> node = variable.producer()) {
        analysis = classify(*node, variable);
        analysis.uses_aggregate =
            analysis.form == Form::size ||
            (analysis.form != Form::invariant && uses_aggregate(*node, variable));
      } else if (variable.kind() == VariableKind::placeholder && variable.shape() != Shape()) {
        analysis.form = Form::unknown;
      }
      analyses_.emplace(variable.index(), std::move(analysis));
    }
  }

  const Analysis& get(const Variable& variable) const { return analyses_.at(variable.index()); }

 private:
  bool is_invariant(const Variable& x) const { return get(x).form == Form::invariant; }

  Analysis classify(const Node& node, const Variable& output) const {
    const std::span operands = get_operands(node);
    const auto is_size = [&](const Variable& x) { return get(x).form <= Form::size; };
    if (std::ranges::all_of(operands, [&](const Variable& x) { return is_invariant(x); }))
      return {Form::invariant};
    if (is_any_of(node, {"shape_of"})) return {Form::size};
    if (!output.shape().is_known()) return {};
    if (std::ranges::all_of(operands, is_size) && operands[0].shape().is_known())
      return {Form::size};
    if (is_any_of(node, {"sum", "mean"}) && get(operands[0]).form <= Form::unknown)
      return classify_reduction(node);
    if (std::optional<Analysis> ratio = classify_ratio(node)) return *ratio;
    if (const Variable operand = find_linear_operand(node); operand.defined()) {
      Analysis analysis = get(operand);
      if (analysis.form == Form::function) return classify_function(node, true);
      // sum(x) / 32 is a mean over a batch of a known size.
      if (analysis.is_sum() && is_any_of(node, {"divide"})) return {Form::averaged_sum};
      return analysis;
    }
    if (is_any_of(node, {"add", "subtract"})) return classify_addition(node);
    return classify_function(node, false);
  }

  Analysis classify_reduction(const Node& node) const {
    const Variable& x = node.inputs[0];
    // Without a dynamic axis, nothing shows that the reduction runs over examples.
    const bool is_dynamic = !x.shape().is_known();
    if (is_any_of(node, {"sum"})) {
      return is_dynamic && !get(x).uses_aggregate
                 ? Analysis{Form::term, BatchTerm{.kind = Kind::sum}}
                 : Analysis{Form::averaged_sum};
    }
    if (!is_dynamic) return {};
    if (get_dynamic_axis_names(x.shape()) == std::vector{example_axis_name_}) return {Form::term};
    return {Form::term, BatchTerm{.kind = Kind::element_mean, .source = x}};
  }

  /// sum / count, also inside `where(count == 0, constant, ...)`.
  std::optional<Analysis> classify_ratio(const Node& node) const {
    if (!is_scalar(node.outputs[0])) return std::nullopt;
    if (is_any_of(node, {"divide"}) && get(node.inputs[0]).is_sum()) {
      const Variable count = remove_zero_guard(node.inputs[1]);
      if (get(count).is_sum() || get(count).form == Form::size)
        return Analysis{Form::term, BatchTerm{.kind = Kind::ratio, .source = count}};
    }
    if (!is_any_of(node, {"where"})) return std::nullopt;
    const Variables compared = node.inputs[0].producer().value_or(Node()).inputs;
    for (const int branch : {1, 2}) {
      const Analysis& selected = get(node.inputs[branch]);
      const auto is_count = [&](const Variable& x) { return x.is(selected.term.source); };
      if (selected.term.kind == Kind::ratio && is_invariant(node.inputs[3 - branch]) &&
          std::ranges::any_of(compared, is_count)) {
        return selected;
      }
    }
    return std::nullopt;
  }

  /// The count within `maximum(count, constant)` or `count + epsilon`.
  static Variable remove_zero_guard(const Variable& denominator) {
    constexpr double max_epsilon = 1e-3;
    std::optional<Node> node = denominator.producer();
    if (node && is_any_of(*node, {"cast"})) node = node->inputs[0].producer();
    if (!node || !is_any_of(*node, {"maximum", "add"})) return denominator;
    for (const int side : {0, 1}) {
      const Variable& guard = node->inputs[side];
      if (guard.kind() == VariableKind::constant &&
          guard.value().item<double>() <= (is_any_of(*node, {"add"}) ? max_epsilon : 1)) {
        return node->inputs[1 - side];
      }
    }
    return denominator;
  }

  /// The only operand that depends on the batch, if there is one and the op is linear in it.
  Variable find_linear_operand(const Node& node) const {
    Variables varying;
    for (const Variable& operand : get_operands(node)) {
      if (!is_invariant(operand)) varying.push_back(operand);
    }
    if (varying.size() != 1 || !varying[0].shape().is_known()) return {};
    const bool is_linear_in_first =
        is_any_of(node, {"identity", "stop_gradient", "with_effects", "check_finite", "negative",
                         "divide", "sum", "mean", "reshape", "squeeze", "expand_dims"}) ||
        (is_any_of(node, {"cast"}) && is_floating(node.outputs[0].dtype()));
    return is_any_of(node, {"multiply"}) || (is_linear_in_first && varying[0].is(node.inputs[0]))
               ? varying[0]
               : Variable();
  }

  Analysis classify_addition(const Node& node) const {
    const Analysis& left = get(node.inputs[0]);
    const Analysis& right = get(node.inputs[1]);
    if (left.is_term() && right.is_term() && left.term.has_same_weights(right.term)) return left;
    if (left.form == Form::averaged_sum && right.form == Form::averaged_sum) return left;
    // A penalty joins a mean. It cannot join a ratio, whose weights may all be 0.
    const Analysis& other = left.form == Form::invariant ? right : left;
    if ((left.form == Form::invariant || right.form == Form::invariant) && other.is_term() &&
        other.term.kind <= Kind::element_mean) {
      return other;
    }
    const auto is_weighted_by_examples = [](const Analysis& operand) {
      return operand.form != Form::function && operand.term.kind == Kind::example_mean;
    };
    if (is_weighted_by_examples(left) && is_weighted_by_examples(right)) return {};
    return classify_function(node, true);
  }

  Analysis classify_function(const Node& node, bool is_linear) const {
    const auto is_replayable = [](const Variable& x) {
      return is_scalar(x) || x.kind() == VariableKind::constant;
    };
    if (node.outputs.size() != 1 || !is_scalar(node.outputs[0]) ||
        !std::ranges::all_of(get_operands(node), is_replayable) ||
        is_any_of(node, {"assign", "track_average", "if_training", "cond", "static_cond",
                         "while_loop"})) {
      return {};
    }
    const bool is_exact = std::ranges::all_of(get_operands(node), [&](const Variable& x) {
      return is_invariant(x) || get(x).is_term() || get(x).is_exact;
    });
    if (!is_exact && !is_linear) return {};
    return {.form = Form::function, .is_linear = is_linear, .is_exact = is_exact};
  }

  bool uses_aggregate(const Node& node, const Variable& output) const {
    if (is_any_of(node, {"mean"}) && !node.shape(0).is_known()) {
      const std::optional<Integers> axes = node.inputs.size() > 1 ? node.integers(1) : std::nullopt;
      if (!axes || std::ranges::count(*axes, 0) > 0) return true;
    }
    const std::span operands = get_operands(node);
    const auto value_count =
        std::min<std::size_t>(operands.size(), node.function->first_static_input);
    return std::ranges::any_of(operands.first(value_count), [&](const Variable& x) {
      return get(x).uses_aggregate || (!x.shape().is_known() && output.shape().is_known());
    });
  }

  std::string_view example_axis_name_;
  HashMap<int, Analysis> analyses_;
};

}  // namespace

bool BatchTerm::has_same_weights(const BatchTerm& other) const {
  if (kind != other.kind) return false;
  if (!source.defined() || source.is(other.source)) return true;
  if (kind == Kind::ratio) return is_structurally_equal(source, other.source);
  const auto names = get_dynamic_axis_names(source.shape());
  return names && names == get_dynamic_axis_names(other.source.shape());
}

Variable BatchTerm::build_weight() const {
  if (kind == Kind::element_mean) return reduced_count(source);
  return kind == Kind::ratio && is_narrow_float(source.dtype()) ? cast(source, DType::f32) : source;
}

BatchTerms::BatchTerms(const Variable& scalar, Combination combination) : scalar_(scalar) {
  const Variables variables = dependencies({scalar});
  const auto source = std::ranges::find_if(variables, [](const Variable& x) {
    return x.kind() == VariableKind::placeholder && x.shape().has_rank() && x.shape().rank() > 0 &&
           !x.shape()[0].is_known();
  });
  if (source != variables.end()) example_source_ = *source;

  const Analyzer analyzer(variables, example_source_);
  HashSet<int> reached{scalar.index()};
  for (const Variable& variable : std::views::reverse(variables)) {
    if (!reached.contains(variable.index())) continue;
    const Analysis& analysis = analyzer.get(variable);
    const std::optional<Node> node = variable.producer();
    if (node && analysis.form == Form::function &&
        (analysis.is_linear || combination == Combination::any)) {
      for (const Variable& operand : get_operands(nodes_.emplace_back(*node))) {
        if (operand.kind() != VariableKind::constant) reached.insert(operand.index());
      }
    } else {
      terms_.emplace_back(analysis.term).value = variable;
    }
  }
  std::ranges::reverse(terms_);
  std::ranges::reverse(nodes_);
}

Variable BatchTerms::combine(ListView<Variable> values) const {
  HashMap<int, Variable> replacements;
  for (std::size_t i = 0; i < terms_.size(); ++i) replacements[terms_[i].value.index()] = values[i];
  Graph graph = values[0].graph();
  for (const Node& node : nodes_) {
    Variables inputs;
    for (const Variable& operand : get_operands(node)) {
      inputs.push_back(operand.kind() == VariableKind::constant ? graph.constant(operand.value())
                                                                : replacements.at(operand.index()));
    }
    replacements[node.outputs[0].index()] = replay(node, inputs)[0];
  }
  return replacements.at(scalar_.index());
}

Variable BatchTerms::build_example_count() const {
  const Extent count = example_source_.defined() ? extent(example_source_, 0) : Extent(1);
  return count.scalar(scalar_, DType::f64);
}

}  // namespace gradgraph

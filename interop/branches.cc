#include "interop/branches.h"

#include <absl/cleanup/cleanup.h>

#include "graph/body.h"
#include "ops/ops.h"
#include "ops/rules.h"
#include "ops/static_cond.h"

namespace gradgraph::interop {
namespace {

constexpr int max_dispatched_rank = 6;
/// Each dispatched input multiplies the number of branches, and nests them deeper.
constexpr int max_dispatched_inputs = 2;
/// The budget charged for running a rule for one rank.
constexpr std::int64_t bytes_per_rank = 4 << 10;

/// The outer variable that a body's placeholder captures. Undefined for a loop's argument.
Variable find_captured(const Variable& placeholder) {
  const GraphData& body = GraphData::of(placeholder);
  for (const auto& [outer, inner] : body.placeholder_of_captured) {
    if (inner == placeholder.index()) return body.parent->variable(outer);
  }
  return {};
}

/// What a predicate is computed from.
enum class PredicateSource : std::uint8_t {
  shapes_and_flags,  ///< Shapes, constants and feeds of one element.
  fed_data,          ///< Other feeds too.
  other,             ///< Parameters, the arguments of a loop, or a long expression.
};

PredicateSource find_predicate_source(const Variable& predicate) {
  constexpr std::size_t max_visits = 256;
  PredicateSource source = PredicateSource::shapes_and_flags;
  HashSet<std::pair<const GraphData*, int>> visited;
  for (Variables pending{predicate}; !pending.empty();) {
    const Variable next = pending.back();
    pending.pop_back();
    if (!next.defined() || next.kind() == VariableKind::parameter || visited.size() > max_visits)
      return PredicateSource::other;
    if (!visited.insert({&GraphData::of(next), next.index()}).second) continue;
    if (next.kind() == VariableKind::placeholder) {
      if (GraphData::of(next).parent != nullptr) {
        pending.push_back(find_captured(next));
      } else if (!next.shape().is_known() || next.shape().element_count() > 1) {
        source = PredicateSource::fed_data;
      }
    }
    if (const std::optional<Node> node = next.producer();
        node && node->function->name != "shape_of")
      pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
  }
  return source;
}

/// Whether the branches of a `cond` have results of equal shapes in every run.
bool has_equal_result_shapes(const Node& node) {
  return std::ranges::equal(
      node.attribute<Graph>("if_true").outputs(), node.attribute<Graph>("if_false").outputs(),
      [](const Variable& a, const Variable& b) { return always_equal(a.shape(), b.shape()); });
}

class RankDispatcher {
 public:
  RankDispatcher(const ImportRule& rule, ForeignNode& node, Importer& importer)
      : rule_(rule), node_(node), importer_(importer) {}

  Variables run(int depth) {
    try {
      return rule_(node_);
    } catch (const Error& error) {
      const Variable x = find_input_without_rank();
      if (error.code() != ErrorCode::shape_mismatch || !x.defined() ||
          depth == max_dispatched_inputs)
        throw;
      std::vector<int> ranks;
      for (int rank = 0; rank <= max_dispatched_rank; ++rank) {
        if (accepts_rank(x, rank, depth)) ranks.push_back(rank);
      }
      if (ranks.empty()) throw;
      return select_rank(x, ranks, depth);
    }
  }

 private:
  Variable find_input_without_rank() const {
    for (const ForeignInput& input : node_.inputs) {
      const Variable x = Importer::unwrap_variable(input);
      if (x.defined() && !x.shape().has_rank()) return x;
    }
    return {};
  }

  Variables run_with_rank(const Variable& x, int rank, int depth) {
    importer_.charge_budget(bytes_per_rank);
    const absl::Cleanup restore_inputs = [this, inputs = node_.inputs]() mutable {
      node_.inputs = std::move(inputs);
    };
    std::ranges::replace_if(
        node_.inputs,
        [&](const ForeignInput& input) { return Importer::unwrap_variable(input).is(x); },
        Importer::wrap_variable(assume_rank(x, rank)));
    return run(depth + 1);
  }

  bool accepts_rank(const Variable& x, int rank, int depth) {
    const BodyScope discarded_body(GraphData::of(x), BodyKind::guarded);
    try {
      run_with_rank(x, rank, depth);
      return true;
    } catch (const Error& error) {
      if (error.code() == ErrorCode::cancelled || error.code() == ErrorCode::out_of_memory) throw;
      return false;
    }
  }

  Variables select_rank(const Variable& x, std::span<const int> ranks, int depth) {
    const auto run_first = [&] { return run_with_rank(x, ranks[0], depth); };
    if (ranks.size() == 1) return run_first();
    return static_cond(rank_of(x) == ranks[0], run_first,
                       [&] { return select_rank(x, ranks.subspan(1), depth); });
  }

  const ImportRule& rule_;
  ForeignNode& node_;
  Importer& importer_;
};

}  // namespace

Variables build_conditional(const Variable& predicate, const std::function<Variables()>& if_true,
                            const std::function<Variables()>& if_false) {
  if (predicate.kind() == VariableKind::constant)
    return predicate.value().item<bool>() ? if_true() : if_false();
  const Variable scalar = predicate.shape() == Shape{} ? predicate : reshape(predicate, Shape{});
  if (const PredicateSource source = find_predicate_source(scalar);
      source != PredicateSource::shapes_and_flags) {
    try {
      Variables results = cond(scalar, if_true, if_false);
      if (source == PredicateSource::other ||
          has_equal_result_shapes(results[0].producer().value_or(Node())))
        return results;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::shape_mismatch) throw;
    }
  }
  return static_cond(scalar, if_true, if_false);
}

Variable assume_rank(const Variable& x, int rank) {
  return x.shape().has_rank() ? x : reshape(x, reshape(shape_of(x), {rank}));
}

Variables dispatch_on_rank(const ImportRule& rule, ForeignNode& node, Importer& importer) {
  return RankDispatcher(rule, node, importer).run(0);
}

}  // namespace gradgraph::interop

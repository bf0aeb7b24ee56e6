// Checks a random graph, and shrinks a failing one to the smallest graph that still fails.
#pragma once

#include "random_graph.h"

namespace gradgraph::random_graphs {

enum class Verdict : std::uint8_t {
  passed,
  /// The plans differ, but no more than perturbed rounding changes the unoptimized plan's results.
  ill_conditioned,
  /// The plans agree, but finite differences are inconclusive: there is a kink, a jump or a NaN.
  not_smooth,
  /// The unoptimized plan reports bad values, such as a singular matrix.
  rejected,
  failed,
};

struct CheckResult {
  Verdict verdict = Verdict::passed;
  std::string description{};
};

/// Compares the optimized plan, with memory checks on, against the unoptimized f64 plan; the
/// latter's gradients against finite differences; and the former's bits against a saved and
/// reloaded copy.
CheckResult check_graph(const GraphSpec& spec, const Steps& steps = RandomGraph::get_all_steps());

/// Drops steps and lowers sizes for as long as the check still fails.
GraphSpec shrink_spec(GraphSpec spec, const Steps& steps = RandomGraph::get_all_steps());

/// The failure, and each node that the loss needs.
std::string describe_failure(const GraphSpec& spec,
                             const Steps& steps = RandomGraph::get_all_steps());

}  // namespace gradgraph::random_graphs

// A loop with a fixed number of steps, as one node.
#pragma once

#include <functional>
#include <optional>

#include "../graph/operand.h"

namespace gradgraph {

struct ScanResult {
  /// The state that passes from step to step. Its types must not change.
  Variables carries;
  /// What one step emits; from `scan` itself, the same stacked along a new first axis.
  Variables outputs{};
};

struct ScanOptions {
  /// The number of steps. Needed only without sequences.
  std::optional<std::int64_t> length{};
  /// Runs from the last step to the first. The outputs stay in the sequences' order.
  bool reverse = false;
};

/// Builds one step from the carries and one element of each sequence. It may use outer variables.
using ScanStep = std::function<ScanResult(const Variables& carries, const Variables& elements)>;

/// Runs a step along the first axis of `sequences`. `step` is called once, now, to build it.
ScanResult scan(const ScanStep& step, ListView<Variable> initial, ListView<Variable> sequences,
                const ScanOptions& options = {}, const CallSite& site = {});

}  // namespace gradgraph

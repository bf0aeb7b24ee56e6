// Running passes in order, with dumps and verification between them.
#pragma once

#include <functional>
#include <span>

#include "executor/ir/program.h"
#include "executor/ranks.h"

namespace gradgraph::engine {

struct Pass {
  std::string_view name;
  bool is_enabled;
  std::function<void(Program&)> run;
};

struct PipelineOptions {
  bool optimize = true;
  /// If set, the program is partitioned over the ranks along the batch axis of `feeds`.
  const Ranks* ranks = nullptr;
  std::span<const ValueId> feeds{};
};

/// Runs the passes that precede every back end.
void run_common_passes(Program& program, const PipelineOptions& options);
/// Runs the passes for the body of a loop or a conditional.
void run_body_passes(Program& body);

/// Runs the enabled passes. With GRADGRAPH_DUMP_IR set, prints the program to standard error after
/// each. With GRADGRAPH_VERIFY_IR set, as in the tests, verifies it after each.
void run_passes(ListView<Pass> passes, Program& program);

}  // namespace gradgraph::engine

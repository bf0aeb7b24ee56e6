// The instructions by which a program communicates with the other ranks. Not installed.
#pragma once

#include <span>

#include "distributed/communicator.h"
#include "executor/ir/program.h"

namespace gradgraph::distributed {

/// Appends such instructions to a program. Each reads a token from the one before and is a barrier
/// to tiling, so all ranks keep their order, however their parts are scheduled.
class CollectiveBuilder {
 public:
  /// Opens the run. The program must have no instructions yet. The ranks compare `fingerprint`, and
  /// a sample of the `feeds`, of which there is at least one.
  CollectiveBuilder(engine::Program& program, std::span<const engine::ValueId> feeds,
                    std::uint32_t fingerprint);

  /// Begins to combine each of `local` with the other ranks' into the corresponding value of
  /// `totals`. Returns the exchange's index.
  int start(Combination combination, const engine::ValueIds& local, engine::ValueIds totals);
  /// Defines the totals of that exchange, and returns them.
  const engine::ValueIds& wait(int exchange);
  /// Fails the run if it has failed on any rank. Nothing after it may fail.
  void finish();

 private:
  void append(engine::Instruction instruction);

  engine::Program& program_;
  engine::ValueId token_;
  std::vector<engine::ValueIds> totals_;
};

}  // namespace gradgraph::distributed

// Running a lowered program on the CPU.
#pragma once

#include "executor/backends/cpu/lowering/block_builder.h"
#include "executor/runtime/backend.h"

namespace gradgraph::engine {

class CpuExecutable final : public Executable {
 public:
  /// The first slots of the schedule are the program's inputs, and then its results.
  CpuExecutable(Schedule schedule, CompileOptions options);

  PlanSummary get_summary() const override;
  Footprint get_footprint() const override {
    return {schedule_.arena_bytes, schedule_.invariant_bytes};
  }
  std::unique_ptr<Workspace> create_workspace() const override;

 private:
  Schedule schedule_;
  CompileOptions options_;
  /// By slot. Null unless the slot holds a result of the initialization block.
  std::vector<std::shared_ptr<InvariantValue>> values_;
};

}  // namespace gradgraph::engine

// Running a launch plan.
#pragma once

#include "executor/backends/cuda/runtime/launch_plan.h"

namespace gradgraph::engine::cuda {

/// Uploads the plan's constants. `memory` is the GPU's, and identifies feeds that are resident
/// there.
std::unique_ptr<Executable> make_executable(LaunchPlan plan, const CompileOptions& options,
                                            Gpu& gpu, DeviceMemory& memory);

}  // namespace gradgraph::engine::cuda

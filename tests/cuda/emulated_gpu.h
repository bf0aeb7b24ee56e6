// A GPU emulated on the host, so that generated kernels are tested on machines without one.
#pragma once

#include "executor/backends/cuda/runtime/gpu.h"

namespace gradgraph::engine::cuda {

/// It has no libraries, and is stricter than a GPU, to expose bugs:
/// - New device memory, and shared memory at the start of each block, hold NaN bytes.
/// - Work runs only when its stream is synchronized or queried, or when memory is released.
/// - The order of threads, blocks and parallel branches is reversed from one launch to the next.
/// - A misaligned access, an operand in ordinary host memory, a write past shared memory and a
///   divergent warp operation give an Error. A write just outside an allocation aborts on release.
std::shared_ptr<Gpu> create_emulated_gpu(GpuProperties properties = {.name = "emulated GPU"});

}  // namespace gradgraph::engine::cuda

// Compiles CUDA source to machine code with NVRTC. It needs neither a GPU nor the driver.
#pragma once

#include <string>

#include "executor/backends/cuda/driver/disk_cache.h"

namespace gradgraph::engine::cuda {

/// Throws `not_found` if NVRTC cannot be loaded.
std::string get_nvrtc_version();

/// `architecture` is the compute capability times 10, for example 90. A compile error throws with
/// NVRTC's log.
std::string compile_to_cubin(const std::string& source, int architecture);

/// The same, through `cache`.
std::string compile_to_cubin(const std::string& source, int architecture, DiskCache& cache);

}  // namespace gradgraph::engine::cuda

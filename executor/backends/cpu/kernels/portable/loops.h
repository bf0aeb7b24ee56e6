// Plain loops for the cases that no SIMD kernel supports.
#pragma once

#include "executor/backends/cpu/kernels/grid.h"

namespace gradgraph::engine::portable {

/// For any strides.
KernelPtr prepare_copy(DType dtype, const Grid& grid);

}  // namespace gradgraph::engine::portable

// Kernels for a grid, built from loops over one contiguous array.
#pragma once

#include <span>

#include "executor/backends/cpu/kernels/grid.h"

namespace gradgraph::engine {

/// The operands are the inputs and then the output, which may be one of them.
using ContiguousLoop = void (*)(Pointers operands, std::int64_t count);

struct Combiner {
  /// Combines two arrays element by element.
  ContiguousLoop pairs = nullptr;
  /// Combines a non-empty array into one element.
  ContiguousLoop fold = nullptr;
};

/// `inputs` are their dtypes. One that is broadcast along a row is expanded into a short buffer.
KernelPtr make_contiguous_map_kernel(ContiguousLoop run, const Grid& grid,
                                     std::span<const DType> inputs);
/// For exact arithmetic, since it combines in sequence.
KernelPtr make_contiguous_reduce_kernel(Combiner combiner, const Reducer& reducer,
                                        const Grid& grid);

}  // namespace gradgraph::engine

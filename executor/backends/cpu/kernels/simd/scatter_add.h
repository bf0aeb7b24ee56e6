// An f32 scatter-add whose error does not grow with the number of updates to one row.
#pragma once

#include "executor/backends/cpu/kernels/grid.h"
#include "executor/backends/cpu/kernels/kernel.h"

namespace gradgraph::engine::simd {

/// Up to this many terms are added in sequence in f32, with a relative error below 4e-6.
inline constexpr std::int64_t max_sequential_terms = 128;

/// Rows that receive more than `max_sequential_terms` updates are summed in f64. Operands: the
/// indices, the updates, the table to add them to times `scale`, and scratch.
KernelWithScratch prepare_accurate_scatter_add(const RowSelection& selection, double scale,
                                               int threads);

}  // namespace gradgraph::engine::simd

// The Highway kernels for f32 and f64. Each picks the best instruction set when it is prepared.
#pragma once

#include "executor/backends/cpu/kernels/contiguous_loops.h"

namespace gradgraph::engine {
struct Window;
}

namespace gradgraph::engine::simd {

/// These four return null for unsupported arguments. `dtype` is that of the last input.
MapFactory find_map(ElementwiseOp function, DType dtype);
KernelPtr prepare_cast(DType from, DType to, const Grid& grid);
KernelPtr prepare_copy(DType dtype, const Grid& grid);
KernelPtr prepare_reduce(const Reducer& reducer, const Grid& grid);

/// For integers and bools. These two are null for unsupported arguments.
ContiguousLoop find_integer_map(ElementwiseOp function, DType dtype);
Combiner find_integer_combiner(ElementwiseOp function, DType dtype);
/// For any two dtypes, where `prepare_cast` has nothing better.
ContiguousLoop find_cast(DType from, DType to);

/// Of [outer, count, inner] floats, the i64 index of each first NaN or else first extremum. Null if
/// the count is too large.
KernelPtr prepare_arg_reduce(DType dtype, bool is_maximum, std::int64_t outer, std::int64_t count,
                             std::int64_t inner);

/// The part of `find_map` that holds the special functions, and `uniform`.
MapFactory find_special_map(ElementwiseOp function, DType dtype);

/// Operands: the table, the indices, the selected rows. Any dtype.
KernelPtr prepare_gather(DType dtype, const RowSelection& selection);
/// Operands: the indices, the updates, the table to add them to times `scale`. Any dtype but bool.
KernelPtr prepare_scatter_add(DType dtype, const RowSelection& selection, double scale,
                              int threads);

/// Operands: the pooling op's inputs, its output, and scratch for a WindowIterator.
KernelPtr prepare_pool(DType dtype, const Window& window, std::int64_t batch,
                       std::int64_t channels);

}  // namespace gradgraph::engine::simd

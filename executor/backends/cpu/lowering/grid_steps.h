// Steps that iterate over views of any rank as grids: maps, copies and reductions.
#pragma once

#include "executor/backends/cpu/kernels/generated/map_chain.h"
#include "executor/backends/cpu/kernels/grid.h"
#include "executor/backends/cpu/lowering/block_builder.h"
#include "executor/ir/program.h"

namespace gradgraph::engine {

/// `source` broadcasts to `destination`. Both may have any strides.
void add_copy(BlockBuilder& builder, const View& source, const View& destination);
void add_fill(BlockBuilder& builder, const Tensor& scalar, const View& destination);

/// Splits `axis` of the source into blocks. The destination has one more axis, `block_axis`, which
/// counts them, and its last block is padded to full size.
void add_blocked_copy(BlockBuilder& builder, const View& source, int axis, const View& destination,
                      int block_axis);

/// A dense copy, cached by `BlockBuilder::get_or_create_packed_copy`.
View get_dense_copy(BlockBuilder& builder, const View& view);
/// The view itself if it is dense already.
View ensure_dense(BlockBuilder& builder, const View& view);

KernelPtr make_map_kernel(ElementwiseOp function, std::span<const DType> inputs, DType result,
                          const Grid& grid);

/// The inputs broadcast to the output, whose rows must be dense.
void add_map(BlockBuilder& builder, ElementwiseOp function, std::span<const View> inputs,
             const View& output);
void add_chain(BlockBuilder& builder, const generated::MapChain& chain,
               std::span<const View> inputs, const View& output);

/// Combines the axes that have size 1 in the dense `output`.
void add_reduce(BlockBuilder& builder, ElementwiseOp function, Product product,
                std::span<const View> inputs, const View& output);

}  // namespace gradgraph::engine

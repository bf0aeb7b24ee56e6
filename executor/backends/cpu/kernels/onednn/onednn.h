// Steps that run on oneDNN. Their tensors are f32, and its headers stay inside this directory.
#pragma once

#include "executor/backends/cpu/kernels/convolution.h"
#include "executor/backends/cpu/lowering/block_builder.h"

namespace gradgraph::engine::onednn {

/// Whether the CPU computes in bf16, and is allowed to.
bool has_bf16();
bool has_amx();
bool has_avx512();

/// These return false, having written nothing, where oneDNN has only its slow reference kernel.

/// With `in_bf16`, they round their operands to that.

/// c = a * b, or c += a * b. The operands have one rank, and positive strides.
bool add_matmul(BlockBuilder& builder, const View& a, const View& b, const View& c,
                bool accumulates, bool in_bf16);

/// The operands are those of the direction's primitive. Images are dense.
bool add_convolution(BlockBuilder& builder, const ConvShape& shape, const View& first,
                     const View& second, const View& result, bool in_bf16);

}  // namespace gradgraph::engine::onednn

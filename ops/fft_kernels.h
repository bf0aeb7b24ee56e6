// The kernels of the Fourier transforms. Each call is one unnormalized transform. Not installed.
#pragma once

#include "graph/op_registry.h"

namespace gradgraph {

void register_fft_ops(OpRegistry& registry);

}  // namespace gradgraph

namespace gradgraph::fourier {

/// [n, 2] to [n, 2], in the direction of the attribute "inverse".
void transform_complex(const KernelCall& call);
/// [n] to [n / 2 + 1, 2].
void transform_real(const KernelCall& call);
/// The adjoint of that.
void transform_real_adjoint(const KernelCall& call);

}  // namespace gradgraph::fourier

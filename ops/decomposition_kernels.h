// The kernels of the decompositions, each for one matrix. Not installed.
#pragma once

#include "graph/kernel_call.h"

namespace gradgraph::decompositions {

void solve(const KernelCall& call);
void triangular_solve(const KernelCall& call);
void inverse(const KernelCall& call);
void determinant(const KernelCall& call);
void signed_log_determinant(const KernelCall& call);
void cholesky(const KernelCall& call);
void lu(const KernelCall& call);
void qr(const KernelCall& call);

void svd(const KernelCall& call);
void eigh(const KernelCall& call);
void pseudo_inverse(const KernelCall& call);
void cofactors(const KernelCall& call);

}  // namespace gradgraph::decompositions

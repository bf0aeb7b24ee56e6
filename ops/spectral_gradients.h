// The gradient rules of `svd` and `eigh`. Not installed.
#pragma once

#include "graph/differential_function.h"

namespace gradgraph {

Variables differentiate_svd(const DiffContext& context);
Variables differentiate_eigh(const DiffContext& context);

}  // namespace gradgraph

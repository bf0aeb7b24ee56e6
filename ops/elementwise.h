// Recognizing the element-wise ops. Not installed.
#pragma once

#include "graph/differential_function.h"

namespace gradgraph {

/// Whether the op was defined by `elementwise` or `smooth_unary`, and so broadcasts its inputs.
bool is_elementwise(const DifferentialFunction& function);

}  // namespace gradgraph

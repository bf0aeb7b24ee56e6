// The op behind `custom_gradient`. Not installed.
#pragma once

#include "graph/differential_function.h"

namespace gradgraph {

/// Its inputs are (value, inputs..., outer variables...). Its body has a placeholder for each, of
/// which the first is the upstream gradient.
DifferentialFunction make_custom_gradient_op();

}  // namespace gradgraph

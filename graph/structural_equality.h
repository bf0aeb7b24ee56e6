// Structural comparison of computations. Not installed.
#pragma once

#include "graph/variable.h"

namespace gradgraph {

/// Whether two variables of one graph apply the same ops to the same placeholders and parameters.
bool is_structurally_equal(const Variable& a, const Variable& b);

}  // namespace gradgraph

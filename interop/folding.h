// Constant folding during an import. Not installed.
#pragma once

#include "graph/variable.h"

namespace gradgraph::interop {

/// A constant if `variable` is a small expression of constants, so that shape rules can read it.
/// Otherwise `variable` itself.
Variable fold_constant(const Variable& variable);

}  // namespace gradgraph::interop

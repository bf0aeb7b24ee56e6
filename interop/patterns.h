// Pattern matching that fuses the ops that exporters decompose. Not installed.
#pragma once

#include "graph/variable.h"

namespace gradgraph::interop {

/// An equivalent fused expression, or `x` if no pattern matches. The matched nodes stay in the
/// graph, so they can still be fetched by name.
Variable fuse_patterns(const Variable& x);

}  // namespace gradgraph::interop

// The shape rule of complex values. Not installed.
#pragma once

#include "graph/variable.h"

namespace gradgraph {

/// Throws unless `z` has floats and a last axis of size 2, after at least `min_rank` others.
void require_complex(const Variable& z, int min_rank = 0);

}  // namespace gradgraph

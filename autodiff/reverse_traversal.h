// Reverse mode itself. Not installed.
#pragma once

#include "graph/variable.h"

namespace gradgraph {

/// The gradients of the sum of `outputs[i] * upstreams[i]`, with the upstreams held constant. An
/// undefined upstream means zeros, and a gradient is undefined where no output depends on the
/// variable.
Variables differentiate(ListView<Variable> outputs, ListView<Variable> upstreams,
                        ListView<Variable> with_respect_to);

}  // namespace gradgraph

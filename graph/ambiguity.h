// The check that keeps an imported model from training differently from its source. Not installed.
#pragma once

#include "graph/variable.h"

namespace gradgraph {

/// Throws, with the reasons and the remedies, if one of `parameters` has a
/// `VariableData::ambiguity`. For parameters that were selected by default and not named.
void require_unambiguous(ListView<Variable> parameters);

}  // namespace gradgraph

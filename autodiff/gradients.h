// Reverse-mode differentiation. It only adds nodes, which can be fetched, saved and differentiated
// like any others.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

/// The gradient of the sum of `y` for each variable, in that variable's type. It is zeros where `y`
/// does not depend on the variable. Throws unless all are floating point and in one graph, or if an
/// op between them has no gradient.
Variables gradients(const Input& y, ListView<Variable> with_respect_to);

/// The same for sum(y * upstream), with `upstream` held constant. It must have y's type.
Variables gradients(const Input& y, ListView<Variable> with_respect_to, const Input& upstream);

/// Like `gradients`, but undefined where `y` does not depend on the variable.
Variables gradients_where_used(const Input& y, ListView<Variable> with_respect_to);

}  // namespace gradgraph

// A stricter form of `check_finite`, at the same cost. Not installed.
#pragma once

#include "graph/variable.h"

namespace gradgraph {

/// `x`. The run fails as `check_finite` does, unless every element's magnitude is below `limit`.
Variable check_magnitude(const Variable& x, double limit, std::string_view what);

}  // namespace gradgraph

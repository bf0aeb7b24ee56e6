// A conditional whose branch is selected when a plan is made. Not installed.
#pragma once

#include <functional>
#include <string_view>

#include "graph/variable.h"

namespace gradgraph {

/// Like `cond`, but `predicate` is a static input, and a plan contains only the selected branch. So
/// the branches' results may differ in shape and rank, and the other branch need not accept the fed
/// shapes. `predicate` must not change between the iterations of an enclosing loop.
Variables static_cond(const Variable& predicate, const std::function<Variables()>& if_true,
                      const std::function<Variables()>& if_false);

/// Adds a node of `op`, "cond" or "static_cond", whose first input is `selector`.
Variables add_conditional(std::string_view op, const Variable& selector,
                          const std::function<Variables()>& if_true,
                          const std::function<Variables()>& if_false);

}  // namespace gradgraph

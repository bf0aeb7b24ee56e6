// Branches, and loops whose length depends on the data.
//
// The functions that they take are called once, now, to build the bodies, and may use outer
// variables. Whatever those add runs only if its branch is taken or its step is reached.
#pragma once

#include <functional>

#include "../graph/operand.h"

namespace gradgraph {

/// The results of one branch, by a bool scalar. Both must give the same types.
Variables cond(const Input& predicate, const std::function<Variables()>& if_true,
               const std::function<Variables()>& if_false);
Variable cond(const Input& predicate, const std::function<Variable()>& if_true,
              const std::function<Variable()>& if_false);

/// Applies `step` to the carries for as long as `condition` gives a true bool scalar, and returns
/// the last ones. Their types must not change. The gradient keeps at most 32 copies of the carries,
/// however many steps there are, and computes the others again.
Variables while_loop(const std::function<Variable(const Variables& carries)>& condition,
                     const std::function<Variables(const Variables& carries)>& step,
                     ListView<Variable> initial, const CallSite& site = {});

/// `value`, with the gradients that `rule` gives for `inputs` in place of its own. Nothing else
/// that `value` depends on gets a gradient through it. The rule is saved with the graph.
Variable custom_gradient(const Input& value, ListView<Variable> inputs,
                         const std::function<Variables(const Variable& upstream)>& rule);

}  // namespace gradgraph

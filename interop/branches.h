// Conditionals, and rules on inputs of unknown rank. Not installed.
#pragma once

#include "interop/importer.h"

namespace gradgraph::interop {

/// The results of one branch, by a bool of one element. It is a `static_cond` if the predicate
/// depends only on shapes and fed flags, or if the branches' shapes may conflict, and otherwise a
/// `cond`.
Variables build_conditional(const Variable& predicate, const std::function<Variables()>& if_true,
                            const std::function<Variables()>& if_false);

/// x, with `rank` axes if its rank is unknown. A run in which it has another rank fails.
Variable assume_rank(const Variable& x, int rank);

/// Runs `rule`. If that fails on an input of unknown rank, runs it for each rank that it accepts,
/// and adds conditionals that select one by the input's rank in a run.
Variables dispatch_on_rank(const ImportRule& rule, ForeignNode& node, Importer& importer);

}  // namespace gradgraph::interop

// The keys from which random ops draw. Not installed.
#pragma once

#include "graph/graph.h"

namespace gradgraph {

/// During its lifetime, the keys of new random ops in the graph of `index` also depend on that i64
/// scalar.
class ScopedKeyIndex {
 public:
  explicit ScopedKeyIndex(Variable index);
  ~ScopedKeyIndex();
  ScopedKeyIndex(const ScopedKeyIndex&) = delete;
  ScopedKeyIndex& operator=(const ScopedKeyIndex&) = delete;

  /// `key` mixed with the index of each open scope.
  static Variable mix_indices(Variable key);

 private:
  Variable index_;
  const ScopedKeyIndex* outer_scope_;
};

/// A key that differs between iterations of every loop, and between the examples of every `vmap`,
/// that is being built.
Variable mix_loop_counters(Variable key);

/// The keys that the graph draws, one for each of its random ops.
Variables get_random_keys(const Graph& graph);

}  // namespace gradgraph

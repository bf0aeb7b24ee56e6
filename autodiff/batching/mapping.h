// Evaluating part of a graph for each of many values of its arguments. Not installed.
//
// An argument is an ordinary variable with a dummy value. So what is built on it can be
// differentiated by any variable of the graph, before it is rebuilt for a batch.
#pragma once

#include <functional>

#include "ops/extent.h"

namespace gradgraph::batching {

/// The values of the arguments, stacked, for a list of example indices.
using ChunkBuilder = std::function<Variables(const Variable& indices)>;

/// `results` for `example_count` values of `arguments`, stacked. They are computed in chunks whose
/// intermediate values have a bounded size.
Variables map_in_bounded_memory(const Variables& results, const Variables& arguments,
                                const Extent& example_count, const ChunkBuilder& make_chunk);

/// Arguments that stand for one index of the first axis of some batches.
class Examples {
 public:
  /// Throws if the first sizes differ.
  explicit Examples(ListView<Variable> batches);

  /// One example of a batch, and the i64 index of that example.
  const Variable& get_argument(std::size_t batch) const { return arguments_[batch]; }
  const Variable& get_index() const { return arguments_.back(); }

  /// `results` for each example, stacked.
  Variables map_all(const Variables& results) const;
  Variables map_in_chunks(const Variables& results, const Extent& max_chunk_size) const;
  Variables map_in_bounded_memory(const Variables& results) const;

 private:
  Extent example_count_;
  /// These two end with the indices.
  Variables batches_;
  Variables arguments_;
};

}  // namespace gradgraph::batching

// Divides the reading of a batch source among ranks, and assembles each batch on all of them. Not
// installed.
//
// A source's result may depend on the whole request: through its seed, through padding, or by
// mixing examples. So a request is split only if the source has an `owner`. Otherwise the ranks
// read whole batches, round-robin.
#pragma once

#include "training/data/dataset.h"

namespace gradgraph {

class DistributedSource {
 public:
  /// The feeds must be for placeholders of `graph`.
  DistributedSource(std::shared_ptr<Ranks> ranks, Graph graph, BatchSource source,
                    SourceOptions options);

  /// This rank reads from each batch whose index modulo the stride is `get_first_index()`.
  int get_stride() const { return options_.owner ? 1 : ranks_->count(); }
  int get_first_index() const { return ranks_->rank() % get_stride(); }

  /// This rank's part of such a batch. It does not communicate, and may run on another thread.
  Feeds read_part(const BatchRequest& request) const;

  /// Collective. Returns the batch with this index. Calls `get_part` for the result of `read_part`
  /// if this rank reads from the batch. If that throws, all ranks throw.
  Feeds assemble_batch(std::int64_t index, const BatchRequest& request,
                       const std::function<Feeds()>& get_part) const;

 private:
  /// The indices into `request.examples` of those that this rank reads.
  Integers select_rows(const BatchRequest& request) const;

  std::shared_ptr<Ranks> ranks_;
  Graph graph_;
  BatchSource source_;
  SourceOptions options_;
};

}  // namespace gradgraph

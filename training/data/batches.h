// Iteration over a data set in batches. Not installed.
#pragma once

#include <future>
#include <optional>

#include "training/data/dataset.h"
#include "training/data/distributed_source.h"
#include "training/data/prefetcher.h"

namespace gradgraph {

struct Pass {
  /// Determines the order, and the seeds of a source's batches.
  std::uint64_t seed = 0;
  bool shuffle = false;
  /// The index in that order to start from.
  std::int64_t first = 0;
  bool drop_last = false;
  /// A last batch of one example joins the batch before it, or is skipped if that is done already.
  bool avoids_single_example = false;
};

class Batches {
 public:
  /// For a GPU, the next batch is uploaded while the caller uses the current one. With ranks,
  /// `next` and `compute_fingerprint` are collective, and a source must feed `graph`.
  Batches(const Graph& graph, Dataset data, std::int64_t batch_size,
          const ExecutorOptions& executor);

  void start(const Pass& pass);
  /// Valid until the next call. Null at the end of the pass.
  const Feeds* next();
  /// The number of examples in the batch that `next` returned.
  std::int64_t size() const { return size_; }
  /// The index in the order at which this pass ends.
  std::int64_t end() const { return end_; }

  /// A hash of the data's size and of examples spread evenly over it. A source is asked for them
  /// only if `max_source_examples` is above 0, so then no pass may be in progress.
  std::int64_t compute_fingerprint(std::int64_t max_tensor_examples,
                                   std::int64_t max_source_examples) const;

  /// Feeds of the types that the pass's last batch will have, if they are known without making it.
  /// Their elements are uninitialized.
  const Feeds* get_last_batch_types();

 private:
  std::int64_t get_batch_size(std::int64_t offset) const;
  std::int64_t count_remaining_batches(std::int64_t offset) const;
  std::span<const std::int64_t> get_example_indices(std::int64_t offset) const;
  BatchRequest make_request(std::int64_t offset) const;
  Feeds read_from_ranks(const DistributedSource& source, std::int64_t offset);
  /// `Dataset::batch`, for the batch with this index.
  Feeds read_sample(std::int64_t index, Integers examples, std::uint64_t seed) const;
  Feeds& get_buffer(std::int64_t count);
  int get_prefetch_depth() const;
  Feeds prefetch_batch(std::int64_t offset) const;

  Dataset data_;
  std::int64_t batch_size_;
  int threads_;
  Device device_;
  Integers order_;
  Pass pass_;
  std::int64_t offset_ = 0;
  std::int64_t end_ = 0;
  std::int64_t size_ = 0;
  /// Whether the tensors are one batch, which then is not copied.
  bool is_single_batch_ = false;
  /// Whether the last batch has one example more than the others.
  bool has_long_last_batch_ = false;
  /// From a source or the prefetcher.
  Feeds current_batch_;
  Feeds full_batch_;
  Feeds last_batch_;
  std::int64_t last_batch_size_ = 0;
  std::optional<DistributedSource> distributed_source_;
  /// This rank's part of one of the next batches, unless it is prefetched.
  std::future<Feeds> next_part_;
  std::optional<Prefetcher> prefetcher_;
};

}  // namespace gradgraph

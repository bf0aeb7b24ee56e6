// Examples to train on or to evaluate.
#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "../../executor/executor.h"

namespace gradgraph {

/// The argument of a batch source.
struct BatchRequest {
  /// The indices of the examples, each below the data set's size.
  std::span<const std::int64_t> examples;
  /// For random augmentation. It differs between batches and epochs, and is the same after
  /// resuming.
  std::uint64_t seed = 0;
};

/// Makes one batch. For an exact resume, the result must depend on nothing but the request.
using BatchSource = std::function<Feeds(const BatchRequest&)>;

/// The value with which a source pads the end of each axis of a ragged feed.
struct FeedPadding {
  /// The placeholder's name.
  std::string placeholder;
  double value = 0;
};

/// With `ExecutorOptions::ranks`, each batch is read by one rank, round-robin, and is sent to the
/// others. `owner` and `replicated` change that, and have no effect in one process.
struct SourceOptions {
  /// Keeps this many batches ready. The source is then called on another thread, one call at a
  /// time, and must return new tensors from each.
  int prefetch = 0;
  /// The rank that stores an example. Each rank is then asked only for its own examples of each
  /// batch, so an example's row must depend only on its index and the request's seed.
  std::function<std::int64_t(std::int64_t example)> owner{};
  /// With `owner`, the feeds whose shapes may differ between the ranks.
  std::vector<FeedPadding> padding{};
  /// Every rank reads every batch, and none is sent. It excludes `owner`.
  bool replicated = false;
};

/// Copies are cheap, and share the examples.
class Dataset {
 public:
  /// No data at all, as for a fit without validation.
  Dataset() = default;
  /// Tensors whose examples lie along the first axis. A scalar is fed with every batch. Throws if
  /// there are no examples, or if the tensors differ in length.
  Dataset(std::initializer_list<Feed> tensors) : Dataset(Feeds(tensors)) {}
  Dataset(Feeds tensors);
  template <class Range>
    requires std::is_convertible_v<const Range&, std::span<const Feed>>
  Dataset(const Range& tensors) : Dataset(Feeds(std::begin(tensors), std::end(tensors))) {}
  /// Examples that `source` makes on request.
  Dataset(std::int64_t example_count, BatchSource source, SourceOptions options = {});

  /// 0 only for no data at all.
  std::int64_t size() const { return size_; }

  /// These examples as one batch. Tensors are copied, and an index out of range throws.
  Feeds batch(const BatchRequest& request) const;
  /// The first `count` examples, or all if there are fewer.
  Feeds first(std::int64_t count) const;
  /// The remaining examples, and a random `fraction` of them. Neither may be empty.
  std::pair<Dataset, Dataset> split(double fraction, std::uint64_t seed = 0) const;

 private:
  friend class Batches;

  Feeds tensors_;
  BatchSource source_;
  SourceOptions options_;
  std::int64_t size_ = 0;
  /// After a split, each example's index in the tensors or the source.
  std::shared_ptr<const Integers> subset_;
};

}  // namespace gradgraph

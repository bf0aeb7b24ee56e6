#include "training/data/dataset.h"

#include <numeric>

#include "training/data/gather_rows.h"
#include "training/data/shuffle.h"
#include "training/validation.h"

namespace gradgraph {

Dataset::Dataset(Feeds tensors) : tensors_(std::move(tensors)) {
  const auto first = std::ranges::find_if(tensors_, has_examples);
  if (first != tensors_.end()) size_ = first->value.shape()[0].size();
  for (const Feed& feed : tensors_) {
    if (has_examples(feed) && feed.value.shape()[0] != size_) {
      fail(ErrorCode::shape_mismatch, "the data has ", size_, " examples for '",
           first->placeholder.name(), "' but ", feed.value.shape()[0], " for '",
           feed.placeholder.name(), "'");
    }
  }
  if (size_ == 0) fail(ErrorCode::invalid_argument, "the data has no examples");
}

Dataset::Dataset(std::int64_t example_count, BatchSource source, SourceOptions options)
    : source_(std::move(source)), options_(std::move(options)), size_(example_count) {
  if (size_ <= 0) fail(ErrorCode::invalid_argument, "the data has no examples");
  if (!source_) fail(ErrorCode::invalid_argument, "the batch source is empty");
  require_at_least("prefetch", options_.prefetch, 0);
  if (options_.owner && options_.replicated)
    fail(ErrorCode::invalid_argument, "a batch source cannot both have an owner and be replicated");
}

Feeds Dataset::batch(const BatchRequest& request) const {
  Integers examples;
  for (const std::int64_t example : request.examples) {
    if (example < 0 || example >= size_)
      fail(ErrorCode::out_of_range, "example ", example, " is outside [0, ", size_, ")");
    examples.push_back(subset_ ? (*subset_)[example] : example);
  }
  if (source_) return source_({examples, request.seed});
  Feeds feeds = allocate_rows(tensors_, std::ssize(examples));
  gather_rows(tensors_, examples, feeds);
  return feeds;
}

Feeds Dataset::first(std::int64_t count) const {
  require_at_least("the number of examples", count, 1);
  Integers examples(std::min(count, size_));
  std::iota(examples.begin(), examples.end(), 0);
  return batch({examples});
}

std::pair<Dataset, Dataset> Dataset::split(double fraction, std::uint64_t seed) const {
  require_range("the fraction to split off", fraction, 1);
  const std::int64_t split_count = std::llround(fraction * static_cast<double>(size_));
  if (split_count == 0 || split_count == size_) {
    fail(ErrorCode::invalid_argument, "splitting ", fraction, " off ", size_,
         " examples leaves one part empty");
  }
  Integers examples = subset_ ? *subset_ : Integers(size_);
  if (!subset_) std::iota(examples.begin(), examples.end(), 0);
  shuffle(examples, seed);
  const auto make_subset = [&](Integers subset) {
    std::ranges::sort(subset);
    Dataset data = *this;
    data.size_ = std::ssize(subset);
    data.subset_ = std::make_shared<const Integers>(std::move(subset));
    return data;
  };
  return {make_subset({examples.begin() + split_count, examples.end()}),
          make_subset({examples.begin(), examples.begin() + split_count})};
}

}  // namespace gradgraph

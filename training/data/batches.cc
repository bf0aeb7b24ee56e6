#include "training/data/batches.h"

#include <absl/crc/crc32c.h>

#include <numeric>

#include "base/memory.h"
#include "executor/runtime/backend.h"
#include "executor/runtime/threads.h"
#include "training/data/gather_rows.h"
#include "training/data/mapped_file.h"
#include "training/data/shuffle.h"
#include "training/validation.h"

namespace gradgraph {

Batches::Batches(const Graph& graph, Dataset data, std::int64_t batch_size,
                 const ExecutorOptions& executor)
    : data_(std::move(data)),
      batch_size_(std::min(batch_size, data_.size())),
      threads_(engine::get_available_thread_count(executor.threads)),
      device_(engine::resolve_device(executor)) {
  require_at_least("the batch size", batch_size, 1);
  if (data_.size() == 0) fail(ErrorCode::invalid_argument, "the data has no examples");
  if (data_.source_ && !data_.options_.replicated && executor.ranks && executor.ranks->count() > 1)
    distributed_source_.emplace(executor.ranks, graph, data_.source_, data_.options_);
}

void Batches::start(const Pass& pass) {
  prefetcher_.reset();
  pass_ = pass;
  offset_ = pass.first;
  end_ = data_.size() - (pass.drop_last ? (data_.size() - offset_) % batch_size_ : 0);
  has_long_last_batch_ =
      pass.avoids_single_example && end_ > 1 && (end_ - offset_) % batch_size_ == 1;
  if (has_long_last_batch_ && end_ - offset_ == 1) end_ = offset_;
  is_single_batch_ = !data_.source_ && !data_.subset_ && offset_ == 0 &&
                     batch_size_ == data_.size() &&
                     std::ranges::none_of(data_.tensors_, MappedFile::find, &Feed::value);
  if (is_single_batch_) return;
  if (data_.subset_) {
    order_ = *data_.subset_;
  } else {
    order_.resize(data_.size());
    std::iota(order_.begin(), order_.end(), 0);
  }
  if (pass.shuffle) shuffle(order_, pass.seed);
}

const Feeds* Batches::next() {
  if (offset_ >= end_) return nullptr;
  size_ = get_batch_size(offset_);
  const std::int64_t offset = std::exchange(offset_, offset_ + size_);
  if (is_single_batch_) return &data_.tensors_;
  if (distributed_source_) return &(current_batch_ = read_from_ranks(*distributed_source_, offset));
  if (const int depth = prefetcher_ ? 0 : get_prefetch_depth(); depth > 0) {
    prefetcher_.emplace(count_remaining_batches(offset), depth, [this, offset](std::int64_t index) {
      return prefetch_batch(offset + index * batch_size_);
    });
  }
  if (!data_.source_ && !prefetcher_) {
    Feeds& batch = get_buffer(size_);
    gather_rows(data_.tensors_, get_example_indices(offset), batch, threads_);
    return &batch;
  }
  current_batch_ = prefetcher_ ? prefetcher_->take() : data_.source_(make_request(offset));
  return &current_batch_;
}

const Feeds* Batches::get_last_batch_types() {
  if (data_.source_ || offset_ >= end_) return nullptr;
  if (is_single_batch_) return &data_.tensors_;
  return &get_buffer(
      get_batch_size(offset_ + (count_remaining_batches(offset_) - 1) * batch_size_));
}

std::int64_t Batches::compute_fingerprint(std::int64_t max_tensor_examples,
                                          std::int64_t max_source_examples) const {
  constexpr std::int64_t chunk_size = 16;
  const std::int64_t count =
      std::min(data_.size(), data_.source_ ? max_source_examples : max_tensor_examples);
  auto hash = static_cast<std::uint64_t>(data_.size());
  for (std::int64_t first = 0; first < count; first += chunk_size) {
    Integers examples;
    for (std::int64_t i = first; i < std::min(count, first + chunk_size); ++i)
      examples.push_back(static_cast<std::int64_t>(absl::int128(i) * data_.size() / count));
    std::uint64_t chunk_hash = 0;  // A sum, so that the order of the feeds does not matter.
    for (const auto& [placeholder, value] :
         read_sample(first / chunk_size, std::move(examples), first)) {
      const std::string_view bytes(static_cast<const char*>(value.data()), value.byte_count());
      chunk_hash +=
          generate_random_bits(static_cast<std::uint32_t>(absl::ComputeCrc32c(placeholder.name())),
                               static_cast<std::uint32_t>(absl::ComputeCrc32c(bytes)));
    }
    hash = generate_random_bits(hash, chunk_hash);
  }
  return static_cast<std::int64_t>(hash);
}

std::int64_t Batches::get_batch_size(std::int64_t offset) const {
  return count_remaining_batches(offset) == 1 ? end_ - offset : batch_size_;
}

std::int64_t Batches::count_remaining_batches(std::int64_t offset) const {
  return divide_up(end_ - offset, batch_size_) - (has_long_last_batch_ ? 1 : 0);
}

std::span<const std::int64_t> Batches::get_example_indices(std::int64_t offset) const {
  return std::span(order_).subspan(offset, get_batch_size(offset));
}

BatchRequest Batches::make_request(std::int64_t offset) const {
  return {get_example_indices(offset), generate_random_bits(~pass_.seed, offset)};
}

Feeds Batches::read_from_ranks(const DistributedSource& source, std::int64_t offset) {
  const std::int64_t index = (offset - pass_.first) / batch_size_;
  // All ranks read at the start of each round of batches, so that they do so concurrently.
  const std::int64_t part_count = divide_up(
      std::max<std::int64_t>(count_remaining_batches(offset) - source.get_first_index(), 0),
      source.get_stride());
  if (index % source.get_stride() == 0 && part_count > 0 && !prefetcher_) {
    const auto read_part = [this, &source, offset](std::int64_t round) {
      return source.read_part(make_request(
          offset + (round * source.get_stride() + source.get_first_index()) * batch_size_));
    };
    if (const int depth = get_prefetch_depth(); depth > 0) {
      prefetcher_.emplace(part_count, depth, read_part);
    } else {
      // The future defers an exception to the batch that caused it.
      std::packaged_task<Feeds(std::int64_t)> task(read_part);
      next_part_ = task.get_future();
      task(0);
    }
  }
  return source.assemble_batch(index, make_request(offset), [&] {
    return prefetcher_ ? prefetcher_->take() : next_part_.get();
  });
}

Feeds Batches::read_sample(std::int64_t index, Integers examples, std::uint64_t seed) const {
  if (!distributed_source_) return data_.batch({examples, seed});
  for (std::int64_t& example : examples)
    example = data_.subset_ ? (*data_.subset_)[example] : example;
  const BatchRequest request{examples, seed};
  const DistributedSource& source = *distributed_source_;
  return source.assemble_batch(index, request, [&] { return source.read_part(request); });
}

int Batches::get_prefetch_depth() const {
  if (data_.source_) return data_.options_.prefetch;
  if (!device_.is_cuda()) return 0;
  // A smaller batch is copied in less time than waking a thread takes.
  constexpr std::int64_t min_prefetched_bytes = 128 << 10;
  std::int64_t bytes = 0;
  for (const Feed& feed : data_.tensors_)
    bytes += has_examples(feed) ? feed.value.rows(0, batch_size_).byte_count() : 0;
  return bytes >= min_prefetched_bytes ? 2 : 0;
}

Feeds Batches::prefetch_batch(std::int64_t offset) const {
  Feeds batch = data_.source_ ? data_.source_(make_request(offset))
                              : allocate_rows(data_.tensors_, get_batch_size(offset));
  if (!data_.source_) gather_rows(data_.tensors_, get_example_indices(offset), batch);
  for (Feed& feed : batch) feed.value = feed.value.to(device_);
  return batch;
}

Feeds& Batches::get_buffer(std::int64_t count) {
  if (count == batch_size_) {
    if (full_batch_.empty()) full_batch_ = allocate_rows(data_.tensors_, count);
    return full_batch_;
  }
  if (std::exchange(last_batch_size_, count) != count)
    last_batch_ = allocate_rows(data_.tensors_, count);
  return last_batch_;
}

}  // namespace gradgraph

#include "training/data/prefetcher.h"

namespace gradgraph {

Prefetcher::Prefetcher(std::int64_t count, int depth, std::function<Feeds(std::int64_t)> make_batch)
    : depth_(depth),
      thread_([this, count, make_batch = std::move(make_batch)](const std::stop_token& stop) {
        produce_batches(stop, count, make_batch);
      }) {}

Feeds Prefetcher::take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return exception_ || !ready_.empty(); });
  if (ready_.empty()) std::rethrow_exception(exception_);
  Feeds batch = std::move(ready_.front());
  ready_.pop_front();
  changed_.notify_one();
  return batch;
}

void Prefetcher::produce_batches(const std::stop_token& stop, std::int64_t count,
                                 const std::function<Feeds(std::int64_t)>& make_batch) {
  try {
    for (std::int64_t index = 0; index < count && !stop.stop_requested(); ++index) {
      Feeds batch = make_batch(index);
      std::unique_lock lock(mutex_);
      ready_.push_back(std::move(batch));
      changed_.notify_one();
      changed_.wait(lock, stop, [&] { return std::ssize(ready_) < depth_; });
    }
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    exception_ = std::current_exception();
    changed_.notify_one();
  }
}

}  // namespace gradgraph

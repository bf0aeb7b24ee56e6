// Prefetching of batches on a background thread. Not installed.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "executor/executor.h"

namespace gradgraph {

class Prefetcher {
 public:
  /// Calls `make_batch` for 0, 1, ... below `count`, and stays at most `depth` ahead of `take`.
  /// Destroying it waits for a call in progress.
  Prefetcher(std::int64_t count, int depth, std::function<Feeds(std::int64_t)> make_batch);

  /// The next batch. Rethrows an exception from `make_batch`.
  Feeds take();

 private:
  void produce_batches(const std::stop_token& stop, std::int64_t count,
                       const std::function<Feeds(std::int64_t)>& make_batch);

  int depth_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Feeds> ready_;
  std::exception_ptr exception_;
  std::jthread thread_;
};

}  // namespace gradgraph

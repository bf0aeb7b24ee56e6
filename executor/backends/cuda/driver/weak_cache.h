// Shares loaded kernels and cuDNN plans among the operations that use them.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "base/hash_map.h"

namespace gradgraph::engine::cuda {

/// A thread-safe map that does not keep its values alive.
template <class T>
class WeakCache {
 public:
  /// The live value for `key`, or else the `std::shared_ptr<T>` that `create` returns. Threads that
  /// miss at the same time each call `create`.
  template <class Create>
  std::shared_ptr<T> get_or_create(const std::string& key, const Create& create) {
    std::unique_lock lock(mutex_);
    if (const auto entry = entries_.find(key); entry != entries_.end())
      if (std::shared_ptr<T> value = entry->second.lock()) return value;
    lock.unlock();
    std::shared_ptr<T> value = create();
    lock.lock();
    if (entries_.size() >= 2 * live_count_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      live_count_ = entries_.size();
    }
    entries_[key] = value;
    return value;
  }

 private:
  std::mutex mutex_;
  HashMap<std::string, std::weak_ptr<T>> entries_;
  /// The size after the last removal of expired entries.
  std::size_t live_count_ = 0;
};

}  // namespace gradgraph::engine::cuda

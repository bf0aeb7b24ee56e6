// Reusable objects for concurrent callers.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

namespace gradgraph::engine {

/// Holds as many objects as were ever in use at once.
template <class T>
class ObjectPool {
  struct Releaser {
    ObjectPool* pool;
    void operator()(T* object) const {
      const std::scoped_lock lock(pool->mutex_);
      pool->idle_.emplace_back(object);
    }
  };

 public:
  /// An idle object, or the `std::unique_ptr<T>` that `make` returns. The handle's destructor
  /// releases it to the pool.
  template <class Make>
  std::unique_ptr<T, Releaser> acquire(const Make& make) {
    std::unique_lock lock(mutex_);
    if (idle_.empty()) {
      idle_.reserve(++object_count_);
      lock.unlock();
      return {make().release(), Releaser{this}};
    }
    T* object = idle_.back().release();
    idle_.pop_back();
    return {object, Releaser{this}};
  }

  /// Adds an idle object, before the pool is shared.
  void add_idle(std::unique_ptr<T> object) {
    idle_.push_back(std::move(object));
    ++object_count_;
  }

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<T>> idle_;
  std::size_t object_count_ = 0;
};

}  // namespace gradgraph::engine

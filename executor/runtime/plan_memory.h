// The memory that an executor's plans share: arenas, and run-invariant values.
#pragma once

#include <absl/hash/hash.h>

#include <atomic>
#include <optional>

#include "base/device_memory.h"
#include "base/hash_map.h"
#include "base/object_pool.h"

namespace gradgraph::engine {

/// Identifies a run-invariant value by how it is computed. It is a 128-bit hash.
using ValueKey = std::pair<std::size_t, std::size_t>;

template <class... Parts>
ValueKey make_value_key(const Parts&... parts) {
  return {absl::HashOf(parts..., 1), absl::HashOf(2, parts...)};
}
/// For a value that is never shared.
ValueKey make_unique_value_key();

/// Packed weights or a folded constant.
struct InvariantValue {
  std::int64_t byte_count;
  /// Allocated when it is first needed.
  std::shared_ptr<std::byte> data{};
  /// The latest version among the parameters that it was computed from.
  std::optional<std::uint64_t> version{};
};

class PlanMemory {
 public:
  struct Arena {
    std::shared_ptr<std::byte> data{};
    std::int64_t byte_count = 0;
  };

  /// A null `device` means the host.
  explicit PlanMemory(DeviceMemory* device = nullptr) : device_(device) {}

  /// An arena of at least this size, for one run. Its contents are unspecified.
  auto acquire_arena(std::int64_t byte_count) {
    auto arena = arenas_.acquire([] { return std::make_unique<Arena>(); });
    if (!arena->data || arena->byte_count < byte_count ||
        arena->byte_count > std::max(byte_count, max_arena_bytes_.load(std::memory_order_relaxed)))
      reallocate(*arena, byte_count);
    return arena;
  }
  /// A larger arena shrinks when it is next acquired.
  void set_max_arena_bytes(std::int64_t byte_count) { max_arena_bytes_ = byte_count; }

  /// All plans that ask for one key share the value, which lives as long as any of them.
  std::shared_ptr<InvariantValue> get_value(ValueKey key, std::int64_t byte_count);
  /// The size of the values that are alive.
  std::int64_t count_value_bytes();
  /// Guards the contents of all values while they are checked or computed.
  std::mutex& get_value_mutex() { return value_mutex_; }
  /// The caller holds that mutex.
  std::byte* get_address(InvariantValue& value);

 private:
  void reallocate(Arena& arena, std::int64_t byte_count);

  DeviceMemory* device_;
  ObjectPool<Arena> arenas_;
  std::atomic<std::int64_t> max_arena_bytes_ = 0;
  std::mutex value_mutex_;
  std::mutex table_mutex_;
  HashMap<ValueKey, std::weak_ptr<InvariantValue>> values_;
};

}  // namespace gradgraph::engine

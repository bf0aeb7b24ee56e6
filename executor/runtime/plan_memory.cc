#include "executor/runtime/plan_memory.h"

#include "base/memory.h"

namespace gradgraph::engine {

ValueKey make_unique_value_key() {
  static std::atomic<std::size_t> count = 0;
  return {0, count++};
}

void PlanMemory::reallocate(Arena& arena, std::int64_t byte_count) {
  arena = {};  // Frees the old one first.
  arena = {device_ != nullptr ? device_->allocate(byte_count) : allocate_arena(byte_count),
           byte_count};
}

std::shared_ptr<InvariantValue> PlanMemory::get_value(ValueKey key, std::int64_t byte_count) {
  const std::scoped_lock lock(table_mutex_);
  std::weak_ptr<InvariantValue>& entry = values_[key];
  std::shared_ptr<InvariantValue> value = entry.lock();
  if (!value) entry = value = std::make_shared<InvariantValue>(byte_count);
  return value;
}

std::int64_t PlanMemory::count_value_bytes() {
  const std::scoped_lock lock(table_mutex_);
  std::int64_t total = 0;
  std::erase_if(values_, [&](const auto& entry) {
    const std::shared_ptr<InvariantValue> value = entry.second.lock();
    total += value ? value->byte_count : 0;
    return !value;
  });
  return total;
}

std::byte* PlanMemory::get_address(InvariantValue& value) {
  if (!value.data)
    value.data =
        device_ != nullptr ? device_->allocate(value.byte_count) : allocate(value.byte_count);
  return value.data.get();
}

}  // namespace gradgraph::engine

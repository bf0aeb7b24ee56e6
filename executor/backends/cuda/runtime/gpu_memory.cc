#include "executor/backends/cuda/runtime/gpu_memory.h"

#include "base/memory.h"

namespace gradgraph::engine::cuda {
namespace {

/// Pinned memory cannot be swapped, and idle memory is lost to the arenas.
constexpr std::int64_t max_pinned_bytes = 256 << 20;
constexpr std::int64_t max_idle_bytes = 2 * max_pinned_bytes;
constexpr std::size_t max_idle_mirrors = 64;

}  // namespace

std::shared_ptr<const DeviceMemory::Mirror> GpuMemory::allocate_mirror(std::int64_t byte_count) {
  if (byte_count > max_pinned_bytes)
    return std::make_shared<const Mirror>(gradgraph::allocate(byte_count),
                                          gpu_.allocate(byte_count));
  // A list of one, so that returning it allocates nothing.
  std::list<SizedMirror> owner;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = std::ranges::find(idle_mirrors_, byte_count, &SizedMirror::byte_count);
        found != idle_mirrors_.end()) {
      owner.splice(owner.end(), idle_mirrors_, found);
      idle_bytes_ -= byte_count;
    }
  }
  if (owner.empty())
    owner.emplace_back(Mirror(gpu_.allocate_pinned(byte_count), gpu_.allocate(byte_count)),
                       byte_count);
  const Mirror* const mirror = &owner.front();
  return {mirror, [this, owner = std::move(owner)](const Mirror*) mutable {
            const std::scoped_lock lock(mutex_);
            idle_bytes_ += owner.front().byte_count;
            idle_mirrors_.splice(idle_mirrors_.begin(), owner);
            for (; idle_bytes_ > max_idle_bytes || idle_mirrors_.size() > max_idle_mirrors;
                 idle_mirrors_.pop_back())
              idle_bytes_ -= idle_mirrors_.back().byte_count;
          }};
}

void GpuMemory::copy(void* destination, const void* source, std::int64_t byte_count) {
  const auto stream = copy_streams_.acquire([&] { return gpu_.create_stream(); });
  stream->copy(destination, source, byte_count);
  stream->synchronize();
}

}  // namespace gradgraph::engine::cuda

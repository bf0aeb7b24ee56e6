// The memory of an accelerator. Not installed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace gradgraph {

/// Its addresses cannot be dereferenced on the host. Any thread may call it.
class DeviceMemory {
 public:
  virtual ~DeviceMemory() = default;

  /// Throws Error if the device is full.
  virtual std::shared_ptr<std::byte> allocate(std::int64_t byte_count) = 0;
  /// Memory for a tensor that lies both on the host and on the device, as `first` and `second`.
  /// Unless it is large, the host's part is pinned, and the pair is reused once it is released.
  using Mirror = std::pair<std::shared_ptr<std::byte>, std::shared_ptr<std::byte>>;
  virtual std::shared_ptr<const Mirror> allocate_mirror(std::int64_t byte_count) = 0;
  /// Copies to or from the host, and returns when the copy is complete.
  virtual void copy(void* destination, const void* source, std::int64_t byte_count) = 0;
};

}  // namespace gradgraph

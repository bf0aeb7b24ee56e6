// The copies of a graph's parameters, on the host and on devices. Not installed.
#pragma once

#include <absl/synchronization/mutex.h>

#include <mutex>

#include "base/device_memory.h"
#include "base/hash_map.h"
#include "graph/tensor.h"

namespace gradgraph {

/// A parameter is identified by its host tensor, whose memory never moves. Each copy has a version,
/// and a stale copy is refreshed when it is next needed. A null `memory` means the host.
class ParameterStorage {
 public:
  struct DeviceCopy {
    DeviceMemory* memory;
    std::shared_ptr<std::byte> data;
    std::optional<std::uint64_t> version{};
  };

  /// It lives as long as the storage.
  struct Parameter {
    Tensor host;
    /// The storage's version at its last write.
    std::uint64_t version = 0;
    std::uint64_t host_version = 0;
    std::vector<DeviceCopy> device_copies{};
  };

  /// Guards the values of all copies: shared for reading, and exclusive for writing.
  absl::Mutex& get_mutex() { return mutex_; }

  Parameter& get_parameter(const Tensor& host);
  /// Null unless a plan reads the tensor.
  Parameter* find_parameter(const Tensor& host);

  // The caller of the rest holds the mutex.

  /// The stable address of a copy, which is allocated on first use.
  std::byte* get_address(Parameter& parameter, DeviceMemory* memory);
  /// Counts the writes to all parameters.
  std::uint64_t get_version() const { return version_; }
  /// Brings the copies in `memory` up to date.
  void synchronize(std::span<Parameter* const> parameters, DeviceMemory* memory = nullptr);
  /// Marks the copies in `memory` as the only current ones. The mutex is held exclusively.
  void record_write(std::span<Parameter* const> parameters, DeviceMemory* memory = nullptr);

 private:
  absl::Mutex mutex_;
  std::uint64_t version_ = 0;
  /// Guards what concurrent readers change: the table, and the copies that they refresh.
  std::mutex reader_mutex_;
  /// By host address.
  HashMap<const void*, Parameter> parameters_;
};

}  // namespace gradgraph

// Where a graph runs.
#pragma once

#include <optional>

namespace gradgraph {

class Device {
 public:
  /// The CPU.
  Device() = default;
  static Device cpu() { return {}; }
  /// An NVIDIA GPU, by CUDA's index. Without one it is GPU 0, and with `ExecutorOptions::ranks` it
  /// is the rank modulo the number of GPUs.
  static Device cuda(std::optional<int> index = std::nullopt) { return {true, index}; }

  bool is_cuda() const { return is_cuda_; }
  std::optional<int> index() const { return index_; }

  friend bool operator==(const Device&, const Device&) = default;

 private:
  Device(bool is_cuda, std::optional<int> index) : is_cuda_(is_cuda), index_(index) {}

  bool is_cuda_ = false;
  std::optional<int> index_;
};

}  // namespace gradgraph

// CUDA streams, and their capture into CUDA graphs.
#pragma once

#include "executor/backends/cuda/driver/context.h"
#include "executor/backends/cuda/runtime/gpu.h"

namespace gradgraph::engine::cuda {

class DriverStream : public Stream {
 public:
  explicit DriverStream(CUcontext context);

  void copy(void* destination, const void* source, std::int64_t byte_count) override;
  void synchronize() override;
  bool is_idle() override;
  std::unique_ptr<Operation> capture(absl::FunctionRef<void()> enqueue) override;
  void fork_and_join(int count, absl::FunctionRef<void(int)> enqueue) override;
  double measure(absl::FunctionRef<void()> enqueue) override;

  CUcontext get_context() const { return context_; }
  CUstream get_handle() const { return stream_.get(); }
  bool is_capturing() const { return is_capturing_; }
  /// Adds a copy of `graph` to the capture in progress.
  void add_child_graph(CUgraph graph);

  /// Set by the first cuDNN call, since a cuDNN handle serves one stream at a time.
  std::shared_ptr<void> cudnn_handle;

 private:
  /// The nodes that the next captured node depends on.
  std::vector<CUgraphNode> get_dependencies(CUgraph* graph = nullptr) const;
  void set_dependencies(std::vector<CUgraphNode> nodes);

  CUcontext context_;
  DriverObject<CUstream> stream_;
  bool is_capturing_ = false;
};

}  // namespace gradgraph::engine::cuda

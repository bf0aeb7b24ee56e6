#include "executor/backends/cuda/driver/stream.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <mutex>

namespace gradgraph::engine::cuda {
namespace {

class CapturedGraph : public Operation {
 public:
  CapturedGraph(CUcontext context, DriverObject<CUgraph> graph) : graph_(std::move(graph)) {
    CUgraphExec executable = nullptr;
    GRADGRAPH_CALL_DRIVER(cuGraphInstantiate, &executable, graph_.get(), 0);
    executable_ = {executable, {context, GRADGRAPH_DRIVER(cuGraphExecDestroy)}};
  }

  void enqueue(Stream& stream, std::span<std::byte* const> /*operands*/) const override {
    auto& target = static_cast<DriverStream&>(stream);
    const ContextScope scope(target.get_context());
    const std::scoped_lock lock(mutex_);
    if (target.is_capturing()) return target.add_child_graph(graph_.get());
    GRADGRAPH_CALL_DRIVER(cuGraphLaunch, executable_.get(), target.get_handle());
  }

 private:
  /// The driver does not synchronize access to graph objects.
  mutable std::mutex mutex_;
  DriverObject<CUgraph> graph_;
  DriverObject<CUgraphExec> executable_;
};

DriverObject<CUevent> create_event(CUcontext context) {
  CUevent event = nullptr;
  GRADGRAPH_CALL_DRIVER(cuEventCreate, &event, CU_EVENT_DEFAULT);
  return {event, {context, GRADGRAPH_DRIVER(cuEventDestroy)}};
}

}  // namespace

DriverStream::DriverStream(CUcontext context) : context_(context) {
  const ContextScope scope(context_);
  CUstream stream = nullptr;
  GRADGRAPH_CALL_DRIVER(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  stream_ = {stream, {context, GRADGRAPH_DRIVER(cuStreamDestroy)}};
}

void DriverStream::copy(void* destination, const void* source, std::int64_t byte_count) {
  if (byte_count == 0) return;
  const ContextScope scope(context_);
  GRADGRAPH_CALL_DRIVER(cuMemcpyAsync, reinterpret_cast<CUdeviceptr>(destination),
                        reinterpret_cast<CUdeviceptr>(source), byte_count, get_handle());
}

void DriverStream::synchronize() {
  const ContextScope scope(context_);
  GRADGRAPH_CALL_DRIVER(cuStreamSynchronize, get_handle());
}

bool DriverStream::is_idle() {
  const ContextScope scope(context_);
  const CUresult result = GRADGRAPH_DRIVER(cuStreamQuery)(get_handle());
  if (result == CUDA_ERROR_NOT_READY) return false;
  check_driver_result(result, "cuStreamQuery");
  return true;
}

std::unique_ptr<Operation> DriverStream::capture(absl::FunctionRef<void()> enqueue) {
  const ContextScope scope(context_);
  // The relaxed mode lets every thread allocate and release memory during the capture.
  GRADGRAPH_CALL_DRIVER(cuStreamBeginCapture, get_handle(), CU_STREAM_CAPTURE_MODE_RELAXED);
  is_capturing_ = true;
  DriverObject<CUgraph> graph;
  CUresult result = CUDA_SUCCESS;
  {
    const absl::Cleanup end_capture = [&] {
      CUgraph handle = nullptr;
      result = GRADGRAPH_DRIVER(cuStreamEndCapture)(get_handle(), &handle);
      graph = {handle, {context_, GRADGRAPH_DRIVER(cuGraphDestroy)}};
      is_capturing_ = false;
    };
    enqueue();
  }
  check_driver_result(result, "cuStreamEndCapture");
  return std::make_unique<CapturedGraph>(context_, std::move(graph));
}

void DriverStream::fork_and_join(int count, absl::FunctionRef<void(int)> enqueue) {
  if (!is_capturing_ || count < 2) {
    for (int i = 0; i < count; ++i) enqueue(i);
    return;
  }
  const ContextScope scope(context_);
  const std::vector<CUgraphNode> fork = get_dependencies();
  std::vector<CUgraphNode> join;
  for (int i = 0; i < count; ++i) {
    set_dependencies(fork);
    enqueue(i);
    // An empty branch ends at the fork, whose nodes the other branches already depend on.
    for (CUgraphNode node : get_dependencies())
      if (std::ranges::find(fork, node) == fork.end()) join.push_back(node);
  }
  set_dependencies(join.empty() ? fork : join);
}

double DriverStream::measure(absl::FunctionRef<void()> enqueue) {
  const ContextScope scope(context_);
  const DriverObject<CUevent> start = create_event(context_);
  const DriverObject<CUevent> stop = create_event(context_);
  GRADGRAPH_CALL_DRIVER(cuEventRecord, start.get(), get_handle());
  enqueue();
  GRADGRAPH_CALL_DRIVER(cuEventRecord, stop.get(), get_handle());
  synchronize();
  float milliseconds = 0;
  GRADGRAPH_CALL_DRIVER(cuEventElapsedTime, &milliseconds, start.get(), stop.get());
  return 1000.0 * milliseconds;
}

void DriverStream::add_child_graph(CUgraph graph) {
  CUgraph parent = nullptr;
  const std::vector<CUgraphNode> dependencies = get_dependencies(&parent);
  CUgraphNode node = nullptr;
  GRADGRAPH_CALL_DRIVER(cuGraphAddChildGraphNode, &node, parent, dependencies.data(),
                        dependencies.size(), graph);
  set_dependencies({node});
}

std::vector<CUgraphNode> DriverStream::get_dependencies(CUgraph* graph) const {
  CUstreamCaptureStatus status{};
  const CUgraphNode* nodes = nullptr;
  // The query fails without this if a library has left edge data. Dropping it makes full edges.
  const CUgraphEdgeData* edge_data = nullptr;
  std::size_t count = 0;
  GRADGRAPH_CALL_DRIVER(cuStreamGetCaptureInfo, get_handle(), &status, nullptr, graph, &nodes,
                        &edge_data, &count);
  return {nodes, nodes + count};
}

void DriverStream::set_dependencies(std::vector<CUgraphNode> nodes) {
  GRADGRAPH_CALL_DRIVER(cuStreamUpdateCaptureDependencies, get_handle(), nodes.data(), nullptr,
                        nodes.size(), CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

}  // namespace gradgraph::engine::cuda

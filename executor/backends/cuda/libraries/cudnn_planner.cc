#include "executor/backends/cuda/libraries/cudnn_planner.h"

#include <algorithm>

#include "base/fail.h"
#include "executor/backends/cuda/driver/stream.h"

namespace gradgraph::engine::cuda {

struct CudnnPlan {
  explicit CudnnPlan(const Descriptor& plan)
      : descriptor(plan),
        workspace_bytes(
            plan.get_array<std::int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 1).at(0)) {}

  Descriptor descriptor;
  std::int64_t workspace_bytes;
  /// Only one thread may execute a plan at a time.
  std::mutex mutex;
};

namespace {

class CudnnCall : public Operation {
 public:
  CudnnCall(CudnnPlanner& planner, std::shared_ptr<CudnnPlan> plan, const CudnnGraph& graph)
      : planner_(planner),
        plan_(std::move(plan)),
        bindings_(graph.get_bindings()),
        scratch_bytes_(graph.get_scratch_bytes()) {}

  void enqueue(Stream& stream, std::span<std::byte* const> operands) const override {
    auto& target = static_cast<DriverStream&>(stream);
    const ContextScope scope(target.get_context());
    std::vector<std::int64_t> ids;
    std::vector<std::byte*> addresses;
    for (const TensorBinding& binding : bindings_) {
      ids.push_back(binding.tensor_id);
      addresses.push_back(get_address(binding, operands));
    }
    Descriptor arguments(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    arguments.set_array(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, ids)
        .set_array(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, operands.back() + scratch_bytes_)
        .finalize();
    cudnnHandle_t handle = get_handle(target);
    const std::scoped_lock lock(plan_->mutex);
    GRADGRAPH_CALL_CUDNN(cudnnBackendExecute, handle, plan_->descriptor.get_handle(),
                         arguments.get_handle());
  }

 private:
  static std::byte* get_address(const TensorBinding& binding,
                                std::span<std::byte* const> operands) {
    if (binding.source == TensorBinding::Source::operand) return operands[binding.position];
    if (binding.source == TensorBinding::Source::workspace)
      return operands.back() + binding.position;
    return reinterpret_cast<std::byte*>(const_cast<float*>(&binding.scalar));
  }

  cudnnHandle_t get_handle(DriverStream& stream) const {
    if (!stream.cudnn_handle) {
      const std::shared_ptr<cudnnHandle_t> handle = planner_.acquire_handle();
      GRADGRAPH_CALL_CUDNN(cudnnSetStream, *handle, stream.get_handle());
      stream.cudnn_handle = handle;
    }
    return *static_cast<cudnnHandle_t*>(stream.cudnn_handle.get());
  }

  CudnnPlanner& planner_;
  std::shared_ptr<CudnnPlan> plan_;
  std::vector<TensorBinding> bindings_;
  std::int64_t scratch_bytes_;
};

bool has_excluded_note(const Descriptor& configuration, const EngineFilter& filter) {
  const Descriptor engine =
      configuration.get_descriptors(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)
          .at(0);
  const auto notes = engine.get_array<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                                   CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  return std::ranges::find_first_of(notes, filter.excluded_notes) != notes.end();
}

/// Null if no engine passes `filter`.
std::shared_ptr<CudnnPlan> select_plan(cudnnHandle_t handle, const Descriptor& operation_graph,
                                       const EngineFilter& filter) {
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, operation_graph)
        .set(CUDNN_ATTR_ENGINEHEUR_MODE, mode);
    if (!heuristic.finalize()) continue;
    for (const Descriptor& configuration : heuristic.get_descriptors(
             CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
             heuristic.count_descriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS))) {
      if (has_excluded_note(configuration, filter)) continue;
      Descriptor descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle)
          .set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration);
      if (!descriptor.finalize()) continue;
      auto plan = std::make_shared<CudnnPlan>(descriptor);
      if (plan->workspace_bytes <= filter.max_workspace_bytes) return plan;
    }
  }
  return nullptr;
}

}  // namespace

std::shared_ptr<cudnnHandle_t> CudnnPlanner::acquire_handle() {
  std::shared_ptr<cudnnHandle_t> handle = handles_.acquire([] {
    auto created = std::make_unique<cudnnHandle_t>();
    GRADGRAPH_CALL_CUDNN(cudnnCreate, created.get());
    return created;
  });
  // The stream of its last user may have been destroyed.
  GRADGRAPH_CALL_CUDNN(cudnnSetStream, *handle, nullptr);
  return handle;
}

std::shared_ptr<CudnnPlan> CudnnPlanner::create_plan(const std::string& key,
                                                     Descriptor& operation_graph,
                                                     const EngineFilter& filter) {
  const std::shared_ptr<cudnnHandle_t> handle = acquire_handle();
  // A serialized plan holds the kernels that its engine compiled.
  if (const std::optional<std::string> json = disk_cache_.find(key)) {
    Descriptor descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    descriptor.set_array(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, *json)
        .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, *handle);
    if (descriptor.finalize()) return std::make_shared<CudnnPlan>(descriptor);
  }
  if (!operation_graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, *handle).finalize()) return nullptr;
  std::shared_ptr<CudnnPlan> plan = select_plan(*handle, operation_graph, filter);
  if (!plan) return nullptr;
  const std::string json = plan->descriptor.get_text(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION);
  if (!json.empty()) disk_cache_.store(key, json);
  return plan;
}

std::optional<LibraryCall> CudnnPlanner::prepare_call(const CudnnGraph& graph,
                                                      const EngineFilter& filter) {
  Descriptor operation_graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  operation_graph.set_descriptors(CUDNN_ATTR_OPERATIONGRAPH_OPS, graph.get_operations());
  const std::string key = absl::StrCat(
      "cuDNN ", get_cudnn_version(), " ", device_key_, " ", format_list(filter.excluded_notes), " ",
      filter.max_workspace_bytes, "\n", operation_graph.get_signature());
  std::shared_ptr<CudnnPlan> plan =
      plans_.get_or_create(key, [&] { return create_plan(key, operation_graph, filter); });
  if (!plan) return std::nullopt;
  const std::int64_t workspace_bytes = graph.get_scratch_bytes() + plan->workspace_bytes;
  return LibraryCall{std::make_unique<CudnnCall>(*this, std::move(plan), graph), "cuDNN",
                     workspace_bytes};
}

}  // namespace gradgraph::engine::cuda

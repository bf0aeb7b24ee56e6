#include "executor/backends/cuda/libraries/cudnn_descriptor.h"

#include <cudnn_version.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>

#include "base/fail.h"

namespace gradgraph::engine::cuda {
namespace {

/// Set before cuDNN's static objects are destroyed, which may precede a user's static executor.
std::atomic<bool> is_process_exiting = false;

bool is_allocation_failure(cudnnStatus_t status) {
  return status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED ||
         status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
}

/// Whether the call succeeded. Throws if it failed because of the machine's state, since a fallback
/// to another engine would then change the results between runs.
bool is_accepted(cudnnStatus_t status, const char* function_name) {
  const int category = CUDNN_STATUS_CATEGORY(status);
  if (category == CUDNN_STATUS_BAD_PARAM || category == CUDNN_STATUS_NOT_SUPPORTED ||
      (category == CUDNN_STATUS_INTERNAL_ERROR && !is_allocation_failure(status)) ||
      status == CUDNN_STATUS_SERIALIZATION_VERSION_MISMATCH)
    return false;
  check_cudnn_status(status, function_name);
  return true;
}

}  // namespace

const SharedLibrary& load_cudnn() {
  static const SharedLibrary library(absl::StrCat("libcudnn.so.", CUDNN_MAJOR),
                                     "cuDNN, which convolution and attention on a GPU need");
  return library;
}

void check_cudnn_status(cudnnStatus_t status, const char* function_name) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 1024> details{};
  GRADGRAPH_CUDNN(cudnnGetLastErrorString)(details.data(), details.size());
  ErrorCode code = is_allocation_failure(status) ? ErrorCode::out_of_memory : ErrorCode::internal;
  if (status == CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED ||
      status == CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH)
    code = ErrorCode::not_found;
  fail(code, function_name, " failed: ", GRADGRAPH_CUDNN(cudnnGetErrorString)(status), " ",
       details.data());
}

std::size_t get_cudnn_version() { return GRADGRAPH_CUDNN(cudnnGetVersion)(); }

struct Descriptor::State {
  ~State() {
    if (handle && !is_process_exiting) GRADGRAPH_CUDNN(cudnnBackendDestroyDescriptor)(handle);
  }

  cudnnBackendDescriptor_t handle = nullptr;
  bool is_valid = true;
  std::string signature;
  /// They must outlive `handle`.
  std::vector<Descriptor> references;
};

Descriptor::Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
  GRADGRAPH_CALL_CUDNN(cudnnBackendCreateDescriptor, type, &state_->handle);
  [[maybe_unused]] static const int registered = std::atexit([] { is_process_exiting = true; });
  state_->signature = absl::StrCat(type);
}

Descriptor& Descriptor::set_bytes(cudnnBackendAttributeName_t name,
                                  cudnnBackendAttributeType_t type, std::int64_t count,
                                  std::span<const std::byte> bytes) {
  state_->is_valid =
      state_->is_valid && is_accepted(GRADGRAPH_CUDNN(cudnnBackendSetAttribute)(
                                          get_handle(), name, type, count, bytes.data()),
                                      "cudnnBackendSetAttribute");
  absl::StrAppend(&state_->signature, " ", name, "x", count, "=");
  // Addresses differ between processes.
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR && type != CUDNN_TYPE_HANDLE)
    state_->signature.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return *this;
}

Descriptor& Descriptor::set_descriptors(cudnnBackendAttributeName_t name,
                                        std::span<const Descriptor> values) {
  std::vector<cudnnBackendDescriptor_t> handles;
  for (const Descriptor& value : values) {
    handles.push_back(value.get_handle());
    state_->references.push_back(value);
    state_->is_valid = state_->is_valid && value.state_->is_valid;
    absl::StrAppend(&state_->signature, "{", value.get_signature(), "}");
  }
  return set_array(name, handles);
}

bool Descriptor::finalize() {
  state_->is_valid =
      state_->is_valid &&
      is_accepted(GRADGRAPH_CUDNN(cudnnBackendFinalize)(get_handle()), "cudnnBackendFinalize");
  return state_->is_valid;
}

std::int64_t Descriptor::read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                              std::int64_t max_count, void* values) const {
  std::int64_t count = 0;
  if (!is_accepted(GRADGRAPH_CUDNN(cudnnBackendGetAttribute)(get_handle(), name, type, max_count,
                                                             &count, values),
                   "cudnnBackendGetAttribute"))
    return 0;
  return values ? std::min(count, max_count) : count;
}

std::string Descriptor::get_text(cudnnBackendAttributeName_t name) const {
  std::string text(read(name, CUDNN_TYPE_CHAR, 0, nullptr), '\0');
  if (!text.empty()) text.resize(read(name, CUDNN_TYPE_CHAR, std::ssize(text), text.data()));
  return text;
}

std::vector<Descriptor> Descriptor::get_descriptors(cudnnBackendAttributeName_t name,
                                                    cudnnBackendDescriptorType_t type,
                                                    std::int64_t max_count) const {
  std::vector<Descriptor> values;
  std::vector<cudnnBackendDescriptor_t> handles;
  for (std::int64_t i = 0; i < max_count; ++i) {
    values.emplace_back(type).state_->references.push_back(*this);
    handles.push_back(values.back().get_handle());
  }
  const std::int64_t count =
      read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, max_count, static_cast<void*>(handles.data()));
  values.erase(values.begin() + count, values.end());
  return values;
}

cudnnBackendDescriptor_t Descriptor::get_handle() const { return state_->handle; }

const std::string& Descriptor::get_signature() const { return state_->signature; }

}  // namespace gradgraph::engine::cuda

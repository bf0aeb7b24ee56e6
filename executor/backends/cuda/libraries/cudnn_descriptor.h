// cuDNN's backend API: calls with error checks, and descriptors with typed attributes.
#pragma once

#include <cudnn_graph.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "executor/backends/cuda/driver/shared_library.h"

/// A function of cuDNN.
#define GRADGRAPH_CUDNN(function) GRADGRAPH_IMPORT(load_cudnn(), function)
/// Calls one, and throws an Error if it fails.
#define GRADGRAPH_CALL_CUDNN(function, ...) \
  check_cudnn_status(GRADGRAPH_CUDNN(function)(__VA_ARGS__), #function)

namespace gradgraph::engine::cuda {

const SharedLibrary& load_cudnn();
void check_cudnn_status(cudnnStatus_t status, const char* function_name);

/// For example 92000 for 9.20.0.
std::size_t get_cudnn_version();

/// The tag that cuDNN expects with an attribute of type T.
template <class T>
constexpr cudnnBackendAttributeType_t get_attribute_type() {
  using std::is_same_v;
  if constexpr (is_same_v<T, bool>)
    return CUDNN_TYPE_BOOLEAN;
  else if constexpr (is_same_v<T, char>)
    return CUDNN_TYPE_CHAR;
  else if constexpr (is_same_v<T, std::int64_t>)
    return CUDNN_TYPE_INT64;
  else if constexpr (is_same_v<T, float>)
    return CUDNN_TYPE_FLOAT;
  else if constexpr (is_same_v<T, double>)
    return CUDNN_TYPE_DOUBLE;
  else if constexpr (is_same_v<T, std::byte*>)
    return CUDNN_TYPE_VOID_PTR;
  else if constexpr (is_same_v<T, cudnnHandle_t>)
    return CUDNN_TYPE_HANDLE;
  else if constexpr (is_same_v<T, cudnnDataType_t>)
    return CUDNN_TYPE_DATA_TYPE;
  else if constexpr (is_same_v<T, cudnnConvolutionMode_t>)
    return CUDNN_TYPE_CONVOLUTION_MODE;
  else if constexpr (is_same_v<T, cudnnPointwiseMode_t>)
    return CUDNN_TYPE_POINTWISE_MODE;
  else if constexpr (is_same_v<T, cudnnReduceTensorOp_t>)
    return CUDNN_TYPE_REDUCTION_OPERATOR_TYPE;
  else if constexpr (is_same_v<T, cudnnBackendHeurMode_t>)
    return CUDNN_TYPE_HEUR_MODE;
  else if constexpr (is_same_v<T, cudnnBackendNumericalNote_t>)
    return CUDNN_TYPE_NUMERICAL_NOTE;
  else {
    static_assert(is_same_v<T, cudnnBackendDescriptor_t>);
    return CUDNN_TYPE_BACKEND_DESCRIPTOR;
  }
}

/// Copies share one descriptor. If cuDNN rejects an attribute as invalid or unsupported, `finalize`
/// returns false, and so does that of every descriptor that refers to this one.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <class T>
  Descriptor& set(cudnnBackendAttributeName_t name, T value) {
    return set_array(name, std::span<const T>(&value, 1));
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& value) {
    return set_descriptors(name, {&value, 1});
  }
  template <class Range>
  Descriptor& set_array(cudnnBackendAttributeName_t name, const Range& values) {
    using T = Range::value_type;
    return set_bytes(name, get_attribute_type<T>(), values.size(),
                     std::as_bytes(std::span(values)));
  }
  Descriptor& set_descriptors(cudnnBackendAttributeName_t name, std::span<const Descriptor> values);

  /// Throws only for a failure that does not depend on the attributes, such as a full device.
  bool finalize();

  /// Up to `max_count` values. Empty if cuDNN does not provide the attribute.
  template <class T>
  std::vector<T> get_array(cudnnBackendAttributeName_t name, std::int64_t max_count) const {
    std::vector<T> values(max_count);
    values.resize(read(name, get_attribute_type<T>(), max_count, values.data()));
    return values;
  }
  std::string get_text(cudnnBackendAttributeName_t name) const;
  std::int64_t count_descriptors(cudnnBackendAttributeName_t name) const {
    return read(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, nullptr);
  }
  /// Up to `max_count` descriptors of `type`.
  std::vector<Descriptor> get_descriptors(cudnnBackendAttributeName_t name,
                                          cudnnBackendDescriptorType_t type,
                                          std::int64_t max_count) const;

  cudnnBackendDescriptor_t get_handle() const;
  /// All that was set here and on the descriptors that this one refers to, as a cache key.
  const std::string& get_signature() const;

 private:
  struct State;

  Descriptor& set_bytes(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                        std::int64_t count, std::span<const std::byte> bytes);
  /// Returns the number of values, which may exceed `max_count` only if `values` is null.
  std::int64_t read(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                    std::int64_t max_count, void* values) const;

  std::shared_ptr<State> state_;
};

}  // namespace gradgraph::engine::cuda

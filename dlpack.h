// Exchanging tensors with other libraries through DLPack. It needs <dlpack/dlpack.h> 1.0 or later
// on the include path, and no library but the core.
#pragma once

#include <dlpack/dlpack.h>

#include <cstring>

#include "base/error.h"
#include "graph/tensor.h"

namespace gradgraph {
namespace dlpack_detail {

[[noreturn]] inline void fail_import(ErrorCode code, const std::string& reason) {
  throw Error(code, "cannot import the DLPack tensor: " + reason);
}

inline DLDataType to_data_type(DType dtype) {
  DLDataTypeCode code = get_traits(dtype).is_signed ? kDLInt : kDLUInt;
  if (dtype == DType::boolean) code = kDLBool;
  if (is_floating(dtype)) code = dtype == DType::bf16 ? kDLBfloat : kDLFloat;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

/// For a complex type, the dtype of its two parts.
inline DType find_dtype(DLDataType type) {
  const bool is_complex = type.code == kDLComplex;
  for (const DTypeTraits& traits : dtype_traits) {
    const DLDataType candidate = to_data_type(traits.dtype);
    if (type.lanes == 1 && candidate.code == (is_complex ? std::uint8_t{kDLFloat} : type.code) &&
        candidate.bits * (is_complex ? 2 : 1) == type.bits)
      return traits.dtype;
  }
  fail_import(ErrorCode::dtype_mismatch, "no dtype has type code " + std::to_string(type.code) +
                                             ", " + std::to_string(type.bits) + " bits and " +
                                             std::to_string(type.lanes) + " lanes");
}

/// In elements.
inline Integers get_row_major_strides(const Integers& sizes) {
  Integers strides(sizes.size(), 1);
  for (std::size_t axis = sizes.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * sizes[axis];
  return strides;
}

/// Copies the elements in row-major order, and returns the end of what it wrote.
inline std::byte* copy_strided(const std::byte* source, std::span<const std::int64_t> sizes,
                               const std::int64_t* strides, std::int64_t element_size,
                               std::byte* destination) {
  if (sizes.empty() || (sizes.size() == 1 && strides[0] == 1)) {
    const std::int64_t byte_count = element_size * (sizes.empty() ? 1 : sizes[0]);
    std::memcpy(destination, source, byte_count);
    return destination + byte_count;
  }
  for (std::int64_t index = 0; index < sizes[0]; ++index) {
    destination = copy_strided(source + index * strides[0] * element_size, sizes.subspan(1),
                               strides + 1, element_size, destination);
  }
  return destination;
}

inline Tensor import_tensor(const DLTensor& source, bool is_writable,
                            std::shared_ptr<const void> owner) {
  const DLDeviceType device = source.device.device_type;
  if (device != kDLCPU && device != kDLCUDAHost && device != kDLROCMHost)
    fail_import(ErrorCode::invalid_argument,
                "it must be in host memory, but its device type is " + std::to_string(device));
  const DType dtype = find_dtype(source.dtype);
  if (source.ndim < 0 || source.ndim > max_rank || (source.ndim > 0 && source.shape == nullptr))
    fail_import(ErrorCode::shape_mismatch,
                "it has no valid shape for ndim " + std::to_string(source.ndim));
  Integers sizes(source.shape, source.shape + source.ndim);
  for (const std::int64_t size : sizes) {
    if (size < 0) fail_import(ErrorCode::shape_mismatch, "it has size " + std::to_string(size));
  }
  const bool is_complex = source.dtype.code == kDLComplex;
  if (is_complex) sizes.push_back(2);
  const TensorType type{dtype, sizes};
  if (type.shape.element_count() == 0) return Tensor::uninitialized(type.shape, dtype);
  if (source.data == nullptr) fail_import(ErrorCode::invalid_argument, "its data is null");

  const Integers row_major_strides = get_row_major_strides(sizes);
  Integers strides = row_major_strides;  // Before DLPack 1.2, null strides mean these.
  for (int axis = 0; source.strides != nullptr && axis < source.ndim; ++axis) {
    if (sizes[axis] > 1) strides[axis] = source.strides[axis] * (is_complex ? 2 : 1);
  }
  std::byte* const data = static_cast<std::byte*>(source.data) + source.byte_offset;
  if (strides == row_major_strides &&
      reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) == 0) {
    if (is_writable) return Tensor::from_memory(data, type, std::move(owner));
    return Tensor::from_memory(static_cast<const std::byte*>(data), type, std::move(owner));
  }
  Tensor copy = Tensor::uninitialized(type.shape, dtype);
  copy_strided(data, sizes, strides.data(), size_of(dtype),
               static_cast<std::byte*>(copy.mutable_data()));
  return copy;
}

template <class Managed>
std::shared_ptr<const void> take_ownership(Managed* managed) {
  if (managed == nullptr) fail_import(ErrorCode::invalid_argument, "it is null");
  return std::shared_ptr<Managed>(managed, [](Managed* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
}

template <class Managed>
Managed* export_tensor(const Tensor& tensor) {
  struct Context {
    Tensor tensor;
    Integers sizes;
    Integers strides;
    Managed managed;
  };
  const Integers sizes = tensor.shape().sizes();
  auto* const context = new Context{tensor, sizes, get_row_major_strides(sizes), {}};
  Managed& managed = context->managed;
  managed.manager_ctx = context;
  managed.deleter = [](Managed* self) { delete static_cast<Context*>(self->manager_ctx); };
  managed.dl_tensor = {
      .data = tensor.element_count() == 0 ? nullptr : const_cast<void*>(tensor.data()),
      .device = {kDLCPU, 0},
      .ndim = tensor.shape().rank(),
      .dtype = to_data_type(tensor.dtype()),
      .shape = context->sizes.data(),
      .strides = context->strides.data(),
      .byte_offset = 0};
  return &managed;
}

}  // namespace dlpack_detail

/// Shares the tensor's elements, and keeps them alive until the consumer calls the deleter, which
/// it must do once. It has the read-only flag unless the tensor is writable.
[[nodiscard]] inline DLManagedTensorVersioned* to_dlpack(const Tensor& tensor) {
  auto* const managed = dlpack_detail::export_tensor<DLManagedTensorVersioned>(tensor);
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed->flags = tensor.is_writable() ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY;
  return managed;
}

/// The same for a consumer from before DLPack 1.0. That has no read-only flag, so a read-only
/// tensor throws.
[[nodiscard]] inline DLManagedTensor* to_legacy_dlpack(const Tensor& tensor) {
  if (!tensor.is_writable()) {
    throw Error(ErrorCode::invalid_argument,
                "a DLManagedTensor cannot be read-only: use to_dlpack, or pass tensor.clone()");
  }
  return dlpack_detail::export_tensor<DLManagedTensor>(tensor);
}

/// Takes ownership, also if it throws: the deleter is called when no tensor shares the elements any
/// longer. They must be in host memory. They are shared if they are row-major, contiguous and
/// aligned to their size, and are otherwise copied. Complex values become a last axis of size 2.
inline Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  std::shared_ptr<const void> owner = dlpack_detail::take_ownership(managed);
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    dlpack_detail::fail_import(ErrorCode::invalid_argument,
                               "its major version is " + std::to_string(managed->version.major) +
                                   ", not " + std::to_string(DLPACK_MAJOR_VERSION));
  }
  const bool is_writable = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0;
  return dlpack_detail::import_tensor(managed->dl_tensor, is_writable, std::move(owner));
}

/// The same for a producer from before DLPack 1.0.
inline Tensor from_dlpack(DLManagedTensor* managed) {
  std::shared_ptr<const void> owner = dlpack_detail::take_ownership(managed);
  return dlpack_detail::import_tensor(managed->dl_tensor, true, std::move(owner));
}

}  // namespace gradgraph

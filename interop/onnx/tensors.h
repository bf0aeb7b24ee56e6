// Conversion of tensors and types from and to ONNX. Not installed.
#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <optional>

#include "graph/tensor.h"

namespace gradgraph::interop {

DType from_onnx(std::int64_t data_type);
int to_onnx(DType dtype);

TensorType from_onnx(const onnx::TypeProto& type);
onnx::TypeProto to_onnx(const TensorType& type);

/// External data is read only from within `directory`, and is an error if there is none.
Tensor from_onnx(const onnx::TensorProto& tensor,
                 const std::optional<std::filesystem::path>& directory);
onnx::TensorProto to_onnx(const Tensor& tensor);

/// The file that holds an external tensor. Throws unless it lies within `directory`.
std::filesystem::path find_external_file(const onnx::TensorProto& tensor,
                                         const std::filesystem::path& directory);

}  // namespace gradgraph::interop

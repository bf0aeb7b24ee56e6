// Conversion of TensorFlow's shapes, tensors and attributes. Not installed.
#pragma once

#include "gradgraph/graph_def.pb.h"
#include "interop/importer.h"

namespace gradgraph::interop {

Shape convert_shape(const tensorflow_schema::Shape& shape);
TensorType get_tensor_type(const tensorflow_schema::Tensor& tensor);
std::int64_t count_bytes(const TensorType& type);

/// The values that `tensor` lists, if it has no `content`.
Tensor read_listed_values(const tensorflow_schema::Tensor& tensor, DType dtype);
/// The values that are repeated to fill `type` are charged to the importer's budget.
Tensor read_tensor(const tensorflow_schema::Tensor& tensor, const TensorType& type,
                   Importer& importer);

ForeignAttribute convert_attribute(const tensorflow_schema::Attribute& attribute,
                                   Importer& importer);

}  // namespace gradgraph::interop

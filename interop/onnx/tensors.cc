#include "interop/onnx/tensors.h"

#include <absl/strings/numbers.h>

#include <fstream>

#include "base/fail.h"
#include "interop/importer.h"

namespace gradgraph::interop {
namespace {

namespace fs = std::filesystem;
using Proto = onnx::TensorProto;

/// Indexed by DType.
constexpr std::array<int, 13> data_types{
    Proto::BOOL,     Proto::INT8,   Proto::INT16,  Proto::INT32,  Proto::INT64,
    Proto::UINT8,    Proto::UINT16, Proto::UINT32, Proto::UINT64, Proto::FLOAT16,
    Proto::BFLOAT16, Proto::FLOAT,  Proto::DOUBLE};

/// The file at `location`, which must not escape `directory` through "..", an absolute path or a
/// link.
fs::path resolve_path_within(const fs::path& directory, const std::string& location) {
  const fs::path root = fs::canonical(directory);
  std::error_code error;
  const fs::path file = fs::canonical(root / location, error);
  const fs::path relative =
      (error ? (root / location).lexically_normal() : file).lexically_relative(root);
  if (fs::path(location).is_absolute() || relative.empty() || *relative.begin() == "..")
    fail(ErrorCode::damaged_file, "the external data '", location,
         "' lies outside the model's directory");
  if (error || !fs::is_regular_file(file))
    fail(ErrorCode::io, "the external data '", location,
         "' is not a file in the model's directory");
  return file;
}

Tensor read_external_tensor(const Proto& tensor, const TensorType& type,
                            const fs::path& directory) {
  const auto byte_count =
      static_cast<std::uint64_t>(type.shape.element_count() * size_of(type.dtype));
  std::uint64_t offset = 0;
  std::uint64_t length = byte_count;
  for (const auto& entry : tensor.external_data()) {
    if ((entry.key() == "offset" && !absl::SimpleAtoi(entry.value(), &offset)) ||
        (entry.key() == "length" && !absl::SimpleAtoi(entry.value(), &length)))
      fail(ErrorCode::damaged_file, "the ", entry.key(), " of external data cannot be '",
           entry.value(), "'");
  }
  const fs::path path = find_external_file(tensor, directory);
  const std::string location = path.filename();
  const std::uint64_t size = fs::file_size(path);
  if (length != byte_count || offset > size || byte_count > size - offset)
    fail(ErrorCode::damaged_file, "'", location, "' does not hold the ", byte_count, " bytes of ",
         type, " at offset ", offset);
  Tensor value =
      Tensor::uninitialized(type.shape, type.dtype == DType::boolean ? DType::u8 : type.dtype);
  std::ifstream file(path, std::ios::binary);
  if (!file.seekg(static_cast<std::streamoff>(offset))
           .read(static_cast<char*>(value.mutable_data()), value.byte_count()))
    fail(ErrorCode::io, "cannot read '", location, "'");
  return type.dtype == DType::boolean ? value.cast(DType::boolean) : value;
}

}  // namespace

fs::path find_external_file(const Proto& tensor, const fs::path& directory) {
  std::string location;
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == "location") location = entry.value();
  }
  return resolve_path_within(directory, location);
}

DType from_onnx(std::int64_t data_type) {
  const auto* const found = std::ranges::find(data_types, data_type);
  if (found != data_types.end()) return static_cast<DType>(found - data_types.begin());
  const bool has_name = data_type == static_cast<int>(data_type) &&
                        Proto::DataType_IsValid(static_cast<int>(data_type));
  fail(ErrorCode::dtype_mismatch, "the element type ",
       has_name ? std::string(Proto::DataType_Name(static_cast<int>(data_type)))
                : absl::StrCat(data_type),
       " is not supported");
}

int to_onnx(DType dtype) { return data_types.at(static_cast<std::size_t>(dtype)); }

TensorType from_onnx(const onnx::TypeProto& type) {
  if (!type.has_tensor_type())
    fail(ErrorCode::dtype_mismatch,
         "only tensors are supported, and no sequences, maps or optionals");
  std::vector<Dim> dims;
  for (const auto& dim : type.tensor_type().shape().dim()) {
    // Exporters write "?" or a negative size for sizes that are unrelated to one another.
    const bool is_named = !dim.dim_param().empty() && dim.dim_param() != "?";
    dims.push_back(is_named                                      ? Dim(std::string(dim.dim_param()))
                   : dim.has_dim_value() && dim.dim_value() >= 0 ? Dim(dim.dim_value())
                                                                 : Dim());
  }
  return {from_onnx(type.tensor_type().elem_type()),
          type.tensor_type().has_shape() ? Shape(dims) : Shape::unknown()};
}

onnx::TypeProto to_onnx(const TensorType& type) {
  onnx::TypeProto proto;
  proto.mutable_tensor_type()->set_elem_type(to_onnx(type.dtype));
  if (!type.shape.has_rank()) return proto;
  onnx::TensorShapeProto& shape = *proto.mutable_tensor_type()->mutable_shape();
  for (const Dim& dim : type.shape.dims()) {
    auto& dimension = *shape.add_dim();
    if (dim.is_known()) dimension.set_dim_value(dim.size());
    if (dim.is_named()) dimension.set_dim_param(dim.name());
  }
  return proto;
}

Tensor from_onnx(const Proto& tensor, const std::optional<fs::path>& directory) {
  const TensorType type{from_onnx(tensor.data_type()),
                        Integers(tensor.dims().begin(), tensor.dims().end())};
  if (tensor.data_location() == Proto::EXTERNAL) {
    if (!directory)
      fail(ErrorCode::io, "the tensor '", tensor.name(),
           "' is external, so the model must be loaded from a path");
    return read_external_tensor(tensor, type, *directory);
  }
  if (tensor.has_raw_data()) return decode_bytes(type, tensor.raw_data());
  switch (type.dtype) {
    case DType::f32: return Tensor::from(tensor.float_data(), type.shape);
    case DType::f64: return Tensor::from(tensor.double_data(), type.shape);
    case DType::i64: return Tensor::from(tensor.int64_data(), type.shape);
    case DType::u32:
    case DType::u64: return Tensor::from(tensor.uint64_data(), type.shape).cast(type.dtype);
    default: return decode_integers(type, Tensor::from(tensor.int32_data(), type.shape));
  }
}

Proto to_onnx(const Tensor& tensor) {
  Proto proto;
  proto.set_data_type(to_onnx(tensor.dtype()));
  for (const std::int64_t size : tensor.shape().sizes()) proto.add_dims(size);
  proto.set_raw_data(
      std::string_view(static_cast<const char*>(tensor.data()), tensor.byte_count()));
  return proto;
}

}  // namespace gradgraph::interop

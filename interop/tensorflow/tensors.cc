#include "interop/tensorflow/tensors.h"

#include "interop/tensorflow/rules.h"

namespace gradgraph::interop {

namespace schema = tensorflow_schema;

Shape convert_shape(const schema::Shape& shape) {
  std::vector<Dim> dims;
  for (const schema::Shape::Dim& dim : shape.dims()) dims.emplace_back(dim.size());
  return shape.unknown_rank() ? Shape::unknown() : Shape(dims);
}

Tensor read_listed_values(const schema::Tensor& tensor, DType dtype) {
  switch (dtype) {
    case DType::f32: return Tensor::from(tensor.floats());
    case DType::f64: return Tensor::from(tensor.doubles());
    case DType::i64: return Tensor::from(tensor.integers());
    case DType::boolean: return Tensor::from(tensor.flags());
    case DType::u32: return Tensor::from(tensor.words());
    case DType::u64: return Tensor::from(tensor.long_words());
    default: break;
  }
  const Tensor integers =
      Tensor::from(is_narrow_float(dtype) ? tensor.half_bits() : tensor.narrow_integers());
  return decode_integers({dtype, integers.shape()}, integers);
}

TensorType get_tensor_type(const schema::Tensor& tensor) {
  return {convert_tensorflow_dtype(tensor.dtype()), convert_shape(tensor.shape())};
}

std::int64_t count_bytes(const TensorType& type) {
  return type.shape.element_count() * size_of(type.dtype);
}

Tensor read_tensor(const schema::Tensor& tensor, const TensorType& type, Importer& importer) {
  if (!tensor.content().empty()) return decode_bytes(type, tensor.content());
  const Tensor listed = read_listed_values(tensor, type.dtype);
  const std::int64_t size = size_of(type.dtype);
  if (listed.element_count() > type.shape.element_count())
    fail(ErrorCode::damaged_file, "a tensor of type ", type, " lists ", listed.element_count(),
         " values");
  importer.charge_budget(count_bytes(type));
  Tensor value = Tensor::zeros(type.shape, type.dtype);
  for (std::int64_t i = 0; i < value.element_count() && listed.element_count() > 0; ++i)
    std::copy_n(static_cast<const std::byte*>(listed.data()) +
                    std::min(i, listed.element_count() - 1) * size,
                size, static_cast<std::byte*>(value.mutable_data()) + i * size);
  return value;
}

ForeignAttribute convert_attribute(const schema::Attribute& attribute, Importer& importer) {
  const schema::Attribute::List& list = attribute.list();
  if (attribute.has_call_attribute())
    fail(ErrorCode::invalid_argument, "a function with the attribute '", attribute.call_attribute(),
         "' is not supported");
  if (attribute.has_text()) return std::string(attribute.text());
  if (attribute.has_real()) return double{attribute.real()};
  if (attribute.has_tensor())
    return read_tensor(attribute.tensor(), get_tensor_type(attribute.tensor()), importer);
  if (!list.texts().empty())
    return std::vector<std::string>(list.texts().begin(), list.texts().end());
  if (!list.reals().empty()) return std::vector<double>(list.reals().begin(), list.reals().end());
  if (!list.dtypes().empty()) return Integers(list.dtypes().begin(), list.dtypes().end());
  if (attribute.has_list()) return Integers(list.integers().begin(), list.integers().end());
  return attribute.has_flag()    ? std::int64_t{attribute.flag()}
         : attribute.has_dtype() ? attribute.dtype()
                                 : attribute.integer();
}

}  // namespace gradgraph::interop

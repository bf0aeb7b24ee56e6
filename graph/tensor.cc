#include "graph/tensor.h"

#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "graph/convert.h"

namespace gradgraph {
namespace {

void check_address(const void* data, const TensorType& type) {
  if (type.shape.element_count() == 0) return;
  if (data == nullptr) fail(ErrorCode::invalid_argument, "the data of ", type, " is null");
  if (reinterpret_cast<std::uintptr_t>(data) % size_of(type.dtype) != 0) {
    fail(ErrorCode::invalid_argument, "the data of ", type, " must be aligned to ",
         size_of(type.dtype), " bytes");
  }
}

std::int64_t normalize_index(std::int64_t index, int axis, const TensorType& type) {
  const std::int64_t size = type.shape.dims()[axis].size();
  if (index < -size || index >= size)
    fail(ErrorCode::out_of_range, "axis ", axis, " of ", type, " has no index ", index);
  return index < 0 ? index + size : index;
}

}  // namespace

Tensor Tensor::view(const void* data, TensorType type, Access access,
                    std::shared_ptr<const void> owner, DeviceCopy device_copy) {
  const std::int64_t count = type.shape.element_count();
  const std::int64_t bytes = count * size_of(type.dtype);
  Tensor tensor;
  tensor.body_ = std::make_shared<const Body>(
      Body{std::move(type), count, bytes, data, access, std::move(owner), device_copy});
  return tensor;
}

Tensor Tensor::uninitialized(const Shape& shape, DType dtype) {
  const std::shared_ptr<std::byte> memory = allocate(shape.element_count() * size_of(dtype));
  return view(memory.get(), {dtype, shape}, Access::owned, memory);
}

Tensor Tensor::from_memory(const void* data, TensorType type, std::shared_ptr<const void> owner) {
  check_address(data, type);
  return view(data, std::move(type), Access::read_only, std::move(owner));
}

Tensor Tensor::from_memory(void* data, TensorType type, std::shared_ptr<const void> owner) {
  check_address(data, type);
  return view(data, std::move(type), Access::external, std::move(owner));
}

Tensor Tensor::full(const Shape& shape, double value, DType dtype) {
  Tensor tensor = uninitialized(shape, dtype);
  visit_dtype(
      dtype, [&]<class T>(T) { std::ranges::fill(tensor.mutable_values<T>(), convert<T>(value)); });
  return tensor;
}

void* Tensor::mutable_data() {
  if (!is_writable())
    fail(ErrorCode::invalid_argument, "the tensor borrows const memory and cannot be written");
  return const_cast<void*>(body_->data);
}

bool Tensor::overlaps(const Tensor& other) const {
  const auto first = reinterpret_cast<std::intptr_t>(data());
  const auto second = reinterpret_cast<std::intptr_t>(other.data());
  return std::max(first, second) < std::min(first + byte_count(), second + other.byte_count());
}

Tensor Tensor::cast(DType dtype) const {
  Tensor result = uninitialized(shape(), dtype);
  convert_into(result.mutable_data(), dtype, element_count());
  return result;
}

Tensor Tensor::unshared() && {
  const bool is_sole_owner =
      body().access == Access::owned && body_->owner.use_count() == 1 && body_.use_count() == 1;
  return is_sole_owner ? std::move(*this) : clone();
}

Tensor Tensor::reshaped(const Shape& shape) const {
  check_count(element_count(), shape);
  return view(data(), {dtype(), shape}, body_->access, body_->owner, body_->device_copy);
}

Tensor Tensor::rows(std::int64_t begin, std::int64_t end) const {
  if (shape().rank() == 0 || begin < 0 || begin > end || end > shape()[0].size()) {
    fail(ErrorCode::out_of_range, "rows ", begin, " to ", end, " are not in ", type());
  }
  Integers sizes = shape().sizes();
  const std::int64_t offset = begin == 0 ? 0 : byte_count() / sizes[0] * begin;
  sizes[0] = end - begin;
  DeviceCopy device_copy = body_->device_copy;
  if (device_copy.data != nullptr) device_copy.data += offset;
  return view(static_cast<const std::byte*>(data()) + offset, {dtype(), sizes}, body_->access,
              body_->owner, device_copy);
}

Tensor Tensor::operator[](std::int64_t index) const {
  if (shape().rank() == 0) fail(ErrorCode::shape_mismatch, type(), " has no axis to index");
  const std::int64_t row = normalize_index(index, 0, type());
  const std::vector<Dim>& dims = shape().dims();
  return rows(row, row + 1).reshaped(std::vector<Dim>(dims.begin() + 1, dims.end()));
}

std::size_t Tensor::get_flat_index(std::initializer_list<std::int64_t> indices) const {
  const std::vector<Dim>& dims = shape().dims();
  if (indices.size() != dims.size()) {
    fail(ErrorCode::shape_mismatch, "an element of ", type(), " takes ", dims.size(),
         " indices, not ", indices.size());
  }
  std::int64_t flat_index = 0;
  for (int axis = 0; const std::int64_t index : indices) {
    flat_index = flat_index * dims[axis].size() + normalize_index(index, axis, type());
    ++axis;
  }
  return flat_index;
}

void Tensor::convert_element(void* destination, DType dtype, std::size_t flat_index) const {
  visit_dtype(this->dtype(), [&]<class From>(From) {
    const From element = static_cast<const From*>(data())[flat_index];
    visit_dtype(dtype,
                [&]<class To>(To) { *static_cast<To*>(destination) = convert<To>(element); });
  });
}

void Tensor::check_count(std::size_t count, const Shape& shape) {
  if (std::cmp_not_equal(count, shape.element_count())) {
    fail(ErrorCode::shape_mismatch, "shape ", shape, " takes ", shape.element_count(),
         " values, not ", count);
  }
}

void Tensor::fail_undefined() { fail(ErrorCode::invalid_argument, "the tensor is undefined"); }

void Tensor::check_dtype(DType expected) const {
  if (dtype() != expected)
    fail(ErrorCode::dtype_mismatch, "the tensor holds ", dtype(), ", not ", expected);
}

void Tensor::convert_into(void* destination, DType dtype, std::int64_t count) const {
  if (count != element_count())
    fail(ErrorCode::shape_mismatch, "expected one element, but the tensor is ", type());
  visit_dtype(this->dtype(), [&]<class From>(From) {
    visit_dtype(dtype, [&]<class To>(To) {
      std::ranges::transform(values<From>(), static_cast<To*>(destination),
                             [](From x) { return convert<To>(x); });
    });
  });
}

Tensor convert_number(const Tensor& number, DType dtype) {
  Tensor converted = number.cast(dtype);
  if (!is_floating(dtype) && converted.item<double>() != number.item<double>())
    fail(ErrorCode::dtype_mismatch, "the number ", number.item<double>(), " is not a value of ",
         dtype);
  return converted;
}

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "undefined";
  constexpr std::int64_t max_printed_elements = 16;
  const std::int64_t count = tensor.element_count();
  const Tensor prefix = tensor.reshaped({count}).rows(0, std::min(count, max_printed_elements));
  std::string text;
  if (is_floating(tensor.dtype())) {
    text = absl::StrJoin(prefix.to_vector<double>(), ", ");
  } else if (tensor.dtype() == DType::u64) {
    text = absl::StrJoin(prefix.values<std::uint64_t>(), ", ");
  } else {
    text = absl::StrJoin(prefix.to_vector<std::int64_t>(), ", ");
  }
  return absl::StrCat(tensor.type(), " {", text, count > max_printed_elements ? ", ...}" : "}");
}

}  // namespace gradgraph

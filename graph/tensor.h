// Arrays of values: what is fed to a graph and what comes back.
#pragma once

#include <algorithm>
#include <concepts>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device.h"
#include "dtype.h"
#include "shape.h"

namespace gradgraph {

class DeviceMemory;

/// The type of a plain number in an expression.
template <class T>
concept Number = Element<T> && std::is_arithmetic_v<T>;

/// A dense row-major array. Copies share their elements; `clone()` does not.
class Tensor {
 public:
  /// An undefined tensor. Only `defined()` may be called on it.
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) = default;
  /// Assignment rebinds the handle and writes no element, so `t[0] = u` does not compile.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & = default;
  ~Tensor() = default;

  /// New memory, whose elements must be written before they are read. Here and below, `shape` must
  /// be fully known.
  static Tensor uninitialized(const Shape& shape, DType dtype = DType::f32);
  /// Every element is the value, converted as the `cast` op converts.
  static Tensor full(const Shape& shape, double value, DType dtype = DType::f32);
  static Tensor zeros(const Shape& shape, DType dtype = DType::f32) {
    return full(shape, 0, dtype);
  }
  static Tensor ones(const Shape& shape, DType dtype = DType::f32) { return full(shape, 1, dtype); }

  /// A copy of `values` in row-major order, whose element type gives the dtype. Throws unless they
  /// fill the shape. Without a shape, it has rank 1.
  template <class Range, Element T = Range::value_type>
  static Tensor from(const Range& values, const Shape& shape) {
    check_count(values.size(), shape);
    Tensor tensor = uninitialized(shape, dtype_of<T>());
    std::copy(values.begin(), values.end(), static_cast<T*>(tensor.mutable_data()));
    return tensor;
  }
  template <class Range, Element T = Range::value_type>
  static Tensor from(const Range& values) {
    return from(values, {values.size()});
  }
  template <Element T>
  static Tensor from(std::initializer_list<T> values, const Shape& shape) {
    return from(std::span(values), shape);
  }
  template <Element T>
  static Tensor from(std::initializer_list<T> values) {
    return from(std::span(values));
  }

  /// Rank 0, with the dtype of T.
  template <Element T>
  static Tensor scalar(T value) {
    return from({value}, Shape{});
  }

  /// A view of contiguous memory that must outlive it. It is read-only if the elements are const.
  template <class Range>
  static Tensor borrow(Range&& values,
                       const Shape& shape)  // NOLINT(cppcoreguidelines-missing-std-forward)
    requires std::ranges::borrowed_range<Range>
  {
    using T = std::remove_reference_t<decltype(*values.data())>;
    check_count(values.size(), shape);
    return from_memory(values.data(), {dtype_of<std::remove_const_t<T>>(), shape}, nullptr);
  }

  /// A view of row-major elements in memory that `owner` keeps alive, such as a mapped file. It is
  /// read-only if `data` points to const. Throws unless `data` is aligned to the element size.
  static Tensor from_memory(const void* data, TensorType type, std::shared_ptr<const void> owner);
  static Tensor from_memory(void* data, TensorType type, std::shared_ptr<const void> owner);

  /// False only for a default-constructed one.
  bool defined() const { return body_ != nullptr; }
  /// Its shape is fully known.
  const TensorType& type() const { return body().type; }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  /// The product of the sizes, and the bytes that those elements take.
  std::int64_t element_count() const { return body().element_count; }
  std::int64_t byte_count() const { return body().byte_count; }

  /// The elements. T must be the tensor's element type.
  template <Element T>
  std::span<const T> values() const& {
    check_dtype(dtype_of<T>());
    return {static_cast<const T*>(data()), static_cast<std::size_t>(element_count())};
  }
  template <Element T>
  std::span<const T> values() const&& = delete;  // The span would dangle: use to_vector().

  /// The same for writing, which every copy of the tensor sees.
  template <Element T>
  std::span<T> mutable_values() & {
    check_dtype(dtype_of<T>());
    return {static_cast<T*>(mutable_data()), static_cast<std::size_t>(element_count())};
  }

  /// The only element, converted to T. Throws unless there is exactly one.
  template <Element T>
  T item() const {
    T value{};
    convert_into(&value, dtype_of<T>(), 1);
    return value;
  }

  /// One element, converted to T. There is an index for each axis, and a negative one counts from
  /// the end. Throws if one is out of range.
  template <Element T = double>
  T at(std::integral auto... indices) const {
    T value{};
    convert_element(&value, dtype_of<T>(), get_flat_index({static_cast<std::int64_t>(indices)...}));
    return value;
  }
  /// The same element for writing. T must be the tensor's element type.
  template <Element T>
  T& mutable_at(std::integral auto... indices) & {
    return mutable_values<T>()[get_flat_index({static_cast<std::int64_t>(indices)...})];
  }

  /// The elements, converted to T.
  template <Element T>
  std::vector<T> to_vector() const {
    const Tensor converted = cast(dtype_of<T>());
    return {converted.values<T>().begin(), converted.values<T>().end()};
  }

  /// The first of `byte_count()` bytes.
  const void* data() const { return body().data; }
  /// False if the memory was borrowed as const. Asking to write it then throws.
  bool is_writable() const { return body().access != Access::read_only; }
  /// `data()` for writing.
  void* mutable_data();
  /// Whether the two share any memory.
  bool overlaps(const Tensor& other) const;

  /// A copy with elements of its own.
  Tensor clone() const { return cast(dtype()); }
  /// A tensor that shares its elements with no other: this one if it is the sole owner, and
  /// otherwise a clone.
  Tensor unshared() &&;
  /// A copy, converted as the `cast` op converts.
  Tensor cast(DType dtype) const;
  /// The same elements, shared, under another shape with the same element count.
  Tensor reshaped(const Shape& shape) const;
  /// Rows [begin, end) of the first axis, shared. Throws unless they lie within it.
  Tensor rows(std::int64_t begin, std::int64_t end) const;
  /// The part at one index of the first axis, shared, without that axis. A negative index counts
  /// from the end.
  Tensor operator[](std::int64_t index) const;

  /// A read-only copy that also lies on `device`, so that feeding it there transfers nothing. So
  /// do its `rows` and reshapes. The host can still read it. For the CPU, it is this tensor.
  Tensor to(const Device& device) const;
  /// The address of its copy in `memory`, or null if it has none there.
  const void* find_device_data(const DeviceMemory* memory) const {
    return body().device_copy.memory == memory ? body_->device_copy.data : nullptr;
  }

 private:
  enum class Access : std::uint8_t {
    read_only,
    external,  ///< Writable, and visible to code that holds no tensor.
    owned,
  };

  /// `Body::owner` owns it too.
  struct DeviceCopy {
    const DeviceMemory* memory;
    const std::byte* data;
  };

  struct Body {
    TensorType type;
    std::int64_t element_count;
    std::int64_t byte_count;
    const void* data;
    Access access;
    std::shared_ptr<const void> owner;
    DeviceCopy device_copy;
  };

  static Tensor view(const void* data, TensorType type, Access access,
                     std::shared_ptr<const void> owner, DeviceCopy device_copy = {});
  static void check_count(std::size_t count, const Shape& shape);
  [[noreturn]] static void fail_undefined();
  const Body& body() const {
    if (!body_) fail_undefined();
    return *body_;
  }
  void check_dtype(DType expected) const;
  void convert_into(void* destination, DType dtype, std::int64_t count) const;
  void convert_element(void* destination, DType dtype, std::size_t flat_index) const;
  std::size_t get_flat_index(std::initializer_list<std::int64_t> indices) const;

  std::shared_ptr<const Body> body_;
};

/// A scalar in another dtype. Throws unless that is floating point or holds the value exactly.
Tensor convert_number(const Tensor& number, DType dtype);

/// The type and the first few elements on one line: "f32[2] {1, 2.5}". `<<` prints rows instead.
std::string to_string(const Tensor& tensor);

}  // namespace gradgraph

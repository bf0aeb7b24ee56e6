// Shapes, which may be only partly known while a graph is being built.
#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "dtype.h"

namespace gradgraph {

using Integers = std::vector<std::int64_t>;

/// A shape that exceeds either limit is rejected on construction.
inline constexpr int max_rank = 16;
inline constexpr std::int64_t max_elements = std::int64_t{1} << 48;

/// A size, a symbolic name that has one size throughout a run, or unknown (the default, or -1).
class Dim {
 public:
  Dim() = default;
  /// Throws if the size is below -1, or the name is not one that a variable could have.
  template <std::integral T>
  Dim(T size) : size_(validate_size(static_cast<std::int64_t>(size))) {}
  Dim(std::string name);
  Dim(const char* name) : Dim(std::string(name)) {}

  /// Whether it is a number.
  bool is_known() const { return size_ >= 0; }
  /// Whether it is a name.
  bool is_named() const { return name_ != nullptr; }
  /// -1 unless known.
  std::int64_t size() const { return size_; }
  /// Empty unless named.
  std::string_view name() const { return name_ ? *name_ : std::string_view(); }

  /// Whether the two are syntactically equal. Two unknowns are, though their sizes may differ.
  friend bool operator==(const Dim& a, const Dim& b) {
    return a.size_ == b.size_ && a.name() == b.name();
  }

 private:
  static std::int64_t validate_size(std::int64_t size);

  std::int64_t size_ = -1;
  std::shared_ptr<const std::string> name_;
};

/// A list of dimensions, outermost first. The default is rank 0: a scalar.
class Shape {
 public:
  Shape() = default;
  /// Throws if it exceeds `max_rank` or `max_elements`.
  Shape(std::initializer_list<Dim> dims) : Shape(std::vector<Dim>(dims)) {}
  Shape(std::vector<Dim> dims);
  template <std::integral T>
  Shape(const std::vector<T>& sizes) : Shape(std::vector<Dim>(sizes.begin(), sizes.end())) {}

  /// A shape of unknown rank.
  static Shape unknown();

  /// False only for `unknown()`.
  bool has_rank() const { return has_rank_; }
  /// Whether every dimension is a number.
  bool is_known() const;

  /// These three throw if the rank is unknown. A negative axis counts from the end.
  int rank() const { return static_cast<int>(dims().size()); }
  const std::vector<Dim>& dims() const;
  const Dim& operator[](std::int64_t axis) const;

  /// These two throw unless `is_known()`.
  Integers sizes() const;
  std::int64_t element_count() const;

  /// Whether the two are syntactically equal.
  friend bool operator==(const Shape&, const Shape&) = default;

 private:
  std::vector<Dim> dims_;
  bool has_rank_ = true;
};

/// What is known about a variable before it has a value.
struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

/// Whether the two can be equal at run time.
bool compatible(const Dim& a, const Dim& b);
bool compatible(const Shape& a, const Shape& b);

/// Whether the two are equal in every run.
bool always_equal(const Shape& a, const Shape& b);

/// Converts an axis in [-rank, rank) to one in [0, rank), or throws.
int normalize_axis(std::int64_t axis, int rank);

/// The number, the name, or "?".
std::string to_string(const Dim& dim);
/// For example "[batch, ?, 3]".
std::string to_string(const Shape& shape);
/// For example "f32[batch, 3]".
std::string to_string(const TensorType& type);

}  // namespace gradgraph

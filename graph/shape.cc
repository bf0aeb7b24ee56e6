#include "graph/shape.h"

#include <algorithm>

#include "base/fail.h"
#include "graph/names.h"

namespace gradgraph {

Dim::Dim(std::string name) : name_(std::make_shared<const std::string>(std::move(name))) {
  check_name(*name_);
}

std::int64_t Dim::validate_size(std::int64_t size) {
  if (size < -1) fail(ErrorCode::invalid_argument, "a dimension cannot be ", size);
  return size;
}

Shape::Shape(std::vector<Dim> dims) : dims_(std::move(dims)) {
  if (dims_.size() > max_rank) {
    fail(ErrorCode::out_of_range, "rank ", dims_.size(), " is over the limit of ", max_rank);
  }
  // Zeros count as ones, so that no product of some of the sizes can overflow either.
  std::int64_t remaining_capacity = max_elements;
  for (const Dim& dim : dims_) {
    if (dim.size() > 1) remaining_capacity /= dim.size();
  }
  if (remaining_capacity == 0)
    fail(ErrorCode::out_of_range, "shape ", *this, " is over the limit of 2^48 elements");
}

Shape Shape::unknown() {
  Shape shape;
  shape.has_rank_ = false;
  return shape;
}

bool Shape::is_known() const { return has_rank_ && std::ranges::all_of(dims_, &Dim::is_known); }

const std::vector<Dim>& Shape::dims() const {
  if (!has_rank_) fail(ErrorCode::shape_mismatch, "the rank must be known");
  return dims_;
}

const Dim& Shape::operator[](std::int64_t axis) const {
  return dims_[normalize_axis(axis, rank())];
}

Integers Shape::sizes() const {
  if (!is_known())
    fail(ErrorCode::shape_mismatch, "every dimension of ", *this, " must be a number");
  Integers sizes(dims_.size());
  std::ranges::transform(dims_, sizes.begin(), &Dim::size);
  return sizes;
}

std::int64_t Shape::element_count() const {
  std::int64_t count = 1;
  for (const std::int64_t size : sizes()) count *= size;
  return count;
}

bool compatible(const Dim& a, const Dim& b) {
  return !a.is_known() || !b.is_known() || a.size() == b.size();
}

bool compatible(const Shape& a, const Shape& b) {
  return !a.has_rank() || !b.has_rank() ||
         std::ranges::equal(a.dims(), b.dims(),
                            [](const Dim& x, const Dim& y) { return compatible(x, y); });
}

bool always_equal(const Shape& a, const Shape& b) {
  return a.has_rank() && a == b && std::ranges::all_of(a.dims(), [](const Dim& dim) {
           return dim.is_known() || dim.is_named();
         });
}

int normalize_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    fail(ErrorCode::out_of_range, "there is no axis ", axis, " at rank ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::string to_string(const Dim& dim) {
  if (dim.is_known()) return std::to_string(dim.size());
  return dim.is_named() ? std::string(dim.name()) : "?";
}

std::string to_string(const Shape& shape) {
  return shape.has_rank() ? format_list(shape.dims()) : "[...]";
}

std::string to_string(const TensorType& type) { return absl::StrCat(type.dtype, type.shape); }

}  // namespace gradgraph

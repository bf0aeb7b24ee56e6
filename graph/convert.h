// From a run-time dtype to its C++ type, and the one rule for converting elements. Not installed.
#pragma once

#include <cmath>
#include <limits>

#include "dtype.h"

namespace gradgraph {

/// Calls `visitor` with a zero of the C++ type that corresponds to `dtype`.
template <class Visitor>
decltype(auto) visit_dtype(DType dtype, const Visitor& visitor) {
  switch (dtype) {  // NOLINTBEGIN(bugprone-branch-clone): the types differ
    case DType::boolean: return visitor(bool{});
    case DType::i8: return visitor(std::int8_t{});
    case DType::i16: return visitor(std::int16_t{});
    case DType::i32: return visitor(std::int32_t{});
    case DType::i64: return visitor(std::int64_t{});
    case DType::u8: return visitor(std::uint8_t{});
    case DType::u16: return visitor(std::uint16_t{});
    case DType::u32: return visitor(std::uint32_t{});
    case DType::u64: return visitor(std::uint64_t{});
    case DType::f16: return visitor(Float16{});
    case DType::bf16: return visitor(BFloat16{});
    case DType::f32: return visitor(float{});
    case DType::f64: break;
  }  // NOLINTEND(bugprone-branch-clone)
  return visitor(double{});
}

/// Integers wrap. A float becomes an integer by truncating and saturating, and NaN becomes 0.
template <Element To, Element From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && is_integer(dtype_of<To>())) {
    using Limits = std::numeric_limits<To>;
    // Selects instead of branches, so that loops over it vectorise.
    const bool is_high = value >= static_cast<From>(Limits::max());
    const bool is_low = value <= static_cast<From>(Limits::min());
    const From bounded = is_high ? 0 : is_low ? 0 : value;
    const auto inside = static_cast<To>(std::isnan(value) ? 0 : bounded);
    return is_high ? Limits::max() : is_low ? Limits::min() : inside;
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace gradgraph

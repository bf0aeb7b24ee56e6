// Element types, and the C++ type that corresponds to each.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace gradgraph {

enum class DType : std::uint8_t {
  boolean,
  i8,
  i16,
  i32,
  i64,
  u8,
  u16,
  u32,
  u64,
  f16,
  bf16,
  f32,
  f64
};

/// The category of a dtype.
enum class DTypeKind : std::uint8_t { boolean, integer, floating };

/// The properties of a dtype. `size` is in bytes per element.
struct DTypeTraits {
  DType dtype;
  std::string_view name;
  std::int64_t size;
  DTypeKind kind;
  bool is_signed;
};

/// One row for each dtype, indexed by the enumerator's value.
inline constexpr std::array<DTypeTraits, 13> dtype_traits = {{
    {DType::boolean, "bool", 1, DTypeKind::boolean, false},
    {DType::i8, "i8", 1, DTypeKind::integer, true},
    {DType::i16, "i16", 2, DTypeKind::integer, true},
    {DType::i32, "i32", 4, DTypeKind::integer, true},
    {DType::i64, "i64", 8, DTypeKind::integer, true},
    {DType::u8, "u8", 1, DTypeKind::integer, false},
    {DType::u16, "u16", 2, DTypeKind::integer, false},
    {DType::u32, "u32", 4, DTypeKind::integer, false},
    {DType::u64, "u64", 8, DTypeKind::integer, false},
    {DType::f16, "f16", 2, DTypeKind::floating, true},
    {DType::bf16, "bf16", 2, DTypeKind::floating, true},
    {DType::f32, "f32", 4, DTypeKind::floating, true},
    {DType::f64, "f64", 8, DTypeKind::floating, true},
}};

/// The row of `dtype_traits` for `dtype`.
constexpr const DTypeTraits& get_traits(DType dtype) {
  return dtype_traits.at(static_cast<std::size_t>(dtype));
}

/// The integer dtype with `size` bytes per element. Empty if there is none.
constexpr std::optional<DType> find_integer_dtype(std::int64_t size, bool is_signed) {
  for (const DTypeTraits& traits : dtype_traits)
    if (traits.kind == DTypeKind::integer && traits.size == size && traits.is_signed == is_signed)
      return traits.dtype;
  return std::nullopt;
}

/// IEEE half precision. For storage: arithmetic on it is done in f32.
struct Float16 {
  Float16() = default;
  /// Rounds to the nearest.
  explicit Float16(float value);
  explicit operator float() const;
  std::uint16_t bits = 0;
};

/// The upper half of an f32. For storage: arithmetic on it is done in f32.
struct BFloat16 {
  BFloat16() = default;
  /// Rounds to the nearest.
  explicit BFloat16(float value);
  explicit operator float() const;
  std::uint16_t bits = 0;
};

/// A C++ type that tensors can hold.
template <class T>
concept Element = (std::is_arithmetic_v<T> && sizeof(T) <= 8) || std::is_same_v<T, Float16> ||
                  std::is_same_v<T, BFloat16>;

/// The dtype that holds T. An integer type is matched by size and signedness.
template <Element T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_integral_v<T>) {
    constexpr DType dtype = find_integer_dtype(sizeof(T), std::is_signed_v<T>).value();  // NOLINT
    return dtype;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::f32 : DType::f64;
  } else {
    return std::is_same_v<T, Float16> ? DType::f16 : DType::bf16;
  }
}

/// bool is neither floating nor an integer. The narrow floats are f16 and bf16.
constexpr bool is_floating(DType dtype) { return get_traits(dtype).kind == DTypeKind::floating; }
constexpr bool is_integer(DType dtype) { return get_traits(dtype).kind == DTypeKind::integer; }
constexpr bool is_narrow_float(DType dtype) {
  return is_floating(dtype) && get_traits(dtype).size < 4;
}

/// Bytes per element.
constexpr std::int64_t size_of(DType dtype) { return get_traits(dtype).size; }

/// "f32", "i64", "bool" and so on.
std::string to_string(DType dtype);
/// The inverse of `to_string`. Empty for any other text.
std::optional<DType> parse_dtype(std::string_view name);

}  // namespace gradgraph

#include "weights/conversion.h"

#include <bit>
#include <cstring>

#include "graph/convert.h"

namespace gradgraph {
namespace {

// The conversions of Float16 and BFloat16 are function calls, which are several times slower than
// reading a file. These give the same bits without calls or branches.

constexpr std::uint32_t f32_sign_bit = 0x8000'0000;
constexpr std::int32_t f32_infinity_bits = 0x7f80'0000;
constexpr std::int32_t f32_quiet_nan_bit = 0x0040'0000;
/// How many more mantissa bits f32 has than f16.
constexpr int f16_mantissa_shift = 13;
/// The difference of the two exponent biases, in an f32's exponent field.
constexpr std::int32_t f16_bias_difference = (127 - 15) << 23;
/// The smallest normal f16.
constexpr float f16_min_normal = 0x1p-14F;

/// Both operands are computed, which the compiler may not do for floats behind a branch.
constexpr std::int32_t select_bits(bool condition, std::int32_t if_true, std::int32_t if_false) {
  const std::int32_t mask = -static_cast<std::int32_t>(condition);
  return (if_true & mask) | (if_false & ~mask);
}

std::int32_t get_bits(float value) { return std::bit_cast<std::int32_t>(value); }

std::uint32_t widen_bf16(std::uint16_t bits) { return std::uint32_t{bits} << 16; }

std::uint16_t narrow_to_bf16(std::uint32_t bits) {
  const bool is_nan = static_cast<std::int32_t>(bits & ~f32_sign_bit) > f32_infinity_bits;
  return (is_nan ? bits | f32_quiet_nan_bit : bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

/// A table of all values is faster than the arithmetic, without an instruction for it.
void widen_f16_elements(const Tensor& source, Tensor& destination) {
  static const std::vector<float> table = [] {
    std::vector<float> values;
    for (int bits = 0; bits <= std::numeric_limits<std::uint16_t>::max(); ++bits)
      values.push_back(convert<float>(std::bit_cast<Float16>(static_cast<std::uint16_t>(bits))));
    return values;
  }();
  std::ranges::transform(source.values<Float16>(), destination.mutable_values<float>().begin(),
                         [values = table.data()](Float16 x) { return values[x.bits]; });
}

std::uint16_t narrow_to_f16(std::uint32_t bits) {
  const auto magnitude = static_cast<std::int32_t>(bits & ~f32_sign_bit);
  const std::int32_t truncated = magnitude >> f16_mantissa_shift;
  const std::int32_t normal =
      (magnitude - f16_bias_difference + 0xfff + (truncated & 1)) >> f16_mantissa_shift;
  // The unit in the last place of 0.5 is that of a subnormal f16, so the sum rounds as f16 does.
  const std::int32_t subnormal = get_bits(std::bit_cast<float>(magnitude) + 0.5F) - get_bits(0.5F);
  const std::int32_t rounded =
      select_bits(magnitude < get_bits(f16_min_normal), subnormal, std::min(normal, 0x7c00));
  return select_bits(magnitude > f32_infinity_bits, 0x7e00 | (truncated & 0x3ff), rounded) |
         ((bits & f32_sign_bit) >> 16);
}

/// The copies let the elements be read and written as integers.
template <class From, class To, To (*Convert)(From)>
void convert_bits(const Tensor& source, Tensor& destination) {
  const auto* input = static_cast<const std::byte*>(source.data());
  auto* output = static_cast<std::byte*>(destination.mutable_data());
  for (std::int64_t i = 0, count = source.element_count(); i < count; ++i) {
    From bits{};
    std::memcpy(&bits, input + i * sizeof(From), sizeof(From));
    const To result = Convert(bits);
    std::memcpy(output + i * sizeof(To), &result, sizeof(To));
  }
}

/// The smallest magnitude that rounds to infinity.
double get_overflow_threshold(DType dtype) {
  switch (dtype) {
    case DType::f16: return 0x1.ffep15;
    case DType::bf16: return 0x1.ffp127;
    case DType::f32: return 0x1.ffffffp127;
    default: return std::numeric_limits<double>::infinity();
  }
}

template <class T>
std::optional<double> find_finite_at_least(std::span<const T> values, T threshold) {
  const auto overflows = [threshold](T value) {
    return static_cast<int>(std::abs(value) >= threshold) &
           static_cast<int>(std::abs(value) <= std::numeric_limits<T>::max());
  };
  int has_overflow = 0;  // A loop without an early exit vectorizes.
  for (const T value : values) has_overflow |= overflows(value);
  if (has_overflow == 0) return std::nullopt;
  return *std::ranges::find_if(values, overflows);
}

/// The strides are in elements. `source` has `row_count` rows of `column_count`.
template <std::int64_t ElementBytes>
void transpose_elements(const std::byte* source, std::int64_t source_stride, std::byte* destination,
                        std::int64_t destination_stride, std::int64_t row_count,
                        std::int64_t column_count) {
  // Rows whose stride is a power of two share a cache set, so no more are read than it has ways.
  constexpr std::int64_t tile_rows = 8;
  constexpr std::int64_t tile_columns = 64 / ElementBytes;
  for (std::int64_t first_column = 0; first_column < column_count; first_column += tile_columns) {
    const std::int64_t end_column = std::min(first_column + tile_columns, column_count);
    for (std::int64_t first_row = 0; first_row < row_count; first_row += tile_rows) {
      const auto copy_tile = [&](auto tile_row_count) {
        for (std::int64_t column = first_column; column < end_column; ++column) {
          std::byte* output =
              destination + (column * destination_stride + first_row) * ElementBytes;
          const std::byte* input = source + (first_row * source_stride + column) * ElementBytes;
          // The hardware does not predict stores that are a row apart.
          if (column + tile_columns < column_count)
            __builtin_prefetch(output + tile_columns * destination_stride * ElementBytes, 1, 2);
          for (std::int64_t row = 0; row < tile_row_count; ++row)
            std::memcpy(output + row * ElementBytes, input + row * source_stride * ElementBytes,
                        ElementBytes);
        }
      };
      // A constant count unrolls the innermost loop.
      row_count - first_row >= tile_rows
          ? copy_tile(std::integral_constant<std::int64_t, tile_rows>())
          : copy_tile(row_count - first_row);
    }
  }
}

/// Transposes the columns of `source` from `source_column` on into those of `destination` from
/// `destination_column` on. It copies every row of both.
void transpose_block(const Tensor& source, std::int64_t source_column, Tensor& destination,
                     std::int64_t destination_column) {
  visit_dtype(source.dtype(), [&]<class T>(T) {
    transpose_elements<sizeof(T)>(
        static_cast<const std::byte*>(source.data()) + source_column * sizeof(T),
        source.shape()[1].size(),
        static_cast<std::byte*>(destination.mutable_data()) + destination_column * sizeof(T),
        destination.shape()[1].size(), source.shape()[0].size(), destination.shape()[0].size());
  });
}

}  // namespace

std::int64_t get_transposition_row_count(std::int64_t row_bytes) {
  // With fewer, each pass over the matrix would use only a part of each cache line.
  constexpr std::int64_t min_row_count = 64;
  return std::max(min_row_count, chunk_bytes / std::max<std::int64_t>(row_bytes, 1));
}

void convert_elements(const Tensor& source, Tensor destination) {
  using std::uint16_t, std::uint32_t;
  const auto is_conversion = [&](DType from, DType to) {
    return source.dtype() == from && destination.dtype() == to;
  };
  if (is_conversion(DType::bf16, DType::f32))
    return convert_bits<uint16_t, uint32_t, widen_bf16>(source, destination);
  if (is_conversion(DType::f16, DType::f32)) return widen_f16_elements(source, destination);
  if (is_conversion(DType::f32, DType::bf16))
    return convert_bits<uint32_t, uint16_t, narrow_to_bf16>(source, destination);
  if (is_conversion(DType::f32, DType::f16))
    return convert_bits<uint32_t, uint16_t, narrow_to_f16>(source, destination);
  if (is_narrow_float(source.dtype())) {
    const Tensor widened = Tensor::uninitialized(source.shape());
    convert_elements(source, widened);
    return convert_elements(widened, std::move(destination));
  }
  const Tensor converted = source.cast(destination.dtype());
  std::memcpy(destination.mutable_data(), converted.data(), converted.byte_count());
}

bool can_overflow(DType from, DType to) {
  return get_overflow_threshold(to) < get_overflow_threshold(from) && is_floating(from);
}

std::optional<double> find_overflow(const Tensor& source, DType dtype) {
  if (!can_overflow(source.dtype(), dtype)) return std::nullopt;
  if (dtype == DType::f32)
    return find_finite_at_least(source.values<double>(), get_overflow_threshold(dtype));
  const auto threshold = static_cast<float>(get_overflow_threshold(dtype));
  if (source.dtype() == DType::f32) return find_finite_at_least(source.values<float>(), threshold);
  // The other conversions go through f32.
  if (const std::optional<double> value = find_overflow(source, DType::f32)) return value;
  const Tensor intermediate = Tensor::uninitialized(source.shape());
  convert_elements(source, intermediate);
  return find_overflow(intermediate, dtype);
}

void copy_rows_to_columns(const Tensor& rows, Tensor matrix, std::int64_t first_column) {
  transpose_block(rows, 0, matrix, first_column);
}

void copy_columns_to_rows(const Tensor& matrix, std::int64_t first_column, Tensor rows) {
  transpose_block(matrix, first_column, rows, 0);
}

Shape get_transposed_shape(const Shape& shape) { return {shape[1], shape[0]}; }

}  // namespace gradgraph

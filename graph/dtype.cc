#include "graph/dtype.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace gradgraph {
namespace {

static_assert(std::ranges::all_of(dtype_traits, [](const DTypeTraits& traits) {
  return &get_traits(traits.dtype) == &traits;
}));

/// Rounds to the nearest, with ties to even. A NaN becomes a quiet NaN.
std::uint16_t round_to_upper_half(float value) {
  constexpr std::uint32_t quiet_nan_bit = 1U << 6;
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t upper = bits >> 16;
  if (std::isnan(value)) return static_cast<std::uint16_t>(upper | quiet_nan_bit);
  return static_cast<std::uint16_t>((bits + 0x7fff + (upper & 1)) >> 16);
}

}  // namespace

Float16::Float16(float value) : bits(std::bit_cast<std::uint16_t>(static_cast<_Float16>(value))) {}

Float16::operator float() const { return static_cast<float>(std::bit_cast<_Float16>(bits)); }

BFloat16::BFloat16(float value) : bits(round_to_upper_half(value)) {}

BFloat16::operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

std::string to_string(DType dtype) { return std::string(get_traits(dtype).name); }

std::optional<DType> parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(dtype_traits, name, &DTypeTraits::name);
  if (found == dtype_traits.end()) return std::nullopt;
  return found->dtype;
}

}  // namespace gradgraph

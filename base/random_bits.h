// A counter-based source of random bits. Not installed.
#pragma once

#include <cstdint>

namespace gradgraph {

/// Element `index` of the SplitMix64 sequence that starts from `seed`.
constexpr std::uint64_t generate_random_bits(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t bits = seed + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

}  // namespace gradgraph

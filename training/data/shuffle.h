// A portable seeded shuffle; std::shuffle differs between standard libraries. Not installed.
#pragma once

#include <absl/numeric/int128.h>

#include <span>

#include "base/random_bits.h"

namespace gradgraph {

/// The Fisher-Yates shuffle.
inline void shuffle(std::span<std::int64_t> items, std::uint64_t seed) {
  for (std::size_t count = items.size(); count > 1; --count) {
    const std::uint64_t other =
        absl::Uint128High64(absl::uint128(generate_random_bits(seed, count)) * count);
    std::swap(items[count - 1], items[other]);
  }
}

}  // namespace gradgraph

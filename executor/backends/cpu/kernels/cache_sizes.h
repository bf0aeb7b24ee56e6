// The CPU's cache sizes, from which block sizes are derived.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdint>

namespace gradgraph::engine {

/// The data cache of one core, rounded down to a power of two.
inline std::int64_t get_l1_cache_bytes() {
  static const auto bytes = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(
      std::clamp<std::int64_t>(sysconf(_SC_LEVEL1_DCACHE_SIZE), 32 << 10, 128 << 10))));
  return bytes;
}

/// For one core. The bounds cover systems that report 0, and caches that a cluster of cores shares.
inline std::int64_t get_l2_cache_bytes() {
  static const std::int64_t bytes =
      std::clamp<std::int64_t>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 2 << 20);
  return bytes;
}

}  // namespace gradgraph::engine

// Memory for tensors and arenas. Not installed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace gradgraph {

/// The size of a cache line, and of the widest SIMD vector.
inline constexpr std::int64_t memory_alignment = 64;

/// Uninitialized and aligned, on huge pages if large. Throws Error when memory runs out.
std::shared_ptr<std::byte> allocate(std::int64_t bytes);

/// Like `allocate`, but a large size is rounded up to a multiple of the huge page size.
std::shared_ptr<std::byte> allocate_arena(std::int64_t bytes);

[[noreturn]] void fail_out_of_memory();

/// Calls `action`, and converts std::bad_alloc to an Error.
template <class Action>
auto translate_bad_alloc(const Action& action) {
  try {
    return action();
  } catch (const std::bad_alloc&) {
    fail_out_of_memory();
  }
}

constexpr std::int64_t divide_up(std::int64_t value, std::int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr std::int64_t round_up(std::int64_t value, std::int64_t multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace gradgraph

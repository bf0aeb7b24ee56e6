// Temporary memory for kernels that have no scratch operand. Not installed.
#pragma once

#include <cstddef>
#include <span>

namespace gradgraph {

/// Uninitialized, aligned, and valid until the thread's next call. It allocates only when it grows,
/// and also works while static objects are being destroyed.
std::byte* get_thread_scratch(std::size_t byte_count);

template <class T>
std::span<T> get_thread_scratch_array(std::size_t count) {
  return {reinterpret_cast<T*>(get_thread_scratch(count * sizeof(T))), count};
}

}  // namespace gradgraph

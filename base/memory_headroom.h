// A check to make before calling code that a failed allocation would break. Not installed.
#pragma once

#include <sys/mman.h>

#include "base/memory.h"

namespace gradgraph {

/// Throws Error unless 32 MiB more can be mapped. No page is touched.
inline void check_memory_headroom() {
  constexpr std::size_t bytes = std::size_t{32} << 20;
  void* const probe =
      ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (probe == MAP_FAILED) fail_out_of_memory();
  ::munmap(probe, bytes);
}

}  // namespace gradgraph

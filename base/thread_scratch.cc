#include "base/thread_scratch.h"

#include <cstdlib>

#include "base/memory.h"

namespace gradgraph {
namespace {

// Trivially destructible, because the main thread's destructors run before those of static objects.
thread_local void* scratch = nullptr;
thread_local std::size_t capacity = 0;

void release_scratch() {
  std::free(scratch);
  scratch = nullptr;
  capacity = 0;
}

struct ScratchReleaser {
  ~ScratchReleaser() { release_scratch(); }
};

}  // namespace

std::byte* get_thread_scratch(std::size_t byte_count) {
  if (byte_count > capacity) {
    thread_local const ScratchReleaser releaser;
    release_scratch();
    scratch = std::aligned_alloc(memory_alignment,
                                 round_up(static_cast<std::int64_t>(byte_count), memory_alignment));
    if (scratch == nullptr) fail_out_of_memory();
    capacity = byte_count;
  }
  return static_cast<std::byte*>(scratch);
}

}  // namespace gradgraph

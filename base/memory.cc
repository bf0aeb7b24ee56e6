#include "base/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "base/fail.h"

namespace gradgraph {

namespace {

/// Preallocated: constructing the message allocates, while copying the error does not.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const Error out_of_memory_error(ErrorCode::out_of_memory, "out of memory");

constexpr std::int64_t huge_page_bytes = std::int64_t{2} << 20;

std::int64_t choose_alignment(std::int64_t bytes) {
  return bytes >= huge_page_bytes / 2 ? huge_page_bytes : memory_alignment;
}

}  // namespace

void fail_out_of_memory() { throw Error(out_of_memory_error); }

std::shared_ptr<std::byte> allocate(std::int64_t bytes) {
  const std::int64_t alignment = choose_alignment(bytes);
  const std::int64_t size = round_up(std::max<std::int64_t>(bytes, 1), alignment);
  void* memory = std::aligned_alloc(alignment, size);
  if (memory == nullptr)
    translate_bad_alloc(
        [&] { fail(ErrorCode::out_of_memory, "cannot allocate ", bytes, " bytes"); });
  // A huge page is resident in full, so the last one is requested only if little of it is unused.
  if (alignment == huge_page_bytes)
    madvise(memory, size - bytes <= bytes / 16 ? size : size - huge_page_bytes, MADV_HUGEPAGE);
  return translate_bad_alloc(
      [&] { return std::shared_ptr<std::byte>(static_cast<std::byte*>(memory), std::free); });
}

std::shared_ptr<std::byte> allocate_arena(std::int64_t bytes) {
  return allocate(round_up(bytes, choose_alignment(bytes)));
}

}  // namespace gradgraph

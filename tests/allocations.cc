#include "allocations.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

namespace {

std::atomic<const std::function<bool(const void*)>*> allocation_hook = nullptr;

[[maybe_unused]] void* allocate(std::size_t size, const void* caller) {
  const auto* should_succeed = allocation_hook.load();
  if (should_succeed != nullptr && !(*should_succeed)(caller)) return nullptr;
  return std::malloc(std::max<std::size_t>(size, 1));
}

}  // namespace

#if !__has_feature(thread_sanitizer)  // ThreadSanitizer's operator new cannot be replaced.
void* operator new(std::size_t size) {
  if (void* memory = allocate(size, __builtin_return_address(0))) return memory;
  throw std::bad_alloc();
}
// A sanitizer's nothrow overload would not call the one above, and its memory must not go to free.
void* operator new(std::size_t size, const std::nothrow_t&) noexcept {
  return allocate(size, __builtin_return_address(0));
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
#endif

void watch_allocations(const std::function<bool(const void*)>& should_succeed,
                       const std::function<void()>& action) {
  allocation_hook = &should_succeed;
  const absl::Cleanup stop = [] { allocation_hook = nullptr; };
  action();
}

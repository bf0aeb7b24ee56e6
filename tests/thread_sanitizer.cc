// Abseil's library is not instrumented, so ThreadSanitizer cannot see its mutex. These definitions
// interpose on its methods, notify the sanitizer, and call the originals. Readers are not ordered
// among themselves, so a race between two runs still shows.

#include <absl/synchronization/mutex.h>

#ifdef ABSL_HAVE_THREAD_SANITIZER
#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include <array>
#include <bit>

namespace {

template <void (absl::Mutex::*Method)()>
void call_original(absl::Mutex* mutex) {
  static const auto original = [] {
    Dl_info symbol;
    dladdr(std::bit_cast<std::array<void*, 2>>(Method)[0], &symbol);
    return reinterpret_cast<void (*)(absl::Mutex*)>(dlsym(RTLD_NEXT, symbol.dli_sname));
  }();
  original(mutex);
}

void* get_reader_sync_address(absl::Mutex* mutex) { return reinterpret_cast<char*>(mutex) + 4; }

}  // namespace

// A release build has it only inline.
void absl::Mutex::Dtor() { __tsan_mutex_destroy(this, 0); }

void absl::Mutex::lock() {
  call_original<&Mutex::lock>(this);
  __tsan_acquire(this);
  __tsan_acquire(get_reader_sync_address(this));
}

void absl::Mutex::unlock() {
  __tsan_release(this);
  call_original<&Mutex::unlock>(this);
}

void absl::Mutex::lock_shared() {
  call_original<&Mutex::lock_shared>(this);
  __tsan_acquire(this);
}

void absl::Mutex::unlock_shared() {
  __tsan_release(get_reader_sync_address(this));
  call_original<&Mutex::unlock_shared>(this);
}
#endif

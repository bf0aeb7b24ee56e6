// oneDNN's caches and tables are static objects that it creates on first use. So they are destroyed
// before the user's global objects, whose destructors may still compile plans.

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "executor/backends/cpu/kernels/onednn/step.h"

namespace gradgraph::engine::onednn {
namespace {

std::atomic<bool> is_exiting = false;

/// The exiting thread's thread-local objects are destroyed before any static object.
struct ExitSentinel {
  ~ExitSentinel() { is_exiting = true; }
};

[[maybe_unused]] const bool has_sentinel = []() noexcept {
  // Another thread may be loading the library. The conda package targets glibc 2.28, which has no
  // gettid function.
  if (::syscall(SYS_gettid) != ::getpid()) return false;
  thread_local const ExitSentinel sentinel;
  return true;
}();

}  // namespace

bool is_available() {
  // For a call of `exit` on another thread than the main one.
  [[maybe_unused]] static const int registered = std::atexit([] { is_exiting = true; });
  return !is_exiting;
}

}  // namespace gradgraph::engine::onednn

#include "executor/runtime/cancellation.h"

#include <cmath>
#include <utility>

#include "base/fail.h"

namespace gradgraph::engine {
namespace {

thread_local const Cancellation* innermost = nullptr;

}  // namespace

Cancellation::Cancellation(std::optional<double> seconds, std::stop_token stop)
    : seconds_(seconds), stop_(std::move(stop)) {
  if (seconds && std::isnan(*seconds))
    fail(ErrorCode::invalid_argument, "CancelOptions::seconds cannot be NaN");
}

const Cancellation* Cancellation::current() { return innermost; }

void Cancellation::ignore() { innermost = nullptr; }

void Cancellation::check() const {
  for (const Cancellation* each = this; each != nullptr; each = each->outer_) {
    if (each->stop_.stop_requested())
      fail(ErrorCode::cancelled, "the run was cancelled; no parameter was modified");
    if (each->seconds_ &&
        std::chrono::duration<double>(Clock::now() - each->start_).count() >= *each->seconds_) {
      fail(ErrorCode::cancelled, "the time limit of ", *each->seconds_,
           " s has expired; no parameter was modified");
    }
  }
}

ScopedCancellationContext::ScopedCancellationContext(const Cancellation* cancellation)
    : previous_(std::exchange(innermost, cancellation)) {}

ScopedCancellationContext::~ScopedCancellationContext() { innermost = previous_; }

}  // namespace gradgraph::engine

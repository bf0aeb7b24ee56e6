// Cooperative cancellation of runs.
#pragma once

#include <chrono>
#include <optional>
#include <stop_token>

namespace gradgraph::engine {

class Cancellation;

/// Sets the calling thread's current Cancellation, and restores the previous one at its end.
class ScopedCancellationContext {
 public:
  explicit ScopedCancellationContext(const Cancellation* cancellation);
  ~ScopedCancellationContext();
  ScopedCancellationContext(const ScopedCancellationContext&) = delete;
  ScopedCancellationContext& operator=(const ScopedCancellationContext&) = delete;

 private:
  const Cancellation* previous_;
};

/// A timeout and a stop token. It is the calling thread's current one while it lives.
class Cancellation {
 public:
  Cancellation(std::optional<double> seconds, std::stop_token stop);

  /// Null if nothing can cancel this thread's run.
  static const Cancellation* current();
  /// Disables cancellation on this thread until the innermost ScopedCancellationContext ends.
  static void ignore();

  /// Throws if this or an enclosing one has timed out or been stopped.
  void check() const;

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
  std::optional<double> seconds_;
  std::stop_token stop_;
  const Cancellation* outer_ = current();
  ScopedCancellationContext context_{this};
};

inline void check_cancellation() {
  if (const Cancellation* cancellation = Cancellation::current()) cancellation->check();
}

}  // namespace gradgraph::engine

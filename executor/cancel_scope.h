// Stopping work from outside, or after a timeout.
#pragma once

#include <memory>
#include <optional>
#include <stop_token>

namespace gradgraph {

namespace engine {
class Cancellation;
}  // namespace engine

struct CancelOptions {
  /// Counted from the start of the scope.
  std::optional<double> seconds{};
  /// Any thread may request the stop.
  std::stop_token stop{};
};

/// After its timeout or a stop request, this thread's runs throw an Error with the code
/// `cancelled`, also those inside a trainer or an importer. They check between steps and in each
/// loop iteration. A run that has begun to write parameters finishes. Scopes nest.
class CancelScope {
 public:
  explicit CancelScope(const CancelOptions& options);
  ~CancelScope();
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;

 private:
  std::unique_ptr<const engine::Cancellation> cancellation_;
};

}  // namespace gradgraph

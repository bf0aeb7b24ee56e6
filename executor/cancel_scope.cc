#include "executor/cancel_scope.h"

#include "executor/runtime/cancellation.h"

namespace gradgraph {

CancelScope::CancelScope(const CancelOptions& options)
    : cancellation_(std::make_unique<engine::Cancellation>(options.seconds, options.stop)) {}

CancelScope::~CancelScope() = default;

}  // namespace gradgraph

// The one exception type that gradgraph throws.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace gradgraph {

enum class ErrorCode : std::uint8_t {
  invalid_argument,
  shape_mismatch,
  dtype_mismatch,
  not_found,
  already_exists,
  out_of_range,
  division_by_zero,
  not_differentiable,
  not_finite,
  out_of_memory,
  io,
  damaged_file,
  internal,   ///< A bug in gradgraph itself.
  cancelled,  ///< By a CancelScope.
};

/// A call that throws this leaves graphs, executors and files unchanged.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  /// The kind of failure, for a program to act on. `what()` has the message.
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace gradgraph

// Machine code that is generated when a plan is made.
#pragma once

#include <memory>
#include <span>

#include "executor/backends/cpu/kernels/generated/dataflow.h"

namespace gradgraph::engine::generated {

struct MachineCode {
  /// `scratch` starts with each stream's pointer, which a call may overwrite. `count` is the
  /// iteration count of the loop along axis 0, and is positive.
  using Function = void (*)(std::byte* scratch, std::int64_t count);

  std::vector<Function> functions;
  std::int64_t scratch_bytes = 0;
  /// Owns the code and the kernels that it calls.
  std::shared_ptr<const void> owner;
};

/// One function for each list of statements. A statement after the loop along axis 0 must use only
/// streams that the loop does not advance.
MachineCode generate_code(DType dtype, std::span<const Stream> streams,
                          std::span<const std::vector<Statement>> functions);

}  // namespace gradgraph::engine::generated

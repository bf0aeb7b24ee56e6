// The x86 instructions for each arithmetic operation, which chains and loop nests share.
#pragma once

// A program or oneDNN may have another version of Xbyak.
#define Xbyak gradgraph_xbyak  // NOLINT(readability-identifier-naming)
#include <xbyak/xbyak.h>

#include "executor/backends/cpu/kernels/generated/vector_program.h"

namespace gradgraph::engine::generated {

/// `to` may be any of the operands. On 64-byte registers it may overwrite k1.
void emit_arithmetic(Xbyak::CodeGenerator& code, Operation operation, DType dtype,
                     const Xbyak::Xmm& to, const std::array<Xbyak::Xmm, 3>& operands);

/// Throws `std::bad_alloc`, or else an internal error.
[[noreturn]] void rethrow_assembler_error(const Xbyak::Error& error);

}  // namespace gradgraph::engine::generated

// A chain as a list of vector instructions, for a code generator.
#pragma once

#include "executor/backends/cpu/kernels/generated/map_chain.h"

namespace gradgraph::engine::generated {

/// A bool is a lane of all ones or all zeros, and a byte in memory.
enum class Operation : std::uint8_t {
  constant,
  load,
  load_bool,
  store,
  store_bool,
  /// Keeps a loaded value from being loaded again after its memory is overwritten.
  copy,
  add,
  subtract,
  multiply,
  divide,
  sqrt,
  /// These two return their second argument if either is NaN.
  maximum,
  minimum,
  bit_and,
  /// ~first & second
  bit_and_not,
  bit_or,
  bit_xor,
  equal,
  not_equal,
  unordered,
  less,
  less_equal,
  /// (condition, if true, if false)
  select,
  /// a * b + c, a * b - c and c - a * b, rounded once.
  multiply_add,
  multiply_subtract,
  negated_multiply_add,
  /// A call of the map kernel of an `ElementwiseOp`.
  call,
};

struct VectorInstruction {
  Operation op;
  /// Indices of earlier instructions.
  absl::InlinedVector<int, 3> operands{};
  /// The index of an input.
  int input = 0;
  /// The value of a constant.
  double constant = 0;
};

/// The inputs come first, and the last instruction gives the result.
using VectorProgram = std::vector<VectorInstruction>;

/// Whether a chain may contain this function.
bool is_traceable(ElementwiseOp function);

/// Runs the definitions of the chain's functions on symbolic values, and records their operations.
/// So a chain gives the same bits as its functions do one by one.
VectorProgram trace_chain(const MapChain& chain);

}  // namespace gradgraph::engine::generated

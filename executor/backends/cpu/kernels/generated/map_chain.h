// A chain: an expression of element-wise functions that one generated kernel evaluates.
#pragma once

#include <absl/container/inlined_vector.h>

#include <span>
#include <string>
#include <vector>

#include "executor/backends/cpu/kernels/grid.h"
#include "executor/ir/view.h"

namespace gradgraph::engine::generated {

inline constexpr int max_chain_inputs = max_grid_operands - 1;
/// At most 11 values of such a chain are live at once, which leaves 5 of 16 vector registers for
/// the temporaries of a function.
inline constexpr int max_chain_nodes = 16;

struct ChainNode {
  ElementwiseOp function;
  /// Each is the index of an input, or the input count plus the index of an earlier node.
  absl::InlinedVector<int, 3> operands;
};

/// The last node gives the result, which is a float.
struct MapChain {
  /// From the attributes of a `map` whose function is `chain`.
  static MapChain unpack(const Sizes& attributes);
  Sizes pack() const;

  /// For example "add, relu".
  std::string format() const;

  int input_count = 0;
  std::vector<ChainNode> nodes;
};

/// Whether this is x86-64 with AVX2, and the system lets the process make memory executable.
bool can_generate_code();

/// `dtypes` are those of the inputs and then of the result. An input has the result's, or is bool.
KernelPtr prepare_chain(const MapChain& chain, std::span<const DType> dtypes, const Grid& grid);

}  // namespace gradgraph::engine::generated

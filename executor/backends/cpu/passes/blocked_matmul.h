// Selecting the matmuls that run on the blocked GEMM, and fusing element-wise functions into them.
#pragma once

#include "base/hash_map.h"
#include "executor/ir/primitive.h"
#include "executor/runtime/backend.h"

namespace gradgraph::engine {

/// (a, b, other inputs of the epilogue...), where b is a matrix. Attributes: a packed
/// `BlockedMatmul`. It has no splits, since its kernel partitions the work.
extern const Primitive blocked_matmul;

struct BlockedMatmul {
  /// In a stage's operands: the result of the previous stage, or for the first the product.
  static constexpr std::int64_t previous_result = -1;

  struct Stage {
    ElementwiseOp function;
    /// Each is the index of an input, or `previous_result`.
    Sizes operands;
    /// Whether the previous result is an output. The last stage's result is always the last output.
    bool stores_previous_result;
  };

  static BlockedMatmul unpack(const Sizes& attributes);
  Sizes pack() const;

  /// Whether b is run-invariant and worth a packed copy.
  bool packs_weights = false;
  std::vector<Stage> epilogue{};
};

struct MatmulSizes {
  DType dtype;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
};

/// Whether the blocked GEMM is the fastest kernel outside a tile: if it packs b in each call, and
/// if a packed copy of b serves many calls.
bool is_blocked_gemm_profitable(const MatmulSizes& sizes);
bool is_packed_gemm_profitable(const MatmulSizes& sizes);

/// The right operands of matmuls that get a packed copy. The choice ignores the number of rows, so
/// that memory use does not depend on the shapes that were run. A program that updates parameters
/// gets none, nor does a matrix that is also used transposed, which would need two.
HashSet<ValueId> select_packed_weights(const Program& program, const CompileOptions& options);

/// If the first pending instruction is a matmul for the blocked GEMM, replaces it and the maps that
/// follow from it by a `blocked_matmul`. `uses` counts the readers of each value.
bool try_fuse_blocked_matmul(const Program& program, std::deque<Instruction>& pending,
                             std::span<const int> uses, bool packs_weights);

}  // namespace gradgraph::engine

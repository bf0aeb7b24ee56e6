// Attention and its gradient, a block of queries at a time, so that memory is linear in time.
#pragma once

#include <vector>

#include "executor/backends/cpu/kernels/kernel.h"
#include "executor/ir/view.h"

namespace gradgraph::engine::simd {

struct AttentionSpec {
  /// Query, key, value, [upstream], then the output or the three gradients: each [batch, time,
  /// heads, depth] with dense rows.
  std::vector<View> operands;
  /// [batch, queries, heads, keys] with dense rows.
  std::optional<View> mask;
  bool is_gradient = false;
  bool causal = false;
  double scale = 1;
  /// i64 [batch, 1, 1, 1]: the number of keys that are read.
  std::optional<View> key_lengths{};
};

/// Operands: the inputs, the mask and the key lengths if any, the outputs, and scratch.
KernelWithScratch prepare_attention(const AttentionSpec& spec);

}  // namespace gradgraph::engine::simd

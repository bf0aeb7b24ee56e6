// Drawing tokens from a language model's logits.
#pragma once

#include <optional>

#include "../graph/operand.h"

namespace gradgraph {

/// They apply in this order. Among equal logits, the lower index is kept.
struct SamplingOptions {
  /// Divides the logits. 0 selects the largest.
  double temperature = 1;
  /// Keeps this many of the largest logits, or all if there are fewer. It is at least 1.
  std::optional<std::int64_t> top_k{};
  /// Keeps the fewest most probable tokens whose probabilities add up to at least this, in (0, 1].
  double top_p = 1;
};

/// An i64 index into the last axis, drawn from the softmax of the logits that are kept. It is a
/// random op as in random.h, in every mode. A logit of -inf is never drawn beside a finite one.
Variable sample_logits(const Input& logits, const SamplingOptions& options = {});

}  // namespace gradgraph

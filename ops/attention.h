// Scaled dot-product attention.
#pragma once

#include <optional>

#include "../graph/operand.h"

namespace gradgraph {

struct AttentionOptions {
  /// Broadcasts to [batch, heads, queries, keys]. Either bool, true where a query may attend to a
  /// key, or floats that are added to the scores, with -inf masking a key.
  Variable mask{};
  /// Query i attends to keys 0 to i only, or with a `key_length` to keys 0 to
  /// key_length - queries + i, which aligns the last query with the last valid key.
  bool causal = false;
  /// Multiplies the scores. The default is 1 / sqrt(depth).
  std::optional<double> scale{};
  /// The number of valid keys: an integer scalar, or a list with one for each example. Later keys
  /// and values are ignored. It may be fed, and one plan serves every value from 0 to `keys`.
  Variable key_length{};
};

/// softmax(scale * query * key^T) * value, on inputs of shape [batch, heads, time, depth]. With
/// fewer heads of keys and values, each serves a group of consecutive query heads. A query whose
/// keys are all masked gives zeros. Memory is linear in time, also for the gradients of the three
/// inputs.
Variable attention(const Input& query, const Input& key, const Input& value,
                   const AttentionOptions& options = {});

struct Projections {
  /// Each is [features, heads * depth].
  Variable query;
  Variable key;
  Variable value;
  /// [heads * depth, features]
  Variable output;
};
/// Multi-head attention on inputs of shape [batch, time, features]: projects the three, splits each
/// into heads, attends, and projects the concatenated heads. It adds no bias.
Variable projected_attention(const Input& query, const Input& key, const Input& value,
                             const Projections& weights, std::int64_t heads,
                             const AttentionOptions& options = {});

struct RotaryOptions {
  /// Broadcasts to x without its last axis. The default counts along the axis before that one.
  Variable positions{};
  double base = 10000;
  /// Pairs are adjacent elements. By default they are half the depth apart.
  bool interleaved = false;
  /// A list of depth / 2 floats that replaces the powers of `base`, as scaled variants need.
  Variable frequencies{};
};
/// Rotates pair i of x's last axis by the angle position * base^(-2i / depth). The depth must be
/// even.
Variable rotary_embedding(const Input& x, const RotaryOptions& options = {});

}  // namespace gradgraph

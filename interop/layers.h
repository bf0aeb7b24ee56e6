// Layers and other expressions that both importers build. Not installed.
#pragma once

#include "interop/foreign_node.h"
#include "ops/window.h"

namespace gradgraph::interop {

struct ForeignBatchNorm {
  double epsilon;
  /// The weight of a batch's statistics in the running average.
  double update_rate;
  bool is_training;
  Layout layout;
};

/// The node's inputs are (x, scale, offset, mean, variance).
Variable build_batch_norm(const ForeignNode& node, const ForeignBatchNorm& norm);

/// Broadcasts x and the shape `sizes` against each other, as ONNX's Expand does.
Variable broadcast_both_ways(const Variable& x, const Variable& sizes);

/// `on` where the indices equal the position along a new axis, and `off` elsewhere.
Variable build_one_hot(const Variable& indices, const Variable& depth, std::int64_t axis,
                       const Variable& on, const Variable& off);

/// For any two numeric dtypes. The result has that of `base`, and is exact for two integers.
Variable build_pow(const Variable& base, const Variable& exponent);

/// An f64 value rounded to f32 precision. Applied after each operation, it reproduces another
/// framework's f32 arithmetic exactly, whatever the executor fuses.
Variable round_to_f32(const Variable& x);

/// The list start, start + step, ... with max(ceil(`step_count`), 0) elements. All are float
/// scalars.
Variable build_float_range(const Variable& start, const Variable& step, const Variable& step_count);

/// The result of `build` for `axis`. If that is not a constant, a chain of conditionals selects it.
Variable dispatch_on_axis(const Variable& axis, int rank,
                          const std::function<Variable(std::int64_t)>& build);

}  // namespace gradgraph::interop

// Slicing, concatenation, gather and scatter.
#pragma once

#include <optional>

#include "../graph/operand.h"

namespace gradgraph {

/// Python's start:stop:step along one axis. Negative bounds count from the end, and are clamped.
struct Slice {
  std::int64_t axis = 0;
  std::optional<std::int64_t> start{};
  std::optional<std::int64_t> stop{};
  std::int64_t step = 1;
};

/// The rank stays, and the result may be empty. A step of 0 is an error.
Variable slice(const Input& x, const Slice& range);
/// The part at one index of an axis, without that axis: NumPy's x[:, index] for axis 1.
Variable select(const Input& x, std::int64_t axis, std::int64_t index);

/// Concatenates values of one dtype and rank along an axis. Their other sizes must be equal.
/// A plain number is a part of size 1 along the axis.
Variable concat(OperandList parts, std::int64_t axis = 0, const CallSite& site = {});
/// Stacks values of one shape along a new axis. A plain number is broadcast to that shape.
Variable stack(OperandList parts, std::int64_t axis = 0, const CallSite& site = {});
/// Splits an axis into `count` equal parts. Its size must be a multiple of `count`.
Variables split(const Input& x, std::int64_t count, std::int64_t axis = 0);

/// NumPy's `take`: the shape of `indices` replaces the axis. Negative indices count from the end,
/// and one out of range is an error.
Variable gather(const Input& x, const Input& indices, std::int64_t axis = 0);
/// `base` with `updates` added where `gather` would have read them. Repeated indices add up.
Variable scatter_add(const Input& base, const Input& indices, const Input& updates,
                     std::int64_t axis = 0);
/// Rows of a [vocabulary, width] table. Plain SGD on it touches only the rows that were read.
Variable embedding(const Input& table, const Input& ids);
/// Adds a last axis that is 1 at each index and 0 elsewhere. Indices must lie in [0, depth).
Variable one_hot(const Input& indices, std::int64_t depth, DType dtype = DType::f32);

}  // namespace gradgraph

// Ops that make values from sizes and numbers.
#pragma once

#include "../graph/graph.h"
#include "../graph/operand.h"

namespace gradgraph {

/// The shape and the dtype of a new value: those of a variable, or `{graph, {3, 4}}`.
struct Like {
  /// The shape that `model` has in each run. Its value is not computed.
  Like(const Variable& model, const CallSite& call = {});
  /// `shape` must be fully known.
  Like(Graph graph, const Shape& shape, DType element = DType::f32, const CallSite& call = {});
  /// `list` is an integer variable that holds the sizes.
  Like(Variable list, DType element, const CallSite& call = {});

  CallSite site;
  Variable sizes;
  DType dtype;
};

/// `value` is a number, or a variable that broadcasts to the shape.
Variable full(const Like& like, const Operand& value);
/// Ones on one diagonal of the last two axes, which a positive `offset` moves up.
Variable eye(const Like& like, std::int64_t offset = 0);
/// Ones on and below that diagonal.
Variable tri(const Like& like, std::int64_t offset = 0);

/// start, start + step, ... up to but excluding `stop`. They are scalars, and at least one is a
/// variable.
Variable arange(const Operand& start, const Operand& stop, const Operand& step = 1);
/// `count` evenly spaced floats on a new last axis, ends included. One end must be a variable.
Variable linspace(const Operand& start, const Operand& stop, std::int64_t count);

enum class GridOrder : std::uint8_t {
  matrix,     ///< List i runs along axis i.
  cartesian,  ///< The same with the first two axes swapped.
};
/// Each list, broadcast over the grid of them all.
Variables meshgrid(ListView<Variable> lists, GridOrder order = GridOrder::cartesian,
                   const CallSite& site = {});

/// Adds a last axis that is true below each length. By default it is as long as the longest.
Variable sequence_mask(const Input& lengths, std::optional<std::int64_t> size = std::nullopt);

/// i64 scalars that need x's shape only.
Variable rank_of(const Input& x);
Variable element_count(const Input& x);
Variable axis_size(const Input& x, std::int64_t axis);
/// A bool scalar: whether x's dtype is not bool.
Variable is_numeric(const Input& x);

}  // namespace gradgraph

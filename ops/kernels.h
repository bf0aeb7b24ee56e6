// What the ops with kernels of their own share. Not installed.
#pragma once

#include "graph/convert.h"
#include "graph/differential_function.h"

namespace gradgraph {

/// A kernel that calls `body(call, T{})`, where T is the first input's type.
template <class Body>
auto for_any_dtype(Body body) {
  return [body](const KernelCall& call) {
    visit_dtype(call.inputs[0].dtype, [&]<class T>(T zero) {
      if constexpr (std::is_arithmetic_v<T>) body(call, zero);
    });
  };
}

/// The `batch_rank` of a kernel that works on the last `count` axes.
inline auto make_batch_rank_rule(int count) {
  return [count](const Node& node) { return node.shape(0).rank() - count; };
}

/// The `batch_rank` of a kernel that works on the attribute "axis" and those after it.
inline int count_axes_before_attribute(const Node& node) {
  return normalize_axis(node.attribute<std::int64_t>("axis"), node.shape(0).rank());
}

/// Holds sums and products of T: floats gain precision, and integers wrap.
template <class T>
using Accumulator = std::conditional_t<std::is_floating_point_v<T>, double, std::uint64_t>;

}  // namespace gradgraph

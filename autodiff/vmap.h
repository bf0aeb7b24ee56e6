// Vectorization: a function that is written for one example, applied to a batch of them.
#pragma once

#include <functional>
#include <optional>

#include "../graph/operand.h"

namespace gradgraph {

struct VmapOptions {
  /// For each input, the axis that is mapped, or `std::nullopt` if all examples share the input.
  /// The default maps the first axis of each.
  std::vector<std::optional<std::int64_t>> input_axes{};
  /// For each result, the position of the mapped axis. The default is 0.
  Integers output_axes{};
  /// The maximum number of examples that are computed at once, which bounds the memory.
  std::optional<std::int64_t> chunk_size{};
};

/// The results of `function` for each index of the mapped axes, stacked. It is called once, now,
/// and may use outer variables, gradients, loops, branches and `vmap`. Each example gets its own
/// random draws. Variables that it computes from its arguments have no value outside of it.
///
/// Throws if the function assigns to a parameter, or if a shape depends on a mapped value.
Variables vmap(const std::function<Variables(const Variables& example)>& function,
               ListView<Variable> inputs, const VmapOptions& options = {},
               const CallSite& site = {});

}  // namespace gradgraph

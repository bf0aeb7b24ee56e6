#pragma once

#include <cstddef>

/// Which inputs with no elements, or no axes, an op case's `build` also takes.
struct Extremes {
  /// The first this many inputs may have 0 as their first size.
  std::size_t batched = 1;
  /// Whether those inputs may also be scalars.
  bool scalars = false;
};

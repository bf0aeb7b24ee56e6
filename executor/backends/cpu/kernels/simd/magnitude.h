// Testing that values are finite, or below a limit.
#pragma once

#include <cstddef>
#include <limits>

#include "graph/dtype.h"

namespace gradgraph::engine::simd {

/// Whether every value's magnitude is below `limit`, which is positive. False for a NaN.
using MagnitudeTest = bool (*)(const std::byte* values, std::int64_t count, double limit);
/// For f32 or f64.
MagnitudeTest find_magnitude_test(DType dtype);

class FiniteTest {
 public:
  explicit FiniteTest(DType dtype) : test_(find_magnitude_test(dtype)) {}
  bool operator()(const std::byte* values, std::int64_t count) const {
    return test_(values, count, std::numeric_limits<double>::infinity());
  }

 private:
  MagnitudeTest test_;
};

}  // namespace gradgraph::engine::simd

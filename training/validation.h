// Validation of option values. Not installed.
#pragma once

#include <cmath>
#include <limits>

#include "base/fail.h"
#include "graph/variable.h"

namespace gradgraph {

/// Throws unless `value` is in [0, limit).
inline void require_range(std::string_view what, double value,
                          double limit = std::numeric_limits<double>::infinity()) {
  if (value >= 0 && value < limit) return;
  fail(ErrorCode::invalid_argument, what, " must be at least 0 and ",
       std::isinf(limit) ? "finite" : absl::StrCat("below ", limit), ", not ", value);
}

inline void require_at_least(std::string_view what, std::int64_t value, std::int64_t minimum) {
  if (value < minimum)
    fail(ErrorCode::invalid_argument, what, " must be at least ", minimum, ", not ", value);
}

inline void require_one_number(std::string_view what, const Variable& variable) {
  if (variable.shape().is_known() && variable.shape().element_count() == 1) return;
  fail(ErrorCode::shape_mismatch, what, " ", variable,
       " must be one number: take its mean or its sum");
}

}  // namespace gradgraph

#include "ops/sampling.h"

#include <cmath>

#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/cumulative.h"
#include "ops/extent.h"
#include "ops/logic.h"
#include "ops/random.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/scatter.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

void validate_sampling(const Variable& logits, const SamplingOptions& options) {
  if (!is_floating(logits.dtype()))
    fail(ErrorCode::dtype_mismatch, "sample_logits: the logits must be floats, not ", logits);
  if (options.temperature < 0 || !std::isfinite(options.temperature))
    fail(ErrorCode::invalid_argument,
         "sample_logits: temperature must be at least 0 and finite, not ", options.temperature);
  if (options.top_k && *options.top_k < 1)
    fail(ErrorCode::invalid_argument, "sample_logits: top_k must be at least 1, not ",
         *options.top_k);
  if (options.top_p <= 0 || options.top_p > 1 || std::isnan(options.top_p))
    fail(ErrorCode::invalid_argument, "sample_logits: top_p must be in (0, 1], not ",
         options.top_p);
}

/// The maximum is subtracted first, so that a small temperature cannot overflow it.
Variable apply_temperature(const Variable& logits, double temperature) {
  const Variable largest = max(logits, -1, {.keep_dims = true});
  const double divisor = std::min<double>(temperature, std::numeric_limits<float>::max());
  return where(logits == largest, 0, (logits - largest) / divisor);
}

}  // namespace

Variable sample_logits(const Input& logits, const SamplingOptions& options) {
  validate_sampling(logits, options);
  if (options.temperature == 0) return argmax(logits);
  const Variable wide =
      is_narrow_float(logits.dtype()) ? cast(logits, DType::f32) : Variable(logits);
  if (!options.top_k && options.top_p == 1)
    return random_categorical(apply_temperature(wide, options.temperature));

  Variables sort_inputs{wide};
  if (options.top_k) sort_inputs.push_back(min_extent(extent(wide, -1), *options.top_k).list(wide));
  const Variable order = make("argsort", sort_inputs, {{"descending", true}});
  Variable candidates = apply_temperature(take_along_axis(wide, order), options.temperature);
  if (options.top_p < 1) {
    const Variable preceding = cumsum(softmax(candidates), -1, {.exclusive = true});
    // A top_p that rounds to 0 must still keep the first token.
    const double limit = std::max<double>(options.top_p, std::numeric_limits<float>::min());
    candidates = where(preceding < limit, candidates, -HUGE_VAL);
  }
  return squeeze(take_along_axis(order, expand_dims(random_categorical(candidates), -1)), -1);
}

}  // namespace gradgraph

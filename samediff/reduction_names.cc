// Reductions and cumulative ops, by ND4J's names and with its arguments.

#include <cmath>

#include "ops/ops.h"
#include "samediff/catalog.h"
#include "samediff/merged_axes.h"

namespace gradgraph::samediff {
namespace {

using enum OpType;

using Reduce = Variable (*)(const Input&, const Axes&, ReduceOptions);
using IndexReduce = decltype(&argmax);

constexpr Count any_count{0, unlimited};

/// The float argument selects the norm. The first two are Frobenius and Euclidean.
Variable build_norm(const Call& call) {
  const std::array<Reduce, 5> norms{norm, norm, sum_abs, norm, max_abs};
  const double mode = call.get_float(0, 1);
  if (std::isnan(mode) || mode < 0 || mode >= norms.size())
    fail(ErrorCode::invalid_argument, "the mode must be from 0 to 4, not ", mode);
  return norms.at(static_cast<std::size_t>(mode))(call[0], call.get_axes(1), {call.get_flag(0)});
}

/// ND4J's unbiased variance of one element is 0, not NaN.
Variable build_variance(const Call& call, bool takes_root) {
  const Axes axes = call.get_axes(1);
  Variable biased = (takes_root ? standard_deviation : variance)(call[0], axes, {call.get_flag(0)});
  if (call.get_float(0, 1) == 0) return biased;
  const Variable count = reduced_count(call[0], axes);
  const Variable correction = count / maximum(count - 1, 1);
  return biased * cast(takes_root ? sqrt(correction) : correction, biased.dtype());
}

/// Without axes it runs over all elements in row-major order.
Variable build_cumulative(const Call& call, decltype(&cumsum) function) {
  const CumulativeOptions options{call.get_integer(0) == 1, call.get_integer(1) == 1};
  const Integers axes = call.get_axis_list(1, 2);
  if (axes.size() == 1) return function(call[0], axes[0], options);
  const MergedAxes merged(call[0], axes);
  return merged.restore_shape(function(merged.value, -1, options));
}

/// Over several axes, the index counts their elements in row-major order.
Variable reduce_to_index(const Call& call, const Variable& x, IndexReduce function) {
  const Integers axes = call.get_axis_list(1);
  if (axes.size() == 1) return function(x, axes[0], {call.get_flag(0)});
  const Variable index = function(MergedAxes(x, axes).value, -1, {});
  return call.get_flag(0) ? expand_dims(index, axes) : index;
}

/// ND4J's MatchCondition, whose float arguments are a value, an epsilon and a mode.
Variable match_condition(const Call& call) {
  const std::size_t float_count = call.arguments.floats.size();
  if (float_count == 0) return call[0];
  if (float_count != 3)
    fail(ErrorCode::invalid_argument, "a condition has 3 float arguments, not ", float_count);
  const Variable x = is_floating(call[0].dtype()) ? call[0] : cast(call[0], DType::f64);
  const double value = call.get_float(0);
  const double epsilon = call.get_float(1);
  const double mode = call.get_float(2);
  switch (mode >= 0 && mode < 16 ? static_cast<int>(mode) : -1) {
    case 0: return abs(x - value) <= epsilon;
    case 1: return abs(x - value) > epsilon;
    case 2: return x < value;
    case 3: return x > value;
    case 4: return x <= value;
    case 5: return x >= value;
    case 6: return abs(x) < value;
    case 7: return abs(x) > value;
    case 8: return is_infinite(x);
    case 9: return is_nan(x);
    case 10: return equal(x, value);
    case 11: return not_equal(x, value);
    case 12: return abs(x) >= value;
    case 13: return abs(x) <= value;
    case 14: return is_finite(x);
    case 15: return logical_not(is_finite(x));
    default: fail(ErrorCode::invalid_argument, "the mode must be from 0 to 15, not ", mode);
  }
}

void add_accumulations(EntryTable& table) {
  constexpr Counts counts{{1, 2}, any_count, {0, 1}, {0, 1}};
  for (const auto [names, function] :
       NamedFunctions<Reduce>{{"sum reduce_sum", sum},
                              {"mean reduce_mean", mean},
                              {"max reduce_max", max},
                              {"min reduce_min", min},
                              {"prod reduce_prod", prod},
                              {"sum_abs reduce_norm1 norm1 asum", sum_abs},
                              {"reduce_norm2 norm2", norm},
                              {"max_abs normmax amax", max_abs},
                              {"min_abs amin", min_abs},
                              {"mean_abs amean", mean_abs},
                              {"squared_norm", squared_norm},
                              {"any", any},
                              {"all", all},
                              {"count_nonzero", count_nonzero},
                              {"count_zero", count_zero},
                              {"entropy", entropy},
                              {"log_entropy", log_entropy},
                              {"shannon_entropy", shannon_entropy}}) {
    table.add(names, accumulation, counts, "x, [axes]; i: [axes...]; b or f: [keep_dims]",
              [function](const Call& call) {
                return function(call[0], call.get_axes(1),
                                {call.get_flag(0, call.get_float(0) != 0)});
              });
  }
  table.add(
      "norm", accumulation, counts,
      "x, [axes]; i: [axes...]; f: [0, 1 or 3 Euclidean, 2 sum_abs, 4 max_abs]; b: [keep_dims]",
      build_norm);
  for (const bool takes_root : {false, true}) {
    table.add(takes_root ? "standard_deviation std" : "variance var", accumulation, counts,
              "x, [axes]; i: [axes...]; f: [unbiased = 1]; b: [keep_dims]",
              [=](const Call& call) { return build_variance(call, takes_root); });
  }
  for (const auto [names, function] : NamedFunctions<decltype(&dot)>{
           {"euclidean_distance euclidean", euclidean_distance},
           {"manhattan_distance manhattan", manhattan_distance},
           {"cosine_similarity cosine cosinesimilarity", cosine_similarity},
           {"cosine_distance cosinedistance", cosine_distance},
           {"jaccard_distance", jaccard_distance},
           {"hamming_distance", hamming_distance}}) {
    table.add(names, accumulation, {{2, 3}, any_count, {}, {0, 1}},
              "x, y, [axes]; i: [axes...]; b: [keep_dims]", [function](const Call& call) {
                return function(call[0], call[1], call.get_axes(2), {call.get_flag(0)});
              });
  }
}

void add_index_accumulations(EntryTable& table) {
  for (const auto [names, function] :
       NamedFunctions<IndexReduce>{{"argmax imax", argmax},
                                   {"argmin imin", argmin},
                                   {"argmax_abs iamax", argmax_abs},
                                   {"argmin_abs iamin", argmin_abs}}) {
    table.add(names, index_accumulation, {{1, 2}, any_count, {}, {0, 1}},
              "x, [axes]; i: [axes...]; b: [keep_dims]",
              [function](const Call& call) { return reduce_to_index(call, call[0], function); });
  }
  for (const auto [names, function] :
       NamedFunctions<IndexReduce>{{"first_index", first_index}, {"last_index", last_index}}) {
    table.add(names, index_accumulation, {{1, 2}, any_count, {0, 3}, {0, 1}},
              "x, [axes]; i: [axes...]; f: [value, epsilon, ND4J's condition mode]; b: [keep_dims]",
              [function](const Call& call) {
                return reduce_to_index(call, match_condition(call), function);
              });
  }
}

}  // namespace

void add_reduction_entries(EntryTable& table) {
  add_accumulations(table);
  add_index_accumulations(table);
  for (const auto [names, function] :
       NamedFunctions<decltype(&cumsum)>{{"cumsum", cumsum}, {"cumprod", cumprod}}) {
    table.add(
        names, same_transform, {{1, 2}, {2, unlimited}},
        "x, [axes]; i: exclusive, reverse, [axes...]; or x with i: [axis]; b: [exclusive, reverse]",
        [function](const Call& call) { return build_cumulative(call, function); });
  }
}

}  // namespace gradgraph::samediff

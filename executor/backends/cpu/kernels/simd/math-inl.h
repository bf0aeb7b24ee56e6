// Elementary functions on vectors of f32 and f64, correct for every input, NaN and infinities too.

#if defined(GRADGRAPH_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADGRAPH_SIMD_MATH_INL_H
#undef GRADGRAPH_SIMD_MATH_INL_H
#else
#define GRADGRAPH_SIMD_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <array>
#include <cmath>
#include <numbers>

#include "executor/backends/cpu/kernels/simd/series.h"
#include "executor/backends/cpu/kernels/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {

template <class V>
using SeriesOf = Series<hn::TFromV<V>>;

/// The highest power's coefficient comes first.
template <class V, std::size_t Count>
HWY_INLINE V evaluate_polynomial(V x, const std::array<double, Count>& coefficients) {
  V sum = splat<V>(coefficients[0]);
  HWY_UNROLL(32)
  for (std::size_t i = 1; i < Count; ++i) sum = hn::MulAdd(sum, x, splat<V>(coefficients[i]));
  return sum;
}

/// Applies a scalar function to each lane: for rare inputs that the vector form does not cover.
template <class V, class Function>
HWY_NOINLINE V map_lanes(V a, V b, Function function) {
  using T = hn::TFromV<V>;
  const hn::DFromV<V> d;
  std::array<T, hn::MaxLanes(d)> first{};
  std::array<T, hn::MaxLanes(d)> second{};
  hn::StoreU(a, d, first.data());
  hn::StoreU(b, d, second.data());
  for (std::size_t i = 0; i < first.size(); ++i) first[i] = function(first[i], second[i]);
  return hn::LoadU(d, first.data());
}

/// Sets `power` so that exp(x) = 2^power * (1 + result).
template <class V>
HWY_INLINE V reduce_exponent(V x, V& power) {
  power = hn::Round(hn::Mul(x, splat<V>(std::numbers::log2e)));
  V remainder = hn::NegMulAdd(power, splat<V>(SeriesOf<V>::ln2_high), x);
  remainder = hn::NegMulAdd(power, splat<V>(SeriesOf<V>::ln2_low), remainder);
  return hn::Mul(remainder, evaluate_polynomial(remainder, SeriesOf<V>::expm1_over_x));
}

/// x * 2^power, for an integer power of at most twice the largest exponent.
template <class V>
HWY_INLINE V scale_by_power_of_two(V x, V power) {
#if HWY_TARGET == HWY_AVX3
  return hn::MulByFloorPow2(x, power);
#else
  using T = hn::TFromV<V>;
  const hn::DFromV<V> d;
  const hn::RebindToUnsigned<decltype(d)> bits;
  // Adding 2^mantissa_bits leaves the biased exponent in the low bits. Two halves avoid overflow.
  constexpr int mantissa_bits = std::numeric_limits<T>::digits - 1;
  const V bias = splat<V>(static_cast<double>(std::uint64_t{1} << mantissa_bits) +
                          std::numeric_limits<T>::max_exponent - 1);
  const V first = hn::MulAdd(power, splat<V>(0.5), bias);
  const V second = hn::Add(hn::Sub(power, hn::Sub(first, bias)), bias);
  return hn::Mul(hn::Mul(x, hn::BitCast(d, hn::ShiftLeft<mantissa_bits>(hn::BitCast(bits, first)))),
                 hn::BitCast(d, hn::ShiftLeft<mantissa_bits>(hn::BitCast(bits, second))));
#endif
}

template <class V>
HWY_INLINE V exp(V x) {
  constexpr double limit = SeriesOf<V>::exp_limit;
  V power;
  const V remainder =
      reduce_exponent(clamp_above(clamp_below(x, splat<V>(-limit)), splat<V>(limit)), power);
  return scale_by_power_of_two(hn::Add(remainder, splat<V>(1)), power);
}

/// Beyond this, exp(x) - 1 rounds to exp(x) or to -1.
inline constexpr double expm1_limit = 40;

/// For |x| up to `expm1_limit`.
template <class V>
HWY_INLINE V bounded_expm1(V x) {
  V power;
  const V remainder = reduce_exponent(x, power);
  const V scale = scale_by_power_of_two(splat<V>(1), power);
  return hn::MulAdd(scale, remainder, hn::Sub(scale, splat<V>(1)));
}

template <class V>
HWY_INLINE V expm1(V x) {
  return hn::IfThenElse(hn::Gt(x, splat<V>(expm1_limit)), exp(x),
                        bounded_expm1(clamp_below(x, splat<V>(-expm1_limit))));
}

template <class V>
HWY_INLINE V tanh(V x) {
  const V numerator = bounded_expm1(clamp_above(hn::Abs(hn::Add(x, x)), splat<V>(expm1_limit)));
  return hn::CopySignToAbs(hn::Div(numerator, hn::Add(numerator, splat<V>(2))), x);
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  return hn::Div(splat<V>(1), hn::Add(splat<V>(1), exp(hn::Neg(x))));
}

/// `value` where x is finite and above `pole`, and what a logarithm gives elsewhere.
template <class V>
HWY_INLINE V apply_logarithm_limits(V value, V x, double pole) {
  using T = hn::TFromV<V>;
  const V limit_value =
      hn::IfThenElse(hn::Eq(x, splat<V>(pole)), splat<V>(-infinity<T>), hn::NaN(hn::DFromV<V>()));
  return hn::IfThenElse(hn::Gt(x, splat<V>(pole)),
                        hn::IfThenElse(hn::Eq(x, splat<V>(infinity<T>)), x, value), limit_value);
}

template <class V>
HWY_INLINE V log(V x) {
  return apply_logarithm_limits(hn::Log(hn::DFromV<V>(), x), x, 0);
}

template <class V>
HWY_INLINE V log1p(V x) {
  return apply_logarithm_limits(hn::Log1p(hn::DFromV<V>(), x), x, -1);
}

template <bool IsSine, class V>
HWY_INLINE V sine_or_cosine(V x) {
  constexpr double highway_limit = 39000;
  const hn::DFromV<V> d;
  const V value = IsSine ? hn::Sin(d, x) : hn::Cos(d, x);
  const auto in_range = hn::Le(hn::Abs(x), splat<V>(highway_limit));
  if (HWY_LIKELY(hn::AllTrue(d, in_range))) return value;
  return hn::IfThenElse(in_range, value, map_lanes(x, x, [](auto angle, auto) {
                          return IsSine ? std::sin(angle) : std::cos(angle);
                        }));
}

template <class V>
HWY_INLINE V pow(V base, V exponent) {
  const auto exact = [](auto a, auto b) { return std::pow(a, b); };
  if constexpr (sizeof(hn::TFromV<V>) == 8) {
    return map_lanes(base, exponent, exact);
  } else {
    // In f64, exp(exponent * log |base|) is accurate enough for f32.
    const hn::DFromV<V> d;
    const hn::Half<decltype(d)> half;
    const Tag<double> wide;
    const V magnitude = hn::Abs(base);
    const auto lower =
        exp(hn::Mul(hn::PromoteLowerTo(wide, exponent), log(hn::PromoteLowerTo(wide, magnitude))));
    const auto upper =
        exp(hn::Mul(hn::PromoteUpperTo(wide, exponent), log(hn::PromoteUpperTo(wide, magnitude))));
    V value = hn::Combine(d, hn::DemoteTo(half, upper), hn::DemoteTo(half, lower));
    const V halved = hn::Mul(exponent, splat<V>(0.5));
    const auto is_integral = hn::Eq(hn::Floor(exponent), exponent);
    value = hn::IfThenElse(hn::And(is_integral, hn::Lt(hn::Floor(halved), halved)),
                           hn::CopySignToAbs(value, base), value);
    value = hn::IfThenElse(hn::Eq(exponent, splat<V>(0)), splat<V>(1), value);
    const auto is_special =
        hn::Or(hn::IsNaN(value), hn::AndNot(is_integral, hn::Lt(base, splat<V>(0))));
    return hn::AllFalse(d, is_special)
               ? value
               : hn::IfThenElse(is_special, map_lanes(base, exponent, exact), value);
  }
}

/// exp(x^2) * erfc(x), for x >= 0.
template <class V>
HWY_INLINE V scaled_erfc(V x) {
  const V knee = splat<V>(SeriesOf<V>::erfc_knee);
  const V t = hn::Div(knee, hn::Add(knee, x));
  return hn::Mul(t, evaluate_polynomial(hn::Sub(t, splat<V>(0.5)), SeriesOf<V>::scaled_erfc));
}

template <class V>
HWY_INLINE V erf(V x) {
  const V squared = hn::Mul(x, x);
  const V large_argument_value =
      hn::CopySign(hn::NegMulAdd(exp(hn::Neg(squared)), scaled_erfc(hn::Abs(x)), splat<V>(1)), x);
  return hn::IfThenElse(hn::Lt(squared, splat<V>(0.25)),
                        hn::Mul(x, evaluate_polynomial(squared, SeriesOf<V>::erf_over_x)),
                        large_argument_value);
}

/// The normal distribution function. Sets `gaussian` to exp(-x^2 / 2).
template <class V>
HWY_INLINE V normal_cdf(V x, V& gaussian) {
  gaussian = exp(hn::Mul(hn::Mul(x, splat<V>(-0.5)), x));
  const V tail = hn::Mul(hn::Mul(gaussian, splat<V>(0.5)),
                         scaled_erfc(hn::Mul(hn::Abs(x), splat<V>(1 / std::numbers::sqrt2))));
  return hn::IfThenElse(hn::Lt(x, splat<V>(0)), tail, hn::Sub(splat<V>(1), tail));
}

template <class V>
HWY_INLINE V gelu(V x) {
  V gaussian;
  return multiply_or_zero(normal_cdf(x, gaussian), x);
}

template <class V>
HWY_INLINE V gelu_derivative(V x) {
  V gaussian;
  const V cdf = normal_cdf(x, gaussian);
  return hn::MulAdd(multiply_or_zero(gaussian, x),
                    splat<V>(std::numbers::inv_sqrtpi / std::numbers::sqrt2), cdf);
}

}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// Element-wise functions that are never fused: the special functions, and random numbers.

#include "executor/backends/cpu/kernels/simd/simd.h"

// clang-format off
#include "executor/backends/cpu/kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executor/backends/cpu/kernels/simd/special.cc"
#include <hwy/foreach_target.h>
#include "executor/backends/cpu/kernels/simd/map_kernel-inl.h"
#include "executor/backends/cpu/kernels/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {
namespace {

template <class V>
HWY_INLINE bool any_negative(V x) {
  return !hn::AllFalse(hn::DFromV<V>(), hn::Lt(x, splat<V>(0)));
}

template <class V>
HWY_INLINE V atan2(V y, V x) {
  // Highway takes -0 for +0 on the x axis.
  const V zero = splat<V>(0);
  const auto is_origin = hn::And(hn::Eq(x, zero), hn::Eq(y, zero));
  return hn::Atan2(hn::DFromV<V>(), y,
                   hn::IfThenElse(is_origin, hn::CopySignToAbs(splat<V>(1), x), x));
}

/// Exact: a fused multiply-add gives the remainder of any quotient that is a small enough integer.
template <class V>
HWY_INLINE V fmod(V a, V b) {
  using T = hn::TFromV<V>;
  const V dividend = hn::Abs(a);
  const V divisor = hn::Abs(b);
  const V quotient = hn::Floor(hn::Div(dividend, divisor));
  const auto is_plain =
      hn::And(hn::Lt(quotient, splat<V>(1 / std::numeric_limits<T>::epsilon())), hn::IsFinite(b));
  if (!HWY_NATIVE_FMA || !hn::AllTrue(hn::DFromV<V>(), is_plain))
    return map_lanes(a, b, [](T x, T y) { return std::fmod(x, y); });
  const V remainder = hn::NegMulAdd(quotient, divisor, dividend);
  return hn::CopySign(
      hn::IfThenElse(hn::Lt(remainder, splat<V>(0)), hn::Add(remainder, divisor), remainder), a);
}

template <class V>
HWY_INLINE V erfcx(V x) {
  const V size = hn::Abs(x);
  V value = scaled_erfc(size);
  // Beyond the fit, the asymptotic series.
  const auto is_asymptotic = hn::Gt(size, splat<V>(sizeof(hn::TFromV<V>) == 4 ? 9 : 26));
  if (!hn::AllFalse(hn::DFromV<V>(), is_asymptotic)) {
    constexpr std::array<double, 8> series{-135135, 10395, -945, 105, -15, 3, -1, 1};
    const V inverse = hn::Div(splat<V>(1), size);
    const V sum = evaluate_polynomial(hn::Mul(hn::Mul(inverse, inverse), splat<V>(0.5)), series);
    value = hn::IfThenElse(
        is_asymptotic, hn::Mul(hn::Mul(inverse, splat<V>(std::numbers::inv_sqrtpi)), sum), value);
  }
  if (!any_negative(x)) return value;
  return hn::IfThenElse(hn::Lt(x, splat<V>(0)), hn::MulSub(splat<V>(2), exp(hn::Mul(x, x)), value),
                        value);
}

/// B(2k) for k = 1, 2, ...
constexpr std::array<double, 8> bernoulli{1. / 6,  -1. / 30,     1. / 42, -1. / 30,
                                          5. / 66, -691. / 2730, 7. / 6,  -3617. / 510};

/// Stirling's series, at x + 10 if x is small. For x >= 0, in f64.
template <class V>
HWY_INLINE V positive_lgamma(V x) {
  constexpr int shift = 10;
  constexpr auto series = [] {
    std::array<double, bernoulli.size()> terms{};
    for (std::size_t k = 1; k <= terms.size(); ++k)
      terms[terms.size() - k] = bernoulli[k - 1] / static_cast<double>(2 * k * (2 * k - 1));
    return terms;
  }();
  const auto is_small = hn::Lt(x, splat<V>(shift));
  V skipped = x;
  for (int i = 1; i < shift; ++i) skipped = hn::Mul(skipped, hn::Add(x, splat<V>(i)));
  const V z = hn::IfThenElse(is_small, hn::Add(x, splat<V>(shift)), x);
  const V inverse = hn::Div(splat<V>(1), z);
  const V remainder = hn::MulAdd(inverse, evaluate_polynomial(hn::Mul(inverse, inverse), series),
                                 splat<V>(0.5 * std::log(2 * std::numbers::pi) - 0.5));
  const V value =
      hn::Sub(hn::MulAdd(hn::Sub(z, splat<V>(0.5)), hn::Sub(log(z), splat<V>(1)), remainder),
              hn::IfThenElseZero(is_small, log(skipped)));
  return hn::IfThenZeroElse(hn::Or(hn::Eq(x, splat<V>(1)), hn::Eq(x, splat<V>(2))), value);
}

template <class V>
HWY_NOINLINE V wide_lgamma(V x) {
  const V value = positive_lgamma(x);
  if (!any_negative(x)) return value;
  // Reflection, with pi / |sin(pi x)| written as gamma(f) gamma(1 - f).
  const V fraction = hn::Abs(hn::Sub(x, hn::Round(x)));
  const V reflected =
      hn::Sub(hn::Add(positive_lgamma(fraction), positive_lgamma(hn::Sub(splat<V>(1), fraction))),
              positive_lgamma(hn::Sub(splat<V>(1), x)));
  return hn::IfThenElse(hn::IsInf(x), hn::Abs(x),
                        hn::IfThenElse(hn::Lt(x, splat<V>(0)), reflected, value));
}

template <class V>
HWY_INLINE V integer_power(V x, int exponent) {
  V power = splat<V>(1);
  for (int i = 0; i < exponent; ++i) power = hn::Mul(power, x);
  return power;
}

/// For x >= 0: the Hurwitz zeta function at order + 1, or minus digamma at order 0.
template <class V>
HWY_INLINE V zeta(V x, int order) {
  V sum = splat<V>(0);
  for (int i = 0; i < 5 + order; ++i, x = hn::Add(x, splat<V>(2))) {
    // Two terms share a division. Where their product overflows, both are negligible.
    const V next = hn::Add(x, splat<V>(1));
    const V shared = hn::Div(splat<V>(1), hn::Mul(x, next));
    const V second = hn::IfThenZeroElse(hn::IsInf(shared), multiply_or_zero(shared, x));
    sum = hn::Add(sum, hn::Add(integer_power(multiply_or_zero(shared, next), order + 1),
                               integer_power(second, order + 1)));
  }
  const V inverse = hn::Div(splat<V>(1), x);
  V power = integer_power(inverse, order);
  sum = hn::Add(sum, order == 0 ? hn::Neg(log(x)) : hn::Mul(power, splat<V>(1.0 / order)));
  sum = hn::MulAdd(hn::Mul(power, inverse), splat<V>(0.5), sum);
  double factor = (order + 1) / 2.0;
  for (int k = 1; k <= std::ssize(bernoulli); ++k) {
    power = hn::Mul(power, hn::Mul(inverse, inverse));
    sum = hn::MulAdd(power, splat<V>(bernoulli[k - 1] * factor), sum);
    factor *= (order + 2.0 * k) * (order + 2.0 * k + 1) / ((2.0 * k + 1) * (2.0 * k + 2));
  }
  return sum;
}

template <class V>
HWY_NOINLINE V wide_polygamma(V x, int order) {
  V value = zeta(x, order);
  if (any_negative(x)) {
    const V fraction = hn::Sub(x, hn::Floor(x));
    const V between =
        hn::Sub(zeta(hn::Sub(splat<V>(1), x), order), zeta(hn::Sub(splat<V>(1), fraction), order));
    const V pole = order % 2 == 0 ? hn::NaN(hn::DFromV<V>()) : splat<V>(infinity<double>);
    const V reflected = hn::IfThenElse(
        hn::Eq(fraction, splat<V>(0)), pole,
        hn::MulAdd(between, splat<V>(order % 2 == 0 ? 1 : -1), zeta(fraction, order)));
    value = hn::IfThenElse(hn::Lt(x, splat<V>(0)), reflected, value);
  }
  double factor = -1;
  for (int i = 1; i <= order; ++i) factor *= -i;
  return hn::Mul(value, splat<V>(factor));
}

/// Applies a function of f64 vectors. The gamma functions cancel too much for f32 arithmetic.
template <class V, class Function>
HWY_INLINE V in_f64(V x, const Function& function) {
  if constexpr (sizeof(hn::TFromV<V>) == 8) {
    return function(x);
  } else {
    const hn::Half<hn::DFromV<V>> half;
    return hn::Combine(hn::DFromV<V>(),
                       hn::DemoteTo(half, function(hn::PromoteUpperTo(Tag<double>(), x))),
                       hn::DemoteTo(half, function(hn::PromoteLowerTo(Tag<double>(), x))));
  }
}

/// Threefry-2x32 with 20 rounds, as a float in [0, 1). Each lane holds an unsigned 32-bit word.
template <class V>
HWY_INLINE V uniform(V low_key, V high_key, V low_counter, V high_counter) {
  using T = hn::TFromV<V>;
  const hn::DFromV<V> d;
  const Tag<std::uint32_t> words;
  using Words = Vector<std::uint32_t>;
  Words keys[] = {hn::BitCast(words, low_key), hn::BitCast(words, high_key),
                  hn::Set(words, 0x1BD11BDA)};
  keys[2] = hn::Xor3(keys[0], keys[1], keys[2]);
  Words low = hn::Add(hn::BitCast(words, low_counter), keys[0]);
  Words high = hn::Add(hn::BitCast(words, high_counter), keys[1]);
  const auto apply_rounds = [&]<int... Rotations>(std::integer_sequence<int, Rotations...>,
                                                  std::uint32_t number) GRADGRAPH_LAMBDA {
    ((low = hn::Add(low, high), high = hn::Xor(hn::RotateLeft<Rotations>(high), low)), ...);
    low = hn::Add(low, keys[number % 3]);
    high = hn::Add(high, hn::Add(keys[(number + 1) % 3], hn::Set(words, number)));
  };
  constexpr std::integer_sequence<int, 13, 15, 26, 6> odd;
  constexpr std::integer_sequence<int, 17, 29, 16, 24> even;
  apply_rounds(odd, 1);
  apply_rounds(even, 2);
  apply_rounds(odd, 3);
  apply_rounds(even, 4);
  apply_rounds(odd, 5);

  // The top bits become the fraction of a number in [1, 2), so f32 and f64 agree to rounding.
  const hn::RebindToUnsigned<decltype(d)> bits;
  auto random = hn::BitCast(bits, low);
  if constexpr (sizeof(T) == 8)
    random = hn::Or(hn::ShiftLeft<32>(random),
                    hn::And(hn::BitCast(bits, high), hn::Set(bits, 0xFFFFFFFF)));
  constexpr int exponent_bits = 8 * sizeof(T) - std::numeric_limits<T>::digits + 1;
  return hn::Sub(hn::Or(hn::BitCast(d, hn::ShiftRight<exponent_bits>(random)), splat<V>(1)),
                 splat<V>(1));
}

struct MapFunction {
  ElementwiseOp op;
  MapFactory prepare;
};

template <class T, std::size_t Arity, class Body>
MapFunction define(ElementwiseOp op, Body) {
  return {op, MapKernel<T, Body, Arity, BoolOperand::none>::prepare};
}

template <class T>
MapFactory find_as(ElementwiseOp op) {
  using V = Vector<T>;
  using Wide = Vector<double>;
  static const std::array functions{
      define<T, 2>(ElementwiseOp::atan2, [](V y, V x) GRADGRAPH_LAMBDA { return atan2(y, x); }),
      define<T, 2>(ElementwiseOp::fmod, [](V a, V b) GRADGRAPH_LAMBDA { return fmod(a, b); }),
      define<T, 1>(ElementwiseOp::erfcx, [](V x) GRADGRAPH_LAMBDA { return erfcx(x); }),
      define<T, 1>(ElementwiseOp::lgamma,
                   [](V x) GRADGRAPH_LAMBDA {
                     return in_f64(x, [](Wide wide) GRADGRAPH_LAMBDA { return wide_lgamma(wide); });
                   }),
      define<T, 2>(ElementwiseOp::polygamma,
                   [](V x, V order) GRADGRAPH_LAMBDA {
                     return in_f64(x, [&](Wide wide) GRADGRAPH_LAMBDA {
                       return wide_polygamma(wide, static_cast<int>(hn::GetLane(order)));
                     });
                   }),
      define<T, 4>(ElementwiseOp::uniform,
                   [](V a, V b, V c, V e) GRADGRAPH_LAMBDA { return uniform(a, b, c, e); }),
  };
  const auto found = std::ranges::find(functions, op, &MapFunction::op);
  return found == functions.end() ? nullptr : found->prepare;
}

MapFactory find_special(ElementwiseOp op, DType dtype) {
  const bool has_integer_inputs = op == ElementwiseOp::uniform;
  if (dtype == (has_integer_inputs ? DType::u32 : DType::f32)) return find_as<float>(op);
  return dtype == (has_integer_inputs ? DType::u64 : DType::f64) ? find_as<double>(op) : nullptr;
}

}  // namespace
}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradgraph::engine::simd {

HWY_EXPORT(find_special);

MapFactory find_special_map(ElementwiseOp function, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_special)(function, dtype);
}

}  // namespace gradgraph::engine::simd
#endif

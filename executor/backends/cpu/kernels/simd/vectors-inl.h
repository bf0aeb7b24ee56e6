// Loops over vectors, and the few operations whose Highway forms lose NaN.

#if defined(GRADGRAPH_SIMD_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADGRAPH_SIMD_VECTORS_INL_H
#undef GRADGRAPH_SIMD_VECTORS_INL_H
#else
#define GRADGRAPH_SIMD_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <limits>

/// For lambdas that take or return vectors.
#undef GRADGRAPH_LAMBDA
#define GRADGRAPH_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
inline constexpr std::int64_t lanes = hn::MaxLanes(Tag<T>());
template <class T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();

template <class V>
HWY_INLINE V splat(double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(value));
}

/// Access to full vectors.
struct Full {
  template <class D>
  HWY_INLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from) const {
    return hn::LoadU(d, from);
  }
  template <class V>
  HWY_INLINE void store(V value, hn::TFromV<V>* to) const {
    hn::StoreU(value, hn::DFromV<V>(), to);
  }
  template <class V>
  HWY_INLINE V pad(V value, V /*fill*/) const {
    return value;
  }
};

/// Access to the first `count` lanes only. The others load as 0.
struct Partial {
  template <class D>
  HWY_INLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from) const {
    return hn::LoadN(d, from, count);
  }
  template <class V>
  HWY_INLINE void store(V value, hn::TFromV<V>* to) const {
    hn::StoreN(value, hn::DFromV<V>(), to, count);
  }
  /// `fill` in the other lanes.
  template <class V>
  HWY_INLINE V pad(V value, V fill) const {
    return hn::IfThenElse(hn::FirstN(hn::DFromV<V>(), count), value, fill);
  }

  std::size_t count;
};

/// Calls `body(index, access)` for each vector of `count` elements of T.
template <class T, class Body>
HWY_INLINE void for_each_vector(std::int64_t count, const Body& body) {
  std::int64_t index = 0;
  for (; index + lanes<T> <= count; index += lanes<T>) body(index, Full());
  if (index < count) body(index, Partial{static_cast<std::size_t>(count - index)});
}

/// The same in groups of four where it can, as `body<vectors>(index, access)`. A loop of one vector
/// takes two cycles per iteration, twice what a simple operation does.
template <class T, class Body>
HWY_INLINE void for_each_group(std::int64_t count, const Body& body) {
  std::int64_t index = 0;
  for (; index + 4 * lanes<T> <= count; index += 4 * lanes<T>)
    body.template operator()<4>(index, Full());
  if (index == count) return;
  for (; index + lanes<T> <= count; index += lanes<T>) body.template operator()<1>(index, Full());
  if (index < count)
    body.template operator()<1>(index, Partial{static_cast<std::size_t>(count - index)});
}

/// `for_each_vector` for short bodies.
template <class T, class Body>
HWY_INLINE void for_each_vector_unrolled(std::int64_t count, const Body& body) {
  for_each_group<T>(count, [&]<int Count>(std::int64_t index, auto access) GRADGRAPH_LAMBDA {
    HWY_UNROLL(4)
    for (int k = 0; k < Count; ++k) body(index + k * lanes<T>, access);
  });
}

// These find their operations by argument-dependent lookup, so that they can also be traced.

template <class V>
HWY_INLINE V multiply_or_zero(V a, V b) {
  return IfThenZeroElse(Eq(a, splat<V>(0)), Mul(a, b));
}

/// These two keep a NaN in x. `bound` is not NaN.
template <class V>
HWY_INLINE V clamp_below(V x, V bound) {
  // x86 returns the second operand if either is NaN.
  return HWY_ARCH_X86 ? Max(bound, x) : IfThenElse(Lt(x, bound), bound, x);
}

template <class V>
HWY_INLINE V clamp_above(V x, V bound) {
  return HWY_ARCH_X86 ? Min(bound, x) : IfThenElse(Gt(x, bound), bound, x);
}

/// These two keep a NaN in either operand.
template <class V>
HWY_INLINE V maximum(V a, V b) {
  return IfThenElse(IsNaN(b), b, clamp_below(a, b));
}

template <class V>
HWY_INLINE V minimum(V a, V b) {
  return IfThenElse(IsNaN(b), b, clamp_above(a, b));
}

}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

#include "executor/backends/cpu/kernels/simd/magnitude.h"

#include <bit>

#include "executor/backends/cpu/kernels/simd/simd.h"

// clang-format off
#include "executor/backends/cpu/kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executor/backends/cpu/kernels/simd/magnitude.cc"
#include <hwy/foreach_target.h>
#include "executor/backends/cpu/kernels/simd/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {
namespace {

template <class T>
bool are_below(const std::byte* values, std::int64_t count, double limit) {
  // As integers, magnitudes keep their order and NaN exceeds infinity. So the sign bit of
  // (limit - 1) - magnitude is set exactly where the test fails.
  using Bits = hwy::MakeSigned<T>;
  const Tag<T> d;
  const Tag<Bits> bits;
  const T bound = limit > std::numeric_limits<T>::max() ? infinity<T> : static_cast<T>(limit);
  const Vector<Bits> max_allowed = hn::Set(bits, std::bit_cast<Bits>(bound) - 1);
  Vector<Bits> signs = hn::Zero(bits);
  for_each_group<T>(count, [&]<int Count>(std::int64_t index, auto access) GRADGRAPH_LAMBDA {
    Vector<Bits> group = hn::Zero(bits);
    for (int k = 0; k < Count; ++k) {
      const Vector<T> x = access.load(d, reinterpret_cast<const T*>(values) + index + k * lanes<T>);
      group = hn::Or(group, hn::Sub(max_allowed, hn::BitCast(bits, hn::Abs(x))));
    }
    signs = hn::Or(signs, group);
  });
  return hn::AllFalse(bits, hn::Lt(signs, hn::Zero(bits)));
}

MagnitudeTest select_magnitude_test(DType dtype) {
  return dtype == DType::f32 ? are_below<float> : are_below<double>;
}

}  // namespace
}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradgraph::engine::simd {

HWY_EXPORT(select_magnitude_test);

MagnitudeTest find_magnitude_test(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(select_magnitude_test)(dtype);
}

}  // namespace gradgraph::engine::simd
#endif

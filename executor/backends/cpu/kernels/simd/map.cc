// The kernels that apply one element-wise function. Each is written once, for both float types.

#include "base/hash_map.h"
#include "executor/backends/cpu/kernels/simd/simd.h"

// clang-format off
#include "executor/backends/cpu/kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executor/backends/cpu/kernels/simd/map.cc"
#include <hwy/foreach_target.h>
#include "executor/backends/cpu/kernels/simd/arithmetic-inl.h"
#include "executor/backends/cpu/kernels/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {
namespace {

using Functions = HashMap<ElementwiseOp, MapFactory>;

template <class T>
struct Table {
  template <std::size_t Arity, BoolOperand WithBool = BoolOperand::none, class Body>
  void define(ElementwiseOp op, Body) {
    functions[op] = MapKernel<T, Body, Arity, WithBool>::prepare;
  }

  Functions functions;
};

template <class T>
void define_unchained_functions(Table<T>& table) {
  using V = Vector<T>;
  table.template define<1>(ElementwiseOp::sign, [](V x) GRADGRAPH_LAMBDA {
    return hn::IfThenElse(hn::Gt(hn::Abs(x), splat<V>(0)), hn::CopySignToAbs(splat<V>(1), x), x);
  });
  table.template define<1>(ElementwiseOp::floor, [](V x) GRADGRAPH_LAMBDA { return hn::Floor(x); });
  table.template define<1>(ElementwiseOp::ceil, [](V x) GRADGRAPH_LAMBDA { return hn::Ceil(x); });
  table.template define<1>(ElementwiseOp::round, [](V x) GRADGRAPH_LAMBDA { return hn::Round(x); });
  table.template define<1>(ElementwiseOp::exp, [](V x) GRADGRAPH_LAMBDA { return exp(x); });
  table.template define<1>(ElementwiseOp::expm1, [](V x) GRADGRAPH_LAMBDA { return expm1(x); });
  table.template define<1>(ElementwiseOp::log, [](V x) GRADGRAPH_LAMBDA { return log(x); });
  table.template define<1>(ElementwiseOp::log1p, [](V x) GRADGRAPH_LAMBDA { return log1p(x); });
  table.template define<1>(ElementwiseOp::sin,
                           [](V x) GRADGRAPH_LAMBDA { return sine_or_cosine<true>(x); });
  table.template define<1>(ElementwiseOp::cos,
                           [](V x) GRADGRAPH_LAMBDA { return sine_or_cosine<false>(x); });
  table.template define<1>(ElementwiseOp::tanh, [](V x) GRADGRAPH_LAMBDA { return tanh(x); });
  table.template define<1>(ElementwiseOp::sigmoid, [](V x) GRADGRAPH_LAMBDA { return sigmoid(x); });
  table.template define<1>(ElementwiseOp::erf, [](V x) GRADGRAPH_LAMBDA { return erf(x); });
  table.template define<1>(ElementwiseOp::gelu, [](V x) GRADGRAPH_LAMBDA { return gelu(x); });
  table.template define<1>(ElementwiseOp::gelu_derivative,
                           [](V x) GRADGRAPH_LAMBDA { return gelu_derivative(x); });
  table.template define<2>(ElementwiseOp::pow, [](V a, V b) GRADGRAPH_LAMBDA { return pow(a, b); });
}

/// Rounds to nearest even. The result is in the upper half of each lane.
template <class V>
HWY_INLINE auto round_to_bf16_bits(V x) {
  const hn::RebindToUnsigned<hn::DFromV<V>> d;
  const auto bits = hn::BitCast(d, x);
  const auto half = hn::Add(hn::Set(d, 0x7FFF), hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 1)));
  return hn::IfThenElse(hn::RebindMask(d, hn::IsNaN(x)), hn::Set(d, 0x7FC00000),
                        hn::Add(bits, half));
}

/// Two numbers in bf16, in the bits of one f32.
void define_pairing(Table<float>& table) {
  using V = Vector<float>;
  table.define<2>(ElementwiseOp::pair_in_bf16, [](V low, V high) GRADGRAPH_LAMBDA {
    const Tag<std::uint32_t> d;
    return hn::BitCast(Tag<float>(), hn::OrAnd(hn::ShiftRight<16>(round_to_bf16_bits(low)),
                                               round_to_bf16_bits(high), hn::Set(d, 0xFFFF0000)));
  });
}

template <class T>
const Functions& get_functions() {
  static const Functions* const all = [] {
    Table<T> table;
    define_arithmetic<Vector<T>>(table);
    define_unchained_functions(table);
    if constexpr (std::is_same_v<T, float>) define_pairing(table);
    return new Functions(std::move(table.functions));
  }();
  return *all;
}

MapFactory find(ElementwiseOp function, DType dtype) {
  if (dtype != DType::f32 && dtype != DType::f64) return nullptr;
  const Functions& all = dtype == DType::f32 ? get_functions<float>() : get_functions<double>();
  const auto found = all.find(function);
  return found == all.end() ? nullptr : found->second;
}

}  // namespace
}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradgraph::engine::simd {

HWY_EXPORT(find);

MapFactory find_map(ElementwiseOp function, DType dtype) {
  const MapFactory found = HWY_DYNAMIC_DISPATCH(find)(function, dtype);
  return found != nullptr ? found : find_special_map(function, dtype);
}

}  // namespace gradgraph::engine::simd
#endif

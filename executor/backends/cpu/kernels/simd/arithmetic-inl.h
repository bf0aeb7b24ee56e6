// The element-wise functions of a few instructions, which run alone and in chains. For the others,
// a store and a load cost little beside the function itself.
#if defined(GRADGRAPH_SIMD_ARITHMETIC_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADGRAPH_SIMD_ARITHMETIC_INL_H
#undef GRADGRAPH_SIMD_ARITHMETIC_INL_H
#else
#define GRADGRAPH_SIMD_ARITHMETIC_INL_H
#endif

#include "executor/backends/cpu/kernels/simd/map_kernel-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {

template <class Mask>
HWY_INLINE auto convert_mask_to_vector(Mask mask) {
  return hn::VecFromMask(hn::DFromM<Mask>(), mask);
}

/// Calls `table.define` for each function. V is a vector, or the symbolic value of a code
/// generator, so operations are called without their namespace.
template <class V, class Table>
void define_arithmetic(Table& table) {
  using Op = ElementwiseOp;
  table.template define<1>(Op::abs, [](V x) GRADGRAPH_LAMBDA { return Abs(x); });
  table.template define<1>(Op::negative, [](V x) GRADGRAPH_LAMBDA { return Neg(x); });
  table.template define<1>(Op::sqrt, [](V x) GRADGRAPH_LAMBDA { return Sqrt(x); });
  table.template define<1>(Op::relu,
                           [](V x) GRADGRAPH_LAMBDA { return clamp_below(x, splat<V>(0)); });
  table.template define<2>(Op::relu_gradient, [](V gradient, V y) GRADGRAPH_LAMBDA {
    return IfThenElse(IsNaN(y), multiply_or_zero(gradient, y),
                      IfThenElseZero(Gt(y, splat<V>(0)), gradient));
  });

  table.template define<2>(Op::add, [](V a, V b) GRADGRAPH_LAMBDA { return Add(a, b); });
  table.template define<2>(Op::multiply, [](V a, V b) GRADGRAPH_LAMBDA { return Mul(a, b); });
  table.template define<2>(Op::subtract, [](V a, V b) GRADGRAPH_LAMBDA { return Sub(a, b); });
  table.template define<2>(Op::divide, [](V a, V b) GRADGRAPH_LAMBDA { return Div(a, b); });
  table.template define<2>(Op::multiply_or_zero,
                           [](V a, V b) GRADGRAPH_LAMBDA { return multiply_or_zero(a, b); });
  table.template define<2>(Op::maximum, [](V a, V b) GRADGRAPH_LAMBDA { return maximum(a, b); });
  table.template define<2>(Op::minimum, [](V a, V b) GRADGRAPH_LAMBDA { return minimum(a, b); });

  table.template define<3>(Op::multiply_add,
                           [](V a, V b, V c) GRADGRAPH_LAMBDA { return MulAdd(a, b, c); });
  table.template define<3>(Op::multiply_subtract,
                           [](V a, V b, V c) GRADGRAPH_LAMBDA { return MulSub(a, b, c); });
  table.template define<3>(Op::subtract_product,
                           [](V a, V b, V c) GRADGRAPH_LAMBDA { return NegMulAdd(a, b, c); });

  table.template define<3, BoolOperand::first_input>(
      Op::where,
      [](V condition, V a, V b) GRADGRAPH_LAMBDA { return IfVecThenElse(condition, a, b); });
  constexpr BoolOperand gives_bool = BoolOperand::result;
  table.template define<2, gives_bool>(
      Op::equal, [](V a, V b) GRADGRAPH_LAMBDA { return convert_mask_to_vector(Eq(a, b)); });
  table.template define<2, gives_bool>(Op::not_equal, [](V a, V b) GRADGRAPH_LAMBDA {
    return convert_mask_to_vector(Not(Eq(a, b)));
  });
  table.template define<2, gives_bool>(
      Op::less, [](V a, V b) GRADGRAPH_LAMBDA { return convert_mask_to_vector(Lt(a, b)); });
  table.template define<2, gives_bool>(
      Op::less_equal, [](V a, V b) GRADGRAPH_LAMBDA { return convert_mask_to_vector(Le(a, b)); });
}

}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

// The linear maps of Winograd's F(4x4, 3x3), on vectors of channels.

#if defined(GRADGRAPH_SIMD_WINOGRAD_MAPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef GRADGRAPH_SIMD_WINOGRAD_MAPS_INL_H
#undef GRADGRAPH_SIMD_WINOGRAD_MAPS_INL_H
#else
#define GRADGRAPH_SIMD_WINOGRAD_MAPS_INL_H
#endif

#include <array>

#include "executor/backends/cpu/kernels/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {

using V = Vector<float>;
constexpr int side = 6;
constexpr int planes = side * side;
constexpr int output_side = 4;
constexpr int filter_side = 3;

// The polynomials are evaluated at 0, +-a, +-b and infinity. These points round several times
// better than the usual 1 and 2.
constexpr double a = 0.625;
constexpr double b = 1.5;

HWY_INLINE V add_scaled(V x, double factor, V y) { return hn::MulAdd(splat<V>(factor), y, x); }
HWY_INLINE V subtract_scaled(V x, double factor, V y) {
  return hn::NegMulAdd(splat<V>(factor), y, x);
}
HWY_INLINE V scaled(double factor, V x) { return hn::Mul(splat<V>(factor), x); }

/// B'
struct FromInput {
  static constexpr int inputs = side;
  static constexpr int outputs = side;
  static HWY_INLINE void apply(const V* d, V* t) {
    for (const int end : {0, 1})
      t[5 * end] =
          add_scaled(subtract_scaled(d[4 + end], a * a + b * b, d[2 + end]), a * a * b * b, d[end]);
    pair(d, a, b, t + 1);
    pair(d, b, a, t + 3);
  }
  static HWY_INLINE void pair(const V* d, double point, double other, V* t) {
    const V even = subtract_scaled(d[4], other * other, d[2]);
    const V odd = subtract_scaled(d[3], other * other, d[1]);
    t[0] = add_scaled(even, point, odd);
    t[1] = subtract_scaled(even, point, odd);
  }
};

/// A polynomial's values at the six points: A for four coefficients, and unscaled G for three.
template <int Terms>
struct Evaluate {
  static constexpr int inputs = Terms;
  static constexpr int outputs = side;
  static HWY_INLINE void apply(const V* c, V* t) {
    t[0] = c[0];
    pair(c, a, t + 1);
    pair(c, b, t + 3);
    t[5] = c[Terms - 1];
  }
  static HWY_INLINE void pair(const V* c, double point, V* t) {
    const V even = add_scaled(c[0], point * point, c[2]);
    const V odd = Terms == 4 ? add_scaled(c[1], point * point, c[Terms - 1]) : c[1];
    t[0] = add_scaled(even, point, odd);
    t[1] = subtract_scaled(even, point, odd);
  }
};

/// The transpose of Evaluate.
template <int Terms>
struct Collect {
  static constexpr int inputs = side;
  static constexpr int outputs = Terms;
  static HWY_INLINE void apply(const V* m, V* y) {
    const V sums[] = {hn::Add(m[1], m[2]), hn::Add(m[3], m[4])};
    const V differences[] = {hn::Sub(m[1], m[2]), hn::Sub(m[3], m[4])};
    y[0] = hn::Add(hn::Add(m[0], sums[0]), sums[1]);
    y[1] = add_scaled(scaled(a, differences[0]), b, differences[1]);
    y[2] = add_scaled(Terms == 3 ? add_scaled(m[5], a * a, sums[0]) : scaled(a * a, sums[0]), b * b,
                      sums[1]);
    if constexpr (Terms == 4)
      y[3] = add_scaled(add_scaled(m[5], a * a * a, differences[0]), b * b * b, differences[1]);
  }
};

/// What G scales element (row, column) by: Lagrange's denominators.
constexpr double filter_scale(int row, int column) {
  constexpr double at_a = 2 * a * a * (a * a - b * b);
  constexpr double at_b = 2 * b * b * (b * b - a * a);
  constexpr std::array<double, side> denominators{a * a * b * b, at_a, at_a, at_b, at_b, 1};
  return 1 / (denominators[row] * denominators[column]);
}

/// Applies a map down the columns and then along the rows of a square.
template <class Map, class Load, class Store>
HWY_INLINE void transform(const Load& load, const Store& store) {
  V half[Map::inputs][Map::outputs];
  HWY_UNROLL(6)
  for (int column = 0; column < Map::inputs; ++column) {
    V values[Map::inputs];
    HWY_UNROLL(6)
    for (int row = 0; row < Map::inputs; ++row) values[row] = load(row, column);
    Map::apply(values, half[column]);
  }
  HWY_UNROLL(6)
  for (int row = 0; row < Map::outputs; ++row) {
    V values[Map::inputs];
    V results[Map::outputs];
    HWY_UNROLL(6)
    for (int column = 0; column < Map::inputs; ++column) values[column] = half[column][row];
    Map::apply(values, results);
    HWY_UNROLL(6)
    for (int column = 0; column < Map::outputs; ++column) store(row, column, results[column]);
  }
}

}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif

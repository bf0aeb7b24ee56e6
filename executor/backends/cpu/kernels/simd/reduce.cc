// Reductions along rows and along columns. Long ranges are reduced pairwise, so that rounding error
// grows with the logarithm of their length.

#include <algorithm>
#include <functional>
#include <numeric>

#include "executor/backends/cpu/kernels/simd/simd.h"

// clang-format off
#include "executor/backends/cpu/kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executor/backends/cpu/kernels/simd/reduce.cc"
#include <hwy/foreach_target.h>
#include "executor/backends/cpu/kernels/simd/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {
namespace {

enum class Combine : std::uint8_t { add, multiply, maximum, minimum };

template <class T, Combine Op, Product WithProduct>
class ReduceKernel final : public Kernel {
 public:
  ReduceKernel(const Grid& grid, bool along_rows) : grid_(grid), along_rows_(along_rows) {}

  void run(Pointers operands) const override {
    const bool is_first_broadcast = grid_.column_strides[0] == 0 && grid_.columns > 1;
    const bool is_second_broadcast = grid_.column_strides[second] == 0 && grid_.columns > 1;
    if (!is_first_broadcast && !is_second_broadcast) return run<false, false>(operands);
    if (is_first_broadcast && is_second_broadcast) return run<true, true>(operands);
    if constexpr (second != 0)
      is_first_broadcast ? run<true, false>(operands) : run<false, true>(operands);
  }

 private:
  using V = Vector<T>;
  /// Without a product, the second input is the first again and is not read.
  static constexpr std::size_t second = WithProduct == Product::none ? 0 : 1;
  static constexpr std::size_t result = second + 1;
  static constexpr std::int64_t max_sequential_count = 128;

  /// A pointer or a stride for each of the two inputs.
  template <class Part>
  struct OperandPair {
    Part first;
    Part second;
  };
  using Cursor = OperandPair<std::byte*>;
  using Stride = OperandPair<std::int64_t>;

  static HWY_INLINE Cursor advance(Cursor position, Stride stride, std::int64_t count) {
    return {position.first + count * stride.first, position.second + count * stride.second};
  }

  static HWY_INLINE V identity() {
    return splat<V>(Op == Combine::add        ? 0
                    : Op == Combine::multiply ? 1
                    : Op == Combine::maximum  ? -infinity<T>
                                              : infinity<T>);
  }

  static HWY_INLINE V combine(V a, V b) {
    return Op == Combine::add        ? hn::Add(a, b)
           : Op == Combine::multiply ? hn::Mul(a, b)
           : Op == Combine::maximum  ? maximum(a, b)
                                     : minimum(a, b);
  }

  static HWY_INLINE T reduce_lanes(V x) {
    const Tag<T> d;
    if constexpr (Op == Combine::add) return hn::ReduceSum(d, x);
    if constexpr (Op == Combine::multiply) {
      T factors[lanes<T>];
      hn::StoreU(x, d, factors);
      return std::reduce(factors, factors + lanes<T>, T{1}, std::multiplies());
    }
    if (!hn::AllFalse(d, hn::IsNaN(x))) return std::numeric_limits<T>::quiet_NaN();
    return Op == Combine::maximum ? hn::ReduceMax(d, x) : hn::ReduceMin(d, x);
  }

  template <bool FirstBroadcast, bool SecondBroadcast, class Access>
  static HWY_INLINE V load_term(Cursor position, Access access) {
    const Tag<T> d;
    const V a =
        FirstBroadcast ? hn::Set(d, *as<T>(position.first)) : access.load(d, as<T>(position.first));
    if constexpr (WithProduct == Product::none) return a;
    const V b = SecondBroadcast ? hn::Set(d, *as<T>(position.second))
                                : access.load(d, as<T>(position.second));
    return WithProduct == Product::plain ? hn::Mul(a, b) : multiply_or_zero(a, b);
  }

  template <bool FirstBroadcast, bool SecondBroadcast, class Access>
  static HWY_INLINE V fold_short(Cursor position, Stride stride, std::int64_t count,
                                 Access access) {
    V totals[] = {identity(), identity(), identity(), identity()};
    for (; count >= 4; count -= 4, position = advance(position, stride, 4)) {
      HWY_UNROLL(4)
      for (int i = 0; i < 4; ++i)
        totals[i] = combine(totals[i], load_term<FirstBroadcast, SecondBroadcast>(
                                           advance(position, stride, i), access));
    }
    for (; count > 0; --count, position = advance(position, stride, 1))
      totals[3] = combine(totals[3], load_term<FirstBroadcast, SecondBroadcast>(position, access));
    return combine(combine(totals[0], totals[1]), combine(totals[2], totals[3]));
  }

  template <bool FirstBroadcast, bool SecondBroadcast, class Access>
  static HWY_NOINLINE V fold_long(Cursor position, Stride stride, std::int64_t count,
                                  Access access) {
    const std::int64_t half = count / 2;
    return combine(fold<FirstBroadcast, SecondBroadcast>(position, stride, half, access),
                   fold<FirstBroadcast, SecondBroadcast>(advance(position, stride, half), stride,
                                                         count - half, access));
  }

  /// Combines `count` vectors that lie `stride` apart.
  template <bool FirstBroadcast, bool SecondBroadcast, class Access>
  static HWY_INLINE V fold(Cursor position, Stride stride, std::int64_t count, Access access) {
    return count <= max_sequential_count
               ? fold_short<FirstBroadcast, SecondBroadcast>(position, stride, count, access)
               : fold_long<FirstBroadcast, SecondBroadcast>(position, stride, count, access);
  }

  template <bool FirstBroadcast, bool SecondBroadcast>
  HWY_INLINE void run(Pointers operands) const {
    const Cursor start{operands[0], operands[second]};
    const Stride row_stride{grid_.row_strides[0], grid_.row_strides[second]};
    const Stride column_stride{FirstBroadcast ? 0 : std::int64_t{sizeof(T)},
                               SecondBroadcast ? 0 : std::int64_t{sizeof(T)}};
    const std::int64_t rows = grid_.rows;
    std::byte* out = operands[result];
    if (!along_rows_) {
      for_each_vector<T>(grid_.columns, [&](std::int64_t column, auto access) GRADGRAPH_LAMBDA {
        access.store(fold<FirstBroadcast, SecondBroadcast>(advance(start, column_stride, column),
                                                           row_stride, rows, access),
                     as<T>(out) + column);
      });
      return;
    }
    const std::int64_t vectors = grid_.columns / lanes<T>;
    const Partial tail{static_cast<std::size_t>(grid_.columns % lanes<T>)};
    const std::int64_t out_stride = grid_.row_strides[result];
    for (std::int64_t row = 0; row < rows; ++row) {
      const Cursor position = advance(start, row_stride, row);
      V total = fold<FirstBroadcast, SecondBroadcast>(
          position, {column_stride.first * lanes<T>, column_stride.second * lanes<T>}, vectors,
          Full());
      if (tail.count != 0)
        total =
            combine(total, tail.pad(load_term<FirstBroadcast, SecondBroadcast>(
                                        advance(position, column_stride, vectors * lanes<T>), tail),
                                    identity()));
      *as<T>(out + row * out_stride) = reduce_lanes(total);
    }
  }

  Grid grid_;
  bool along_rows_;
};

template <class T>
KernelPtr reduce_as(const Reducer& reducer, const Grid& grid) {
  const bool rows = reducer.along_rows;
  if (reducer.product == Product::plain)
    return std::make_unique<ReduceKernel<T, Combine::add, Product::plain>>(grid, rows);
  if (reducer.product == Product::or_zero)
    return std::make_unique<ReduceKernel<T, Combine::add, Product::or_zero>>(grid, rows);
  if (reducer.function == ElementwiseOp::add)
    return std::make_unique<ReduceKernel<T, Combine::add, Product::none>>(grid, rows);
  if (reducer.function == ElementwiseOp::multiply)
    return std::make_unique<ReduceKernel<T, Combine::multiply, Product::none>>(grid, rows);
  if (reducer.function == ElementwiseOp::maximum)
    return std::make_unique<ReduceKernel<T, Combine::maximum, Product::none>>(grid, rows);
  if (reducer.function == ElementwiseOp::minimum)
    return std::make_unique<ReduceKernel<T, Combine::minimum, Product::none>>(grid, rows);
  return nullptr;
}

KernelPtr reduce(const Reducer& reducer, const Grid& grid) {
  if (reducer.dtype == DType::f32) return reduce_as<float>(reducer, grid);
  return reducer.dtype == DType::f64 ? reduce_as<double>(reducer, grid) : nullptr;
}

/// In each lane, the first NaN or else the first extremum so far, and its index.
template <class T, bool IsMaximum>
struct ArgExtremum {
  using Index = hn::RebindToSigned<Tag<T>>;
  using Number = hn::TFromD<Index>;

  static HWY_INLINE Vector<T> get_identity() {
    return splat<Vector<T>>(IsMaximum ? -infinity<T> : infinity<T>);
  }

  HWY_INLINE ArgExtremum() : values(get_identity()), positions(hn::Zero(Index())) {}

  HWY_INLINE void update(Vector<T> x, std::int64_t position) {
    const auto is_no_better = IsMaximum ? hn::Le(x, values) : hn::Ge(x, values);
    const auto keeps_previous = hn::Or(is_no_better, hn::IsNaN(values));
    values = hn::IfThenElse(keeps_previous, values, x);
    positions = hn::IfThenElse(hn::RebindMask(Index(), keeps_previous), positions,
                               hn::Set(Index(), static_cast<Number>(position)));
  }

  /// Among the lanes of a row, whose positions are those of their vectors.
  HWY_INLINE std::int64_t get_first_index() const {
    const Tag<T> d;
    const T best = IsMaximum ? hn::ReduceMax(d, values) : hn::ReduceMin(d, values);
    const auto is_extremum =
        hn::AllFalse(d, hn::IsNaN(values)) ? hn::Eq(values, hn::Set(d, best)) : hn::IsNaN(values);
    return hn::ReduceMin(Index(),
                         hn::IfThenElse(hn::RebindMask(Index(), is_extremum),
                                        hn::Add(positions, hn::Iota(Index(), 0)),
                                        hn::Set(Index(), std::numeric_limits<Number>::max())));
  }

  Vector<T> values;
  hn::Vec<Index> positions;
};

template <class T, bool IsMaximum>
KernelPtr arg_reduce_as(std::int64_t outer, std::int64_t count, std::int64_t inner) {
  using Found = ArgExtremum<T, IsMaximum>;
  if (count > std::numeric_limits<typename Found::Number>::max() - lanes<T>) return nullptr;
  return make_kernel([=](Pointers operands) HWY_ATTR {
    const T* values = as<T>(operands[0]);
    auto* indices = as<std::int64_t>(operands[1]);
    for (std::int64_t part = 0; part < outer; ++part, values += count * inner, indices += inner) {
      if (inner == 1) {
        Found found;
        for_each_vector<T>(count, [&](std::int64_t i, auto access) GRADGRAPH_LAMBDA {
          found.update(access.pad(access.load(Tag<T>(), values + i), Found::get_identity()), i);
        });
        *indices = found.get_first_index();
        continue;
      }
      for_each_vector<T>(inner, [&](std::int64_t column, auto access) GRADGRAPH_LAMBDA {
        Found found;
        for (std::int64_t i = 0; i < count; ++i)
          found.update(access.load(Tag<T>(), values + i * inner + column), i);
        typename Found::Number positions[lanes<T>];
        hn::StoreU(found.positions, typename Found::Index(), positions);
        std::copy_n(positions, std::min(lanes<T>, inner - column), indices + column);
      });
    }
  });
}

KernelPtr arg_reduce(DType dtype, bool is_maximum, std::int64_t outer, std::int64_t count,
                     std::int64_t inner) {
  if (dtype == DType::f32)
    return (is_maximum ? arg_reduce_as<float, true> : arg_reduce_as<float, false>)(outer, count,
                                                                                   inner);
  return (is_maximum ? arg_reduce_as<double, true> : arg_reduce_as<double, false>)(outer, count,
                                                                                   inner);
}

}  // namespace
}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradgraph::engine::simd {

HWY_EXPORT(reduce);
HWY_EXPORT(arg_reduce);

KernelPtr prepare_arg_reduce(DType dtype, bool is_maximum, std::int64_t outer, std::int64_t count,
                             std::int64_t inner) {
  return HWY_DYNAMIC_DISPATCH(arg_reduce)(dtype, is_maximum, outer, count, inner);
}

KernelPtr prepare_reduce(const Reducer& reducer, const Grid& grid) {
  return HWY_DYNAMIC_DISPATCH(reduce)(reducer, grid);
}

}  // namespace gradgraph::engine::simd
#endif

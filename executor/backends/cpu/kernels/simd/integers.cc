// Element-wise functions, reductions and matmuls of integers and bools, and most casts. They are
// plain loops over contiguous arrays, which the compiler vectorises for each instruction set.

#include <bit>
#include <functional>
#include <utility>

#include "executor/backends/cpu/kernels/contiguous_loops.h"
#include "executor/backends/cpu/kernels/simd/gemm.h"
#include "executor/backends/cpu/kernels/simd/simd.h"
#include "graph/convert.h"

// clang-format off
#include "executor/backends/cpu/kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executor/backends/cpu/kernels/simd/integers.cc"
#include <hwy/foreach_target.h>
#include "executor/backends/cpu/kernels/simd/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {
namespace {

/// A bool in memory.
using Flag = std::uint8_t;

template <class Function, class Out, class... In, std::size_t... I>
HWY_INLINE void apply(Pointers operands, std::int64_t count, std::index_sequence<I...>) {
  const std::tuple inputs{as<In>(operands[I])...};
  Out* output = as<Out>(operands[sizeof...(In)]);
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i)
    output[i] = static_cast<Out>(Function()(std::get<I>(inputs)[i]...));
}

template <class Function, class Out, class... In>
void run_map_loop(Pointers operands, std::int64_t count) {
  apply<Function, Out, In...>(operands, count, std::index_sequence_for<In...>());
}

template <class Out, class... In, class Function>
ContiguousLoop make_map_loop(Function) {
  return run_map_loop<Function, Out, In...>;
}

template <class Function, class T>
void run_fold_loop(Pointers operands, std::int64_t count) {
  const T* values = as<T>(operands[0]);
  T total = values[0];
  for (std::int64_t i = 1; i < count; ++i) total = static_cast<T>(Function()(total, values[i]));
  *as<T>(operands[1]) = total;
}

template <class T, class Function>
Combiner get_combiner(Function) {
  return {run_map_loop<Function, T, T, T>, run_fold_loop<Function, T>};
}

struct WrappingProduct {
  /// Narrow types would otherwise be multiplied as int, which may not overflow.
  template <class U>
  HWY_INLINE auto operator()(U a, U b) const {
    return (a + 0U) * b;
  }
};

template <class T>
Combiner find_combiner(ElementwiseOp op) {
  // Unsigned arithmetic wraps, and is the same for both signs.
  using U = std::make_unsigned_t<T>;
  if (op == ElementwiseOp::add) return get_combiner<U>(std::plus());
  if (op == ElementwiseOp::multiply) return get_combiner<U>(WrappingProduct());
  if (op == ElementwiseOp::maximum)
    return get_combiner<T>([](T a, T b) GRADGRAPH_LAMBDA { return a < b ? b : a; });
  if (op == ElementwiseOp::minimum)
    return get_combiner<T>([](T a, T b) GRADGRAPH_LAMBDA { return b < a ? b : a; });
  return {};
}

/// The functions to which the sign makes no difference.
template <class U>
ContiguousLoop find_unsigned_map(ElementwiseOp op) {
  if (op == ElementwiseOp::subtract) return make_map_loop<U, U, U>(std::minus());
  if (op == ElementwiseOp::negative)
    return make_map_loop<U, U>([](U a) GRADGRAPH_LAMBDA { return 0U - a; });
  if (op == ElementwiseOp::equal) return make_map_loop<Flag, U, U>(std::equal_to());
  if (op == ElementwiseOp::not_equal) return make_map_loop<Flag, U, U>(std::not_equal_to());
  if (op == ElementwiseOp::where)
    return make_map_loop<U, Flag, U, U>([](Flag condition, U a, U b)
                                            GRADGRAPH_LAMBDA { return condition != 0 ? a : b; });
  if (op == ElementwiseOp::bitwise_and) return make_map_loop<U, U, U>(std::bit_and());
  if (op == ElementwiseOp::bitwise_or) return make_map_loop<U, U, U>(std::bit_or());
  if (op == ElementwiseOp::bitwise_xor) return make_map_loop<U, U, U>(std::bit_xor());
  if (op == ElementwiseOp::bit_count)
    return make_map_loop<U, U>([](U a) GRADGRAPH_LAMBDA { return std::popcount(a); });
  // A shift by a negative count, or by the width or more, moves every bit out.
  if (op == ElementwiseOp::shift_left)
    return make_map_loop<U, U, U>([](U a, U count) GRADGRAPH_LAMBDA {
      return count < 8 * sizeof(U) ? (a + 0U) << count : 0U;
    });
  return nullptr;
}

template <class T>
ContiguousLoop find_as(ElementwiseOp op) {
  using U = std::make_unsigned_t<T>;
  constexpr U width = 8 * sizeof(T);
  if (op == ElementwiseOp::less) return make_map_loop<Flag, T, T>(std::less());
  if (op == ElementwiseOp::less_equal) return make_map_loop<Flag, T, T>(std::less_equal());
  if (op == ElementwiseOp::sign)
    return make_map_loop<T, T>([](T a) GRADGRAPH_LAMBDA { return (a > 0) - std::cmp_less(a, 0); });
  if (op == ElementwiseOp::abs)
    return make_map_loop<U, T>([](T a) GRADGRAPH_LAMBDA {
      return std::cmp_less(a, 0) ? 0U - static_cast<U>(a) : static_cast<U>(a) + 0U;
    });
  if (op == ElementwiseOp::divide)
    return make_map_loop<T, T, T>([](T a, T b) GRADGRAPH_LAMBDA {
      return std::cmp_equal(b, -1) ? static_cast<T>(0U - static_cast<U>(a)) : static_cast<T>(a / b);
    });
  if (op == ElementwiseOp::shift_right) {
    return make_map_loop<T, T, U>([](T a, U count) GRADGRAPH_LAMBDA {
      return std::is_signed_v<T> || count < width ? a >> (count < width ? count : width - 1U) : 0;
    });
  }
  const ContiguousLoop combining = find_combiner<T>(op).pairs;
  return combining != nullptr ? combining : find_unsigned_map<U>(op);
}

/// Calls `visitor` with a zero of the integer type in which the dtype is stored, if there is one.
template <class Result, class Use>
Result visit_integer_type(DType dtype, const Use& visitor) {
  return visit_dtype(dtype == DType::boolean ? DType::u8 : dtype, [&]<class T>(T zero) -> Result {
    if constexpr (is_integer(dtype_of<T>())) return visitor(zero);
    return {};
  });
}

ContiguousLoop select_integer_map(ElementwiseOp op, DType dtype) {
  return visit_integer_type<ContiguousLoop>(dtype, [&]<class T>(T) { return find_as<T>(op); });
}

Combiner select_integer_combiner(ElementwiseOp op, DType dtype) {
  return visit_integer_type<Combiner>(dtype, [&]<class T>(T) { return find_combiner<T>(op); });
}

constexpr std::int64_t panel_columns = 32;

/// Sums for this many rows of a panel fit the registers.
constexpr int block_rows = 4;

/// `Rows` rows of c from `row` on, in the `width` columns of one panel.
template <class U, int Rows, class Width>
HWY_INLINE void multiply_block(const GemmShape& shape, std::int64_t row, Width width, const U* a,
                               const U* panel, const U* addend, U* c) {
  U sums[Rows][panel_columns] = {};
  for (std::int64_t k = 0; k < shape.depth; ++k, panel += shape.b_row) {
    HWY_UNROLL(4)
    for (int r = 0; r < Rows; ++r) {
      const U factor = a[(row + r) * shape.a_row + k * shape.a_column];
      for (std::int64_t i = 0; i < std::int64_t{width}; ++i)
        sums[r][i] += WrappingProduct()(factor, panel[i]);
    }
  }
  for (int r = 0; r < Rows; ++r, ++row) {
    for (std::int64_t i = 0; i < width; ++i)
      c[row * shape.c_row + i] =
          sums[r][i] + (addend != nullptr ? addend[row * shape.addend_row + i] : 0U);
  }
}

template <class U>
void multiply(const GemmShape& shape, const void* a, const void* b, const void* addend, void* c) {
  for (std::int64_t column = 0; column < shape.columns; column += panel_columns) {
    const auto* left = static_cast<const U*>(a);
    const U* panel = static_cast<const U*>(b) +
                     (shape.b_panel != 0 ? column / panel_columns * shape.b_panel : column);
    const U* added = addend != nullptr ? static_cast<const U*>(addend) + column : nullptr;
    U* result = static_cast<U*>(c) + column;
    const std::int64_t width = std::min(panel_columns, shape.columns - column);
    std::int64_t row = 0;
    for (; width == panel_columns && row + block_rows <= shape.rows; row += block_rows)
      multiply_block<U, block_rows>(shape, row,
                                    std::integral_constant<std::int64_t, panel_columns>(), left,
                                    panel, added, result);
    for (; row < shape.rows; ++row)
      multiply_block<U, 1>(shape, row, width, left, panel, added, result);
  }
}

Gemm select_integer_gemm(DType dtype) {
  return visit_integer_type<Gemm>(dtype, []<class T>(T) {
    return Gemm{.multiply = multiply<std::make_unsigned_t<T>>, .panel_columns = panel_columns};
  });
}

template <class To>
struct Convert {
  template <class From>
  HWY_INLINE auto operator()(From value) const {
    return convert<To>(value);
  }
};

ContiguousLoop select_cast(DType from, DType to) {
  return visit_dtype(from == DType::boolean ? DType::u8 : from, [&]<class From>(From) {
    return visit_dtype(to, [&]<class To>(To) -> ContiguousLoop {
      using Stored = std::conditional_t<std::is_same_v<To, bool>, Flag, To>;
      if constexpr (std::is_same_v<From, bool>) {
        return nullptr;
      } else {
        return make_map_loop<Stored, From>(Convert<To>());
      }
    });
  });
}

}  // namespace
}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradgraph::engine::simd {

HWY_EXPORT(select_integer_map);
HWY_EXPORT(select_integer_combiner);
HWY_EXPORT(select_cast);
HWY_EXPORT(select_integer_gemm);

ContiguousLoop find_integer_map(ElementwiseOp function, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(select_integer_map)(function, dtype);
}
Combiner find_integer_combiner(ElementwiseOp function, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(select_integer_combiner)(function, dtype);
}
Gemm get_integer_gemm(DType dtype) { return HWY_DYNAMIC_DISPATCH(select_integer_gemm)(dtype); }
ContiguousLoop find_cast(DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(select_cast)(from, to);
}

}  // namespace gradgraph::engine::simd
#endif

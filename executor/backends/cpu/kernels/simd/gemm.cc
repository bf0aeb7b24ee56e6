#include "executor/backends/cpu/kernels/simd/gemm.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/memory.h"

// clang-format off
#define GRADGRAPH_MORE_TARGETS HWY_AVX3_ZEN4
#include "executor/backends/cpu/kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executor/backends/cpu/kernels/simd/gemm.cc"
#include <hwy/foreach_target.h>
#include "executor/backends/cpu/kernels/simd/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {
namespace {

// A block of c is held in registers: 32 of them on AVX-512 and NEON, and otherwise 16.
constexpr bool has_32_registers = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64;
constexpr int max_vectors = has_32_registers ? 4 : 2;
constexpr int max_rows = 8;
constexpr int get_block_rows(int vectors) {
  return vectors == max_vectors ? gemm_strip_rows : max_rows;
}

/// A block of a this tall stays in the second-level cache, with a panel of b.
constexpr std::int64_t row_block = 192;
/// A shorter loop ends before a line of c could arrive.
constexpr std::int64_t min_depth_to_prefetch = 64;

/// The products of plain elements, and of those that each hold two bf16.
struct PlainProduct {
  template <class V>
  static HWY_INLINE V multiply_add(V a, V b, V sum) {
    return hn::MulAdd(a, b, sum);
  }
};
struct Bf16PairProduct {
  template <class V>
  static HWY_INLINE V multiply_add(V a, V b, V sum) {
    const hn::DFromV<V> d;
    const hn::Repartition<hwy::bfloat16_t, decltype(d)> halves;
    V unused = hn::Zero(d);  // The instruction adds both products to the first sum.
    return hn::ReorderWidenMulAccumulate(d, hn::BitCast(halves, a), hn::BitCast(halves, b), sum,
                                         unused);
  }
};

/// Some rows of a, times one panel of b.
template <class T>
struct Strip {
  const T* a;
  const T* b;
  const T* addend;
  T* c;
  /// An integer, because it may lie outside b.
  std::uintptr_t prefetch_address;
  std::int64_t addend_row;
  std::int64_t depth;
  /// Of the last vector.
  std::size_t last_lanes;
};

/// A ragged panel ends in a partial vector.
enum class Variant : std::uint8_t { plain, ragged, prefetching };

/// Multiplies `blocks` blocks of `Rows` rows, and moves the strip past them.
template <class T, class Product, int Rows, int Vectors, Variant Kind>
void multiply_blocks(const GemmShape& shape, Strip<T>& strip, std::int64_t blocks) {
  const Tag<T> d;
  constexpr bool is_ragged = Kind == Variant::ragged;
  const Partial last{strip.last_lanes};
  const auto load = [&](const T* row, int j) GRADGRAPH_LAMBDA {
    return is_ragged && j == Vectors - 1 ? last.load(d, row + j * lanes<T>)
                                         : hn::LoadU(d, row + j * lanes<T>);
  };
  const std::int64_t a_row = shape.a_row;
  const std::int64_t a_column = shape.a_column;
  const std::int64_t b_row = shape.b_row;
  const std::int64_t prefetch_step = shape.prefetch_step;
  std::uintptr_t prefetch_address = strip.prefetch_address;
  for (; blocks > 0; --blocks) {
    Vector<T> sums[Rows][Vectors];
    HWY_UNROLL(8)
    for (int i = 0; i < Rows; ++i) {
      HWY_UNROLL(4)
      for (int j = 0; j < Vectors; ++j) sums[i][j] = hn::Zero(d);
    }
    for (int i = 0; strip.depth >= min_depth_to_prefetch && i < Rows; ++i) {
      HWY_UNROLL(4)
      for (int j = 0; j < Vectors; ++j)
        __builtin_prefetch(strip.c + i * shape.c_row + j * lanes<T>, 1);
    }
    const T* a = strip.a;
    const T* b = strip.b;
    for (std::int64_t k = strip.depth; k > 0; --k, a += a_column, b += b_row) {
      if constexpr (Kind == Variant::prefetching) {
        __builtin_prefetch(std::bit_cast<const void*>(prefetch_address), 0, 2);
        prefetch_address += prefetch_step;
      }
      Vector<T> b_values[Vectors];
      HWY_UNROLL(4)
      for (int j = 0; j < Vectors; ++j) b_values[j] = load(b, j);
      HWY_UNROLL(8)
      for (int i = 0; i < Rows; ++i) {
        const Vector<T> a_value = hn::Set(d, a[i * a_row]);
        HWY_UNROLL(4)
        for (int j = 0; j < Vectors; ++j)
          sums[i][j] = Product::multiply_add(a_value, b_values[j], sums[i][j]);
      }
    }
    if (const T* addend = strip.addend) {
      HWY_UNROLL(8)
      for (int i = 0; i < Rows; ++i, addend += strip.addend_row) {
        HWY_UNROLL(4)
        for (int j = 0; j < Vectors; ++j) sums[i][j] = hn::Add(sums[i][j], load(addend, j));
      }
      strip.addend = addend;
    }
    T* c = strip.c;
    const std::int64_t c_row = shape.c_row;
    HWY_UNROLL(8)
    for (int i = 0; i < Rows; ++i, c += c_row) {
      HWY_UNROLL(4)
      for (int j = 0; j < Vectors; ++j) {
        is_ragged&& j == Vectors - 1 ? last.store(sums[i][j], c + j * lanes<T>)
                                     : hn::StoreU(sums[i][j], d, c + j * lanes<T>);
      }
    }
    strip.c = c;
    strip.a += Rows * a_row;
  }
  strip.prefetch_address = prefetch_address;
}

template <class T, class Product, int Vectors, Variant Kind, int... RemainderRows>
void multiply_strip(const GemmShape& shape, Strip<T>& strip, std::int64_t rows,
                    std::integer_sequence<int, RemainderRows...>) {
  constexpr int full = get_block_rows(Vectors);
  static constexpr std::array remainder_kernels{
      multiply_blocks<T, Product, RemainderRows + 1, Vectors, Kind>...};
  // A block of few rows is bound by the FMA's latency, so several blocks are one row short instead.
  const std::int64_t block_count = (rows + full - 1) / full;
  const std::int64_t short_count = block_count * full - rows;
  const bool is_balanced = short_count <= block_count;
  const std::int64_t full_count = block_count - (is_balanced ? short_count : 1);
  if (full_count > 0) multiply_blocks<T, Product, full, Vectors, Kind>(shape, strip, full_count);
  if (short_count > 0) {
    remainder_kernels[is_balanced ? full - 2 : full - 1 - short_count](shape, strip,
                                                                       block_count - full_count);
  }
}

template <class T, class Product, int Vectors = max_vectors>
HWY_INLINE void multiply_panel(const GemmShape& shape, Strip<T>& strip, std::int64_t rows,
                               std::int64_t columns) {
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * lanes<T>)
      return multiply_panel<T, Product, Vectors - 1>(shape, strip, rows, columns);
  }
  strip.last_lanes = columns - (Vectors - 1) * lanes<T>;
  const auto remainder_rows = std::make_integer_sequence<int, get_block_rows(Vectors) - 1>();
  if (strip.last_lanes != lanes<T>)
    return multiply_strip<T, Product, Vectors, Variant::ragged>(shape, strip, rows, remainder_rows);
  if constexpr (Vectors == max_vectors && std::is_same_v<Product, PlainProduct>) {
    if (shape.prefetch_step != 0)
      return multiply_strip<T, Product, Vectors, Variant::prefetching>(shape, strip, rows,
                                                                       remainder_rows);
  }
  multiply_strip<T, Product, Vectors, Variant::plain>(shape, strip, rows, remainder_rows);
}

template <class T, class Product = PlainProduct>
void multiply(const GemmShape& shape, const void* a, const void* b, const void* addend, void* c) {
  constexpr std::int64_t panel = max_vectors * lanes<T>;
  const std::int64_t b_panel = shape.b_panel != 0 ? shape.b_panel : panel;
  const std::int64_t depth_block = shape.depth_block;
  const std::int64_t depth_step = shape.depth <= depth_block
                                      ? depth_block
                                      : divide_up(shape.depth, divide_up(shape.depth, depth_block));
  for (std::int64_t row = 0; row < shape.rows; row += row_block) {
    for (std::int64_t k = 0; k == 0 || k < shape.depth; k += depth_step) {
      const T* b_part = static_cast<const T*>(b) + k * shape.b_row;
      for (std::int64_t column = 0; column < shape.columns; column += panel, b_part += b_panel) {
        Strip<T> strip{
            .a = static_cast<const T*>(a) + row * shape.a_row + k * shape.a_column,
            .b = b_part,
            .addend = nullptr,
            .c = static_cast<T*>(c) + row * shape.c_row + column,
            .prefetch_address = std::bit_cast<std::uintptr_t>(b_part) + shape.prefetch_offset,
            .addend_row = k > 0 ? shape.c_row : shape.addend_row,
            .depth = std::min(depth_step, shape.depth - k),
            .last_lanes = 0};
        if (k > 0) {
          strip.addend = strip.c;
        } else if (addend != nullptr) {
          strip.addend = static_cast<const T*>(addend) + row * shape.addend_row + column;
        }
        multiply_panel<T, Product>(shape, strip, std::min(row_block, shape.rows - row),
                                   std::min(panel, shape.columns - column));
      }
    }
  }
}

template <class T>
void pack_rows(const GemmShape& shape, const void* b, void* panels) {
  constexpr std::int64_t panel = max_vectors * lanes<T>;
  // Each row of a block lies in another page, which no hardware prefetcher enters.
  constexpr std::int64_t prefetch_rows = 8;
  const std::int64_t b_row = shape.b_row;
  const std::int64_t b_panel = shape.b_panel;
  for (std::int64_t k = 0; k < shape.depth; ++k) {
    const T* from = static_cast<const T*>(b) + k * b_row;
    const T* prefetched = k + prefetch_rows < shape.depth ? from + prefetch_rows * b_row : from;
    T* to = static_cast<T*>(panels) + k * panel;
    for_each_vector_unrolled<T>(shape.columns, [&](std::size_t i, auto access) GRADGRAPH_LAMBDA {
      __builtin_prefetch(prefetched + i);
      access.store(access.load(Tag<T>(), from + i), to + i / panel * b_panel + i % panel);
    });
  }
}

Gemm select(DType dtype) {
#if HWY_NATIVE_DOT_BF16
  if (dtype == DType::bf16) return {multiply<float, Bf16PairProduct>, max_vectors * lanes<float>};
#endif
  if (dtype == DType::bf16) return {};
  if (dtype == DType::f32) return {multiply<float>, max_vectors * lanes<float>, pack_rows<float>};
  return {multiply<double>, max_vectors * lanes<double>, pack_rows<double>};
}

}  // namespace
}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradgraph::engine::simd {

HWY_EXPORT(select);

Gemm get_gemm(DType dtype) {
  return is_integer(dtype) ? get_integer_gemm(dtype) : HWY_DYNAMIC_DISPATCH(select)(dtype);
}

}  // namespace gradgraph::engine::simd
#endif

// Kernels that move elements: copies, fills, transposes, conversions, gathers and scatters.

#include "executor/backends/cpu/kernels/simd/simd.h"
#include "executor/runtime/threads.h"
#include "graph/convert.h"

// clang-format off
#include "executor/backends/cpu/kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executor/backends/cpu/kernels/simd/copy.cc"
#include <hwy/foreach_target.h>
#include "executor/backends/cpu/kernels/simd/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {
namespace {

/// Converts full rows, or broadcasts one element along each.
template <class From, class To>
KernelPtr make_row_kernel(const Grid& grid) {
  return make_kernel([grid](Pointers operands) HWY_ATTR {
    using Wider = std::conditional_t<(sizeof(From) > sizeof(To)), From, To>;
    const hn::Rebind<From, Tag<Wider>> from_tag;
    const hn::Rebind<To, Tag<Wider>> to_tag;
    const std::int64_t columns = grid.columns;
    for (std::int64_t row = 0; row < grid.rows; ++row) {
      const From* from = as<From>(operands[0] + row * grid.row_strides[0]);
      To* to = as<To>(operands[1] + row * grid.row_strides[1]);
      if constexpr (std::is_same_v<From, To>) {
        if (grid.column_strides[0] == 0) {
          const auto value = hn::Set(to_tag, *from);
          for_each_vector_unrolled<To>(columns, [&](std::int64_t i, auto access) GRADGRAPH_LAMBDA {
            access.store(value, to + i);
          });
          continue;
        }
      }
      for_each_vector_unrolled<Wider>(columns, [&](std::int64_t i, auto access) GRADGRAPH_LAMBDA {
        const auto value = access.load(from_tag, from + i);
        if constexpr (std::is_same_v<From, To>) {
          access.store(value, to + i);
        } else if constexpr (std::is_same_v<From, std::uint8_t>) {
          access.store(
              hn::ConvertTo(to_tag, hn::PromoteTo(hn::RebindToSigned<decltype(to_tag)>(), value)),
              to + i);
        } else if constexpr (sizeof(From) < sizeof(To)) {
          access.store(hn::PromoteTo(to_tag, value), to + i);
        } else {
          access.store(hn::DemoteTo(to_tag, value), to + i);
        }
      });
    }
  });
}

/// Transposes up to one square of vectors, by interleaving its halves log2(lanes) times.
template <class T, class Load, class Store>
HWY_INLINE void transpose_square(const std::byte* from, std::int64_t from_stride,
                                 std::int64_t loads, Load load, std::byte* to,
                                 std::int64_t to_stride, std::int64_t stores, Store store) {
  constexpr std::int64_t side = lanes<T>;
  const Tag<T> d;
  Vector<T> square[side];
  HWY_UNROLL(16)
  for (std::int64_t i = 0; i < side; ++i)
    square[i] =
        i < loads ? load.load(d, reinterpret_cast<const T*>(from + i * from_stride)) : hn::Zero(d);
  HWY_UNROLL(4)
  for (std::int64_t width = 1; width < side; width *= 2) {
    Vector<T> next[side];
    HWY_UNROLL(8)
    for (std::int64_t i = 0; i < side / 2; ++i) {
      next[2 * i] = hn::InterleaveWholeLower(d, square[i], square[i + side / 2]);
      next[2 * i + 1] = hn::InterleaveWholeUpper(d, square[i], square[i + side / 2]);
    }
    HWY_UNROLL(16)
    for (std::int64_t i = 0; i < side; ++i) square[i] = next[i];
  }
  HWY_UNROLL(16)
  for (std::int64_t i = 0; i < side; ++i) {
    if (i < stores) store.store(square[i], as<T>(to + i * to_stride));
  }
}

/// For a source whose adjacent elements are in successive rows.
template <class T>
KernelPtr make_transpose_kernel(const Grid& grid) {
  return make_kernel([grid](Pointers operands) HWY_ATTR {
    constexpr std::int64_t side = lanes<T>;
    constexpr std::int64_t size = sizeof(T);
    constexpr std::int64_t block_columns = 64;  // Columns; keeps the pages in use within the TLB.
    const std::int64_t from_stride = grid.column_strides[0];
    const std::int64_t to_stride = grid.row_strides[1];
    for (std::int64_t first = 0; first < grid.columns; first += block_columns) {
      for (std::int64_t row = 0; row < grid.rows; row += side) {
        for (std::int64_t column = first; column < std::min(first + block_columns, grid.columns);
             column += side) {
          const std::byte* from = operands[0] + row * size + column * from_stride;
          std::byte* to = operands[1] + row * to_stride + column * size;
          const std::int64_t rows = std::min(side, grid.rows - row);
          const std::int64_t columns = std::min(side, grid.columns - column);
          if (rows == side && columns == side) {
            transpose_square<T>(from, from_stride, side, Full(), to, to_stride, side, Full());
          } else {
            transpose_square<T>(from, from_stride, columns, Partial{static_cast<std::size_t>(rows)},
                                to, to_stride, rows, Partial{static_cast<std::size_t>(columns)});
          }
        }
      }
    }
  });
}

/// For a source that runs backwards, or of which every other element is read.
template <class T, int Step>
KernelPtr make_strided_kernel(const Grid& grid) {
  return make_kernel([grid](Pointers operands) HWY_ATTR {
    const Tag<T> d;
    for (std::int64_t row = 0; row < grid.rows; ++row) {
      const T* from = as<T>(operands[0] + row * grid.row_strides[0]);
      T* to = as<T>(operands[1] + row * grid.row_strides[1]);
      std::int64_t i = 0;
      // Two full vectors would reach one element past the last that is read.
      for (; i + lanes<T> + (Step > 0 ? 1 : 0) <= grid.columns; i += lanes<T>) {
        hn::StoreU(Step < 0 ? hn::Reverse(d, hn::LoadU(d, from - i - (lanes<T> - 1)))
                            : hn::ConcatEven(d, hn::LoadU(d, from + 2 * i + lanes<T>),
                                             hn::LoadU(d, from + 2 * i)),
                   d, to + i);
      }
      for (; i < grid.columns; ++i) to[i] = from[i * Step];
    }
  });
}

/// For dense rows of two, from two dense columns or from one twice.
template <class T>
KernelPtr make_interleave_kernel(const Grid& grid) {
  return make_kernel([grid](Pointers operands) HWY_ATTR {
    const Tag<T> d;
    const T* first = as<T>(operands[0]);
    const T* second = as<T>(operands[0] + grid.column_strides[0]);
    T* to = as<T>(operands[1]);
    std::int64_t i = 0;
    for (; i + lanes<T> <= grid.rows; i += lanes<T>)
      hn::StoreInterleaved2(hn::LoadU(d, first + i), hn::LoadU(d, second + i), d, to + 2 * i);
    for (; i < grid.rows; ++i) {
      to[2 * i] = first[i];
      to[2 * i + 1] = second[i];
    }
  });
}

template <class T>
KernelPtr copy_as(const Grid& grid) {
  constexpr std::int64_t size = sizeof(T);
  if (grid.columns > 1 && grid.column_strides[1] != size) return nullptr;
  if constexpr (size >= 4) {
    if (grid.columns == 2 && grid.row_strides[0] == size && grid.row_strides[1] == 2 * size)
      return make_interleave_kernel<T>(grid);
    if (grid.column_strides[0] == -size) return make_strided_kernel<T, -1>(grid);
    if (grid.column_strides[0] == 2 * size) return make_strided_kernel<T, 2>(grid);
  }
  if (grid.column_strides[0] == 0 || grid.column_strides[0] == size)
    return make_row_kernel<T, T>(grid);
  if constexpr (size >= 4) {
    if (grid.row_strides[0] == size) return make_transpose_kernel<T>(grid);
  }
  return nullptr;
}

/// Calls `visitor` with a zero of the unsigned type that is as large as the dtype.
template <class Use>
KernelPtr visit_unsigned_type(DType dtype, const Use& visitor) {
  return visit_dtype(dtype,
                     [&]<class T>(T) { return visitor(hwy::UnsignedFromSize<sizeof(T)>{}); });
}

KernelPtr copy(DType dtype, const Grid& grid) {
  return visit_unsigned_type(dtype, [&]<class T>(T) { return copy_as<T>(grid); });
}

KernelPtr cast(DType from, DType to, const Grid& grid) {
  if (grid.column_strides[0] == 0) return nullptr;
  const auto is = [&](DType a, DType b) { return from == a && to == b; };
  // Without the hardware's instructions, Highway's f16 has no infinity or NaN.
  constexpr bool has_f16 = HWY_TARGET <= HWY_AVX2;
  if (has_f16 && is(DType::f16, DType::f32)) return make_row_kernel<hwy::float16_t, float>(grid);
  if (is(DType::bf16, DType::f32)) return make_row_kernel<hwy::bfloat16_t, float>(grid);
  if (is(DType::f32, DType::bf16)) return make_row_kernel<float, hwy::bfloat16_t>(grid);
  if (has_f16 && is(DType::f32, DType::f16)) return make_row_kernel<float, hwy::float16_t>(grid);
  if (is(DType::f32, DType::f64)) return make_row_kernel<float, double>(grid);
  if (is(DType::f64, DType::f32)) return make_row_kernel<double, float>(grid);
  if (is(DType::boolean, DType::f32) || is(DType::u8, DType::f32))
    return make_row_kernel<std::uint8_t, float>(grid);
  return nullptr;
}

/// Threads that scatter partition the rows by their index modulo this.
constexpr std::int64_t row_partition_count = 256;

/// Calls `visit(tag, pointer into the table, pointer into the selected rows, access)` for each
/// vector, with prefetching. Rows of one element get plain loads and stores, since masked ones are
/// slow to forward.
template <class T, class Visit>
HWY_INLINE void for_each_selected_row(const RowSelection& selection, T* table,
                                      const std::int64_t* indices, T* selected, Range partition,
                                      const Visit& visit) {
  constexpr std::int64_t prefetch_distance = 8;
  const RowSelection sizes = selection;
  // The sign bit stays, so a negative index is in no partition.
  constexpr std::int64_t mask =
      std::numeric_limits<std::int64_t>::min() | (row_partition_count - 1);
  const auto is_in_partition = [&](std::int64_t index) {
    return static_cast<std::uint64_t>(index & mask) - partition.begin <
           static_cast<std::uint64_t>(partition.end - partition.begin);
  };
  for (std::int64_t part = 0; part < sizes.outer; ++part, table += sizes.rows * sizes.inner) {
    for (std::int64_t i = 0; i < sizes.count; ++i, selected += sizes.inner) {
      if (!is_in_partition(indices[i])) continue;
      T* row = table + indices[i] * sizes.inner;
      if (sizes.inner == 1) {
        visit(hn::CappedTag<T, 1>(), row, selected, Full());
        continue;
      }
      const std::int64_t prefetch_index = indices[std::min(i + prefetch_distance, sizes.count - 1)];
      const T* prefetch_row =
          is_in_partition(prefetch_index) ? table + prefetch_index * sizes.inner : row;
      for_each_vector_unrolled<T>(sizes.inner, [&](std::int64_t k, auto access) GRADGRAPH_LAMBDA {
        __builtin_prefetch(prefetch_row + k);
        visit(Tag<T>(), row + k, selected + k, access);
      });
    }
  }
}

template <class T>
KernelPtr gather_as(const RowSelection& selection) {
  if (selection.inner == 1) {
    return make_kernel([selection](Pointers operands) {
      const std::span indices(as<std::int64_t>(operands[1]), selection.count);
      const T* table = as<T>(operands[0]);
      T* selected = as<T>(operands[2]);
      for (std::int64_t part = selection.outer, rows = selection.rows; part > 0;
           --part, table += rows) {
#pragma GCC unroll 4
        for (const std::int64_t index : indices) *selected++ = table[index];
      }
    });
  }
  return make_kernel([selection](Pointers operands) HWY_ATTR {
    for_each_selected_row(selection, as<T>(operands[0]), as<std::int64_t>(operands[1]),
                          as<T>(operands[2]), {0, row_partition_count},
                          [](auto d, const T* row, T* selected, auto access)
                              GRADGRAPH_LAMBDA { access.store(access.load(d, row), selected); });
  });
}

template <class T>
KernelPtr scatter_add_as(const RowSelection& selection, double scale, int threads) {
  return make_kernel([=](Pointers operands) {
    run_in_parallel(threads, [&](int thread) HWY_ATTR {
      for_each_selected_row(
          selection, as<T>(operands[2]), as<std::int64_t>(operands[0]), as<T>(operands[1]),
          get_partition_range(row_partition_count, thread, threads),
          [factor = static_cast<T>(scale)](auto d, T* row, const T* update,
                                           auto access) GRADGRAPH_LAMBDA {
            access.store(
                hn::MulAdd(hn::Set(d, factor), access.load(d, update), access.load(d, row)), row);
          });
    });
  });
}

KernelPtr gather(DType dtype, const RowSelection& selection) {
  return visit_unsigned_type(dtype, [&]<class T>(T) { return gather_as<T>(selection); });
}

KernelPtr scatter_add(DType dtype, const RowSelection& selection, double scale, int threads) {
  if (dtype == DType::f32) return scatter_add_as<float>(selection, scale, threads);
  if (dtype == DType::f64) return scatter_add_as<double>(selection, scale, threads);
  return visit_unsigned_type(
      dtype, [&]<class T>(T) { return scatter_add_as<T>(selection, scale, threads); });
}

}  // namespace
}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradgraph::engine::simd {

HWY_EXPORT(copy);
HWY_EXPORT(cast);
HWY_EXPORT(gather);
HWY_EXPORT(scatter_add);

KernelPtr prepare_copy(DType dtype, const Grid& grid) {
  return HWY_DYNAMIC_DISPATCH(copy)(dtype, grid);
}
KernelPtr prepare_cast(DType from, DType to, const Grid& grid) {
  return HWY_DYNAMIC_DISPATCH(cast)(from, to, grid);
}
KernelPtr prepare_gather(DType dtype, const RowSelection& selection) {
  return HWY_DYNAMIC_DISPATCH(gather)(dtype, selection);
}
KernelPtr prepare_scatter_add(DType dtype, const RowSelection& selection, double scale,
                              int threads) {
  return HWY_DYNAMIC_DISPATCH(scatter_add)(dtype, selection, scale, threads);
}

}  // namespace gradgraph::engine::simd
#endif

#include "executor/backends/cpu/kernels/simd/gemv.h"

#include <algorithm>

// clang-format off
#include "executor/backends/cpu/kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executor/backends/cpu/kernels/simd/gemv.cc"
#include <hwy/foreach_target.h>
#include "executor/backends/cpu/kernels/simd/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {
namespace {

/// The rows that are read together. Each is a stream for the hardware prefetcher.
constexpr int row_group_size = 8;
/// In elements. It measured 5% faster than the hardware prefetcher alone, and slower for f32.
constexpr std::int64_t bf16_prefetch_distance = 128;
/// A dot product adds this many terms in vectors, which bounds its rounding error.
constexpr std::int64_t dot_block_size = 256 * lanes<float>;

template <class T, class Access>
HWY_INLINE Vector<float> load_as_f32(const T* from, Access access) {
  const Tag<float> d;
  if constexpr (std::is_same_v<T, float>) {
    return access.load(d, from);
  } else {
    return hn::PromoteTo(d, access.load(hn::Rebind<T, Tag<float>>(), from));
  }
}

/// Calls `body.operator()<count>(first, step)` for groups of `count` rows that are `step` apart. So
/// the members of successive groups form long sequential streams, even if a row is short.
template <class Body>
HWY_INLINE void for_each_row_group(std::int64_t row_count, const Body& body) {
  const std::int64_t step = row_count / row_group_size;
  for (std::int64_t row = 0; row < step; ++row) body.template operator()<row_group_size>(row, step);
  for (std::int64_t row = step * row_group_size; row < row_count; ++row)
    body.template operator()<1>(row, 0);
}

/// Adds to two vectors of `y`: the sums of the even columns, and those of the odd columns. Widening
/// bf16 that way takes one operation for each vector, and no shuffle.
template <int Count, class T>
HWY_INLINE void combine_column_pairs(const T* rows, std::int64_t stride,
                                     const Vector<float>* factors, float* y) {
  const Tag<float> d;
  Vector<float> even = hn::Zero(d);
  Vector<float> odd = hn::Zero(d);
  HWY_UNROLL(8)
  for (int i = 0; i < Count; ++i) {
    __builtin_prefetch(rows + i * stride + bf16_prefetch_distance);
    const auto pairs = hn::LoadU(Tag<T>(), rows + i * stride);
    even = hn::MulAdd(factors[i], hn::PromoteEvenTo(d, pairs), even);
    odd = hn::MulAdd(factors[i], hn::PromoteOddTo(d, pairs), odd);
  }
  hn::StoreU(hn::Add(hn::LoadU(d, y), even), d, y);
  hn::StoreU(hn::Add(hn::LoadU(d, y + lanes<float>), odd), d, y + lanes<float>);
}

template <class T>
void combine_rows(const GemvMatrix& matrix, const float* x, float* y) {
  constexpr bool uses_pairs = !std::is_same_v<T, float> && lanes<float> > 1;
  constexpr std::int64_t pair_width = 2 * lanes<float>;
  const Tag<float> d;
  const std::int64_t column_count = matrix.column_count;
  const std::int64_t paired_count = uses_pairs ? column_count / pair_width * pair_width : 0;
  std::fill_n(y, column_count, 0.0F);
  for_each_row_group(
      matrix.row_count, [&]<int Count>(std::int64_t first, std::int64_t step) GRADGRAPH_LAMBDA {
        const T* rows = static_cast<const T*>(matrix.data) + first * column_count;
        const std::int64_t stride = step * column_count;
        Vector<float> factors[Count];
        for (int i = 0; i < Count; ++i) factors[i] = hn::Set(d, x[first + i * step]);
        if constexpr (uses_pairs) {
          for (std::int64_t j = 0; j < paired_count; j += pair_width)
            combine_column_pairs<Count>(rows + j, stride, factors, y + j);
        }
        for_each_vector<float>(
            column_count - paired_count, [&](std::int64_t offset, auto access) GRADGRAPH_LAMBDA {
              const std::int64_t j = paired_count + offset;
              Vector<float> sum = hn::Zero(d);
              HWY_UNROLL(8)
              for (int i = 0; i < Count; ++i)
                sum = hn::MulAdd(factors[i], load_as_f32(rows + i * stride + j, access), sum);
              access.store(hn::Add(access.load(d, y + j), sum), y + j);
            });
      });
  for (std::int64_t j = 0; j < paired_count; j += pair_width)
    hn::StoreInterleaved2(hn::LoadU(d, y + j), hn::LoadU(d, y + j + lanes<float>), d, y + j);
}

template <class T>
void dot_rows(const GemvMatrix& matrix, const float* x, float* y) {
  const Tag<float> d;
  const std::int64_t column_count = matrix.column_count;
  std::fill_n(y, matrix.row_count, 0.0F);
  for_each_row_group(
      matrix.row_count, [&]<int Count>(std::int64_t first, std::int64_t step) GRADGRAPH_LAMBDA {
        const std::int64_t stride = step * column_count;
        for (std::int64_t column = 0; column < column_count; column += dot_block_size) {
          const T* rows = static_cast<const T*>(matrix.data) + first * column_count + column;
          Vector<float> sums[Count];
          for (int i = 0; i < Count; ++i) sums[i] = hn::Zero(d);
          for_each_vector<float>(
              std::min(dot_block_size, column_count - column),
              [&](std::int64_t j, auto access) GRADGRAPH_LAMBDA {
                const Vector<float> factor = access.load(d, x + column + j);
                HWY_UNROLL(8)
                for (int i = 0; i < Count; ++i)
                  sums[i] = hn::MulAdd(factor, load_as_f32(rows + i * stride + j, access), sums[i]);
              });
          HWY_UNROLL(8)
          for (int i = 0; i < Count; ++i) y[first + i * step] += hn::ReduceSum(d, sums[i]);
        }
      });
}

Gemv select_gemv(DType dtype) {
  if (dtype == DType::bf16) return {combine_rows<hwy::bfloat16_t>, dot_rows<hwy::bfloat16_t>};
  return {combine_rows<float>, dot_rows<float>};
}

}  // namespace
}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradgraph::engine::simd {

HWY_EXPORT(select_gemv);

Gemv get_gemv(DType matrix_dtype) { return HWY_DYNAMIC_DISPATCH(select_gemv)(matrix_dtype); }

}  // namespace gradgraph::engine::simd
#endif

#include "executor/backends/cpu/kernels/simd/attention.h"

#include "base/memory.h"
#include "executor/backends/cpu/kernels/simd/gemm.h"
#include "executor/backends/cpu/kernels/simd/magnitude.h"
#include "executor/backends/cpu/kernels/simd/simd.h"

// clang-format off
#include "executor/backends/cpu/kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executor/backends/cpu/kernels/simd/attention.cc"
#include <hwy/foreach_target.h>
#include "executor/backends/cpu/kernels/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {
namespace {

template <class T>
struct Matrix {
  Matrix from_row(std::int64_t row) const {
    return {data + row * row_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }

  T* data;
  std::int64_t row_stride;
  std::int64_t column_stride = 1;
  /// If not 0, the columns are split into panels that lie this far apart.
  std::int64_t panel_stride = 0;
};

struct Extent {
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
};

/// More queries reuse the keys better, and fewer keep their scores in cache and skip more of a
/// causal mask.
std::int64_t choose_query_block(std::int64_t queries, std::int64_t keys) {
  const std::int64_t max_block = keys <= 128 ? 24 : std::clamp<std::int64_t>(131072 / keys, 48, 96);
  return std::min(queries,
                  round_up(divide_up(queries, divide_up(queries, max_block)), gemm_strip_rows));
}

template <class T>
class AttentionKernel final : public Kernel {
 public:
  explicit AttentionKernel(const AttentionSpec& spec)
      : spec_(spec),
        first_output_(spec.is_gradient ? 4 : 3),
        optional_input_count_((spec.mask ? 1 : 0) + (spec.key_lengths ? 1 : 0)),
        queries_(spec.operands[query].shape[1]),
        keys_(spec.operands[key].shape[1]),
        depth_(spec.operands[key].shape[3]),
        value_depth_(spec.operands[value].shape[3]),
        // An odd number of cache lines, so that a column does not fall into one cache set.
        stride_((divide_up(keys_, cache_line_elements) | 1) * cache_line_elements),
        block_(choose_query_block(queries_, keys_)),
        transposes_keys_(spec.is_gradient ||
                         queries_ > (spec.key_lengths ? max_cache_queries_without_transpose
                                                      : max_queries_without_transpose) ||
                         depth_ > max_depth_without_transpose),
        transpose_block_(spec.key_lengths ? std::min<std::int64_t>(keys_, 128) : keys_),
        transpose_keys_(make_transpose_kernel(key)),
        transpose_values_(make_transpose_kernel(value)) {}

  std::int64_t scratch_bytes() const {
    const std::int64_t packed_depth = round_up(std::max(depth_, value_depth_), gemm_.panel_columns);
    return (2 * block_ + (transposes_keys_ ? depth_ + value_depth_ + packed_depth : 0)) * stride_ *
           size;
  }

  void run(Pointers operands) const override {
    const Sizes& shape = spec_.operands[query].shape;
    const std::int64_t group = shape[2] / spec_.operands[key].shape[2];
    T* scratch = as<T>(operands[spec_.operands.size() + optional_input_count_]);
    for (std::int64_t batch = 0; batch < shape[0]; ++batch) {
      const std::int64_t key_length = get_key_length(operands, batch);
      for (std::int64_t index = 0; index < shape[2]; ++index) {
        const Head head{*this, operands,      scratch,    batch,
                        index, index / group, key_length, index % group == 0};
        if (transposes_keys_ && head.is_first_in_group) start_key_head(head);
        for (std::int64_t first = 0; first < queries_; first += block_) run_block(head, first);
      }
    }
  }

 private:
  using V = Vector<T>;
  static constexpr std::int64_t size = sizeof(T);
  static constexpr std::int64_t cache_line_elements = memory_alignment / size;
  static constexpr std::size_t query = 0;
  static constexpr std::size_t key = 1;
  static constexpr std::size_t value = 2;
  static constexpr std::size_t upstream = 3;
  /// Up to this many queries, dot products with the keys cost less than transposing them.
  static constexpr std::int64_t max_queries_without_transpose = 2;
  /// The same for keys that come from memory, where the dot products overlap with the reads.
  static constexpr std::int64_t max_cache_queries_without_transpose = 8;
  /// Those add in sequence, which would lose accuracy at a greater depth.
  static constexpr std::int64_t max_depth_without_transpose = 1024;

  /// The matrices of one head of one example.
  struct Head {
    Matrix<T> get_matrix(const View& view, std::size_t operand, std::int64_t head) const {
      return {as<T>(operands[operand]) + batch * view.strides[0] + head * view.strides[2],
              view.strides[1]};
    }
    Matrix<T> input(std::size_t operand_index) const {
      return get_matrix(kernel.spec_.operands[operand_index], operand_index,
                        operand_index == key || operand_index == value ? key_head : index);
    }
    Matrix<T> output(std::size_t operand_index) const {
      const std::size_t operand = kernel.first_output_ + operand_index;
      return get_matrix(kernel.spec_.operands[operand], operand + kernel.optional_input_count_,
                        operand_index == query ? index : key_head);
    }
    Matrix<T> weights() const { return {scratch, kernel.stride_}; }
    Matrix<T> score_gradients() const { return weights().from_row(kernel.block_); }
    Matrix<T> transposed_keys() const { return score_gradients().from_row(kernel.block_); }
    Matrix<T> transposed_values() const { return transposed_keys().from_row(kernel.depth_); }
    /// The operand that the weights or their gradients multiply: the values, or else the keys.
    Matrix<T> weighted() const { return input(kernel.spec_.is_gradient ? key : value); }
    /// The same in panels. Rows that lie several heads apart would share a few cache sets.
    Matrix<T> packed_weighted() const {
      const std::int64_t width = kernel.gemm_.panel_columns;
      return {transposed_values().from_row(kernel.value_depth_).data, width, 1,
              width * kernel.stride_};
    }

    const AttentionKernel& kernel;
    Pointers operands;
    T* scratch;
    std::int64_t batch;
    std::int64_t index;
    std::int64_t key_head;
    std::int64_t key_length;
    bool is_first_in_group;
  };

  std::int64_t get_key_length(Pointers operands, std::int64_t batch) const {
    if (!spec_.key_lengths) return keys_;
    const auto* lengths = as<std::int64_t>(operands[first_output_ + optional_input_count_ - 1]);
    return lengths[batch * spec_.key_lengths->strides[0]];
  }

  KernelPtr make_transpose_kernel(std::size_t operand_index) const {
    const View& view = spec_.operands[operand_index];
    return prepare_copy(
        view.dtype,
        {view.shape[3], transpose_block_, {size, stride_ * size}, {view.strides[1] * size, size}});
  }

  /// Transposes the blocks that cover `row_count` rows. The last may overlap the one before it.
  void transpose(const Kernel& kernel, Matrix<T> from, Matrix<T> to, std::int64_t row_count) const {
    for (std::int64_t next = 0; next < row_count; next += transpose_block_) {
      const std::int64_t row = std::min(next, keys_ - transpose_block_);
      const std::array operands{reinterpret_cast<std::byte*>(from.from_row(row).data),
                                reinterpret_cast<std::byte*>(to.data + row)};
      kernel.run(operands.data());
    }
  }

  void start_key_head(const Head& head) const {
    transpose(*transpose_keys_, head.input(key), head.transposed_keys(), head.key_length);
    gemm_.pack_rows({.columns = spec_.is_gradient ? depth_ : value_depth_,
                     .depth = head.key_length,
                     .b_row = head.weighted().row_stride,
                     .b_panel = head.packed_weighted().panel_stride},
                    head.weighted().data, head.packed_weighted().data);
    if (!spec_.is_gradient) return;
    transpose(*transpose_values_, head.input(value), head.transposed_values(), head.key_length);
    for (std::int64_t row = 0; row < keys_; ++row) {
      clear(head.output(key).from_row(row).data, depth_);
      clear(head.output(value).from_row(row).data, value_depth_);
    }
  }

  static HWY_INLINE void clear(T* row, std::int64_t count) {
    for_each_vector<T>(count, [&](std::int64_t i, auto access)
                                  GRADGRAPH_LAMBDA { access.store(splat<V>(0), row + i); });
  }

  /// The sum of `get_term(i)` over the vectors that cover `count` elements, in every lane. It adds
  /// in blocks, to limit the rounding error of a long row.
  template <class GetTerm>
  static HWY_INLINE V sum_vectors(std::int64_t count, const GetTerm& get_term) {
    constexpr std::int64_t block = 256 * lanes<T>;
    V total = splat<V>(0);
    for (std::int64_t first = 0; first < count; first += block) {
      V subtotal = splat<V>(0);
      for (std::int64_t i = first, end = std::min(first + block, count); i < end; i += lanes<T>)
        subtotal = hn::Add(subtotal, get_term(i));
      total = hn::Add(total, subtotal);
    }
    return hn::SumOfLanes(Tag<T>(), total);
  }

  void multiply(Matrix<T> a, Matrix<T> b, Matrix<T> c, Extent extent,
                bool accumulates = false) const {
    gemm_.multiply({extent.rows, extent.columns, extent.depth, a.row_stride, a.column_stride,
                    b.row_stride, c.row_stride, c.row_stride, b.panel_stride},
                   a.data, b.data, accumulates ? c.data : nullptr, c.data);
  }

  /// One query's dot products with `key_count` keys. A cache is read from memory, which is fastest
  /// in several sequential streams: four of keys, and four that prefetch the values.
  void compute_score_row(const Head& head, std::int64_t query_index, T* scores,
                         std::int64_t key_count) const {
    constexpr int stream_count = 4;
    const Tag<T> d;
    const T* query_row = head.input(query).from_row(query_index).data;
    const Matrix<T> keys = head.input(key);
    const Matrix<T> values = head.input(value);
    const std::int64_t depth = depth_;
    const std::int64_t prefetch_depth =
        head.is_first_in_group && query_index == 0 ? value_depth_ : 0;
    const auto multiply_keys = [&]<int Count>(std::int64_t first,
                                              std::int64_t step) GRADGRAPH_LAMBDA {
      V sums[Count];
      for (int i = 0; i < Count; ++i) {
        sums[i] = hn::Zero(d);
        for (std::int64_t k = 0; k < prefetch_depth; k += cache_line_elements)
          __builtin_prefetch(values.from_row(first + i * step).data + k, 0, 2);
      }
      for_each_vector<T>(depth, [&](std::int64_t k, auto access) GRADGRAPH_LAMBDA {
        const V factor = access.load(d, query_row + k);
        HWY_UNROLL(4)
        for (int i = 0; i < Count; ++i)
          sums[i] =
              hn::MulAdd(factor, access.load(d, keys.from_row(first + i * step).data + k), sums[i]);
      });
      HWY_UNROLL(4)
      for (int i = 0; i < Count; ++i) scores[first + i * step] = hn::ReduceSum(d, sums[i]);
    };
    const std::int64_t step = key_count / stream_count;
    for (std::int64_t j = 0; j < step; ++j)
      multiply_keys.template operator()<stream_count>(j, step);
    for (std::int64_t j = step * stream_count; j < key_count; ++j)
      multiply_keys.template operator()<1>(j, 0);
  }

  /// c = a * b for the head's weighted operand b. A zero of a, where a key is masked, suppresses a
  /// NaN or an infinity in b.
  void multiply_weights(Matrix<T> a, const Head& head, Matrix<T> c, Extent extent) const {
    const Matrix<T> b = head.weighted();
    multiply(a, transposes_keys_ ? head.packed_weighted() : b, c, extent);
    // Whatever is not finite in b reaches every row of c.
    if ((!spec_.causal && !spec_.mask) ||
        all_finite_(reinterpret_cast<std::byte*>(c.data), extent.columns))
      return;
    for (std::int64_t i = 0; i < extent.rows; ++i) {
      for (std::int64_t j = 0; j < extent.columns; ++j) {
        T sum = 0;
        for (std::int64_t k = 0; k < extent.depth; ++k) {
          if (const T weight = a.from_row(i).data[k]; weight != 0)
            sum += weight * b.from_row(k).data[j];
        }
        c.from_row(i).data[j] = sum;
      }
    }
  }

  /// c += transpose(a) * b, with the zeros of a as in `multiply_weights`.
  void accumulate_into_keys(Matrix<T> a, Matrix<T> b, Matrix<T> c, Extent extent) const {
    bool needs_exact_zeros = false;
    for (std::int64_t k = 0; (spec_.causal || spec_.mask) && k < extent.depth; ++k)
      needs_exact_zeros |=
          !all_finite_(reinterpret_cast<std::byte*>(b.from_row(k).data), extent.columns);
    if (!needs_exact_zeros) return multiply(a.transposed(), b, c, extent, true);
    for (std::int64_t k = 0; k < extent.depth; ++k) {
      for (std::int64_t i = 0; i < extent.rows; ++i) {
        const T weight = a.from_row(k).data[i];
        for (std::int64_t j = 0; weight != 0 && j < extent.columns; ++j)
          c.from_row(i).data[j] += weight * b.from_row(k).data[j];
      }
    }
  }

  /// Turns `count` scores into weights. Those from `visible` on are masked. Rows are padded to full
  /// vectors.
  HWY_INLINE void softmax(T* row, const T* mask, std::int64_t visible, std::int64_t count) const {
    const Tag<T> d;
    const V masked = splat<V>(-infinity<T>);
    const V scale = splat<V>(spec_.scale);
    V max_score = masked;
    for_each_vector<T>(visible, [&](std::int64_t i, auto access) GRADGRAPH_LAMBDA {
      V score = hn::Mul(hn::LoadU(d, row + i), scale);
      if (mask != nullptr) {
        const V offset = access.load(d, mask + i);
        score = hn::IfThenElse(hn::Eq(offset, masked), masked, hn::Add(score, offset));
      }
      score = access.pad(score, masked);
      max_score = maximum(max_score, score);
      hn::StoreU(score, d, row + i);
    });
    max_score = hn::AllFalse(d, hn::IsNaN(max_score)) ? hn::MaxOfLanes(d, max_score) : hn::NaN(d);
    const V total = sum_vectors(visible, [&](std::int64_t i) GRADGRAPH_LAMBDA {
      const V score = hn::LoadU(d, row + i);
      const auto is_masked = hn::Eq(score, masked);
      const V power = hn::IfThenZeroElse(
          is_masked, exp(hn::IfThenZeroElse(is_masked, hn::Sub(score, max_score))));
      hn::StoreU(power, d, row + i);
      return power;
    });
    const V inverse = hn::Div(splat<V>(1), total);
    for (std::int64_t i = 0; i < count; i += lanes<T>)
      hn::StoreU(i < visible ? multiply_or_zero(hn::LoadU(d, row + i), inverse) : hn::Zero(d), d,
                 row + i);
  }

  /// Turns the gradients of a row's weights into those of its unscaled scores.
  HWY_INLINE void softmax_gradient(const T* weights, T* row, std::int64_t count) const {
    const Tag<T> d;
    const V scale = splat<V>(spec_.scale);
    const V total = sum_vectors(count, [&](std::int64_t i) GRADGRAPH_LAMBDA {
      return multiply_or_zero(hn::LoadU(d, weights + i), hn::LoadU(d, row + i));
    });
    for (std::int64_t i = 0; i < count; i += lanes<T>) {
      hn::StoreU(multiply_or_zero(hn::LoadU(d, weights + i),
                                  hn::Mul(hn::Sub(hn::LoadU(d, row + i), total), scale)),
                 d, row + i);
    }
  }

  /// One past the last key below `end` that is not masked, but at least `begin`.
  static HWY_INLINE std::int64_t find_unmasked_end(const T* mask, std::int64_t begin,
                                                   std::int64_t end) {
    const Tag<T> d;
    while (end - lanes<T> >= begin &&
           hn::AllTrue(d, hn::Eq(hn::LoadU(d, mask + end - lanes<T>), splat<V>(-infinity<T>))))
      end -= lanes<T>;
    while (end > begin && mask[end - 1] == -infinity<T>) --end;
    return std::max(begin, end);
  }

  void run_block(const Head& head, std::int64_t first) const {
    const std::int64_t rows = std::min(block_, queries_ - first);
    const auto count_visible_keys = [&](std::int64_t row) {
      const std::int64_t offset = spec_.key_lengths ? head.key_length - queries_ : 0;
      return spec_.causal ? std::clamp<std::int64_t>(offset + first + row + 1, 0, head.key_length)
                          : head.key_length;
    };
    const auto get_mask_row = [&](std::int64_t row) {
      return spec_.mask ? head.get_matrix(*spec_.mask, first_output_, head.index)
                              .from_row(first + row)
                              .data
                        : nullptr;
    };
    // Keys that are masked for the whole block, as padding is, are skipped.
    std::int64_t keys = spec_.mask ? 0 : count_visible_keys(rows - 1);
    for (std::int64_t row = rows - 1; spec_.mask && row >= 0; --row)
      keys = find_unmasked_end(get_mask_row(row), keys, count_visible_keys(row));
    const Matrix<T> queries = head.input(query).from_row(first);
    const Matrix<T> weights = head.weights();
    if (transposes_keys_) multiply(queries, head.transposed_keys(), weights, {rows, depth_, keys});
    for (std::int64_t row = 0; row < rows; ++row) {
      if (!transposes_keys_) compute_score_row(head, first + row, weights.from_row(row).data, keys);
      softmax(weights.from_row(row).data, get_mask_row(row),
              std::min(count_visible_keys(row), keys), keys);
    }
    if (!spec_.is_gradient)
      return multiply_weights(weights, head, head.output(0).from_row(first),
                              {rows, keys, value_depth_});

    const Matrix<T> gradients = head.score_gradients();
    const Matrix<T> upstreams = head.input(upstream).from_row(first);
    multiply(upstreams, head.transposed_values(), gradients, {rows, value_depth_, keys});
    for (std::int64_t row = 0; row < rows; ++row)
      softmax_gradient(weights.from_row(row).data, gradients.from_row(row).data, keys);
    multiply_weights(gradients, head, head.output(query).from_row(first), {rows, keys, depth_});
    accumulate_into_keys(gradients, queries, head.output(key), {keys, rows, depth_});
    accumulate_into_keys(weights, upstreams, head.output(value), {keys, rows, value_depth_});
  }

  AttentionSpec spec_;
  std::size_t first_output_;
  std::size_t optional_input_count_;
  std::int64_t queries_;
  std::int64_t keys_;
  std::int64_t depth_;
  std::int64_t value_depth_;
  std::int64_t stride_;
  std::int64_t block_;
  bool transposes_keys_;
  /// The keys that one call transposes. With key lengths, only the valid blocks are transposed.
  std::int64_t transpose_block_;
  KernelPtr transpose_keys_;
  KernelPtr transpose_values_;
  Gemm gemm_ = get_gemm(dtype_of<T>());
  FiniteTest all_finite_{dtype_of<T>()};
};

KernelWithScratch attention(const AttentionSpec& spec) {
  if (spec.operands[0].dtype == DType::f32)
    return with_scratch(std::make_unique<AttentionKernel<float>>(spec));
  return with_scratch(std::make_unique<AttentionKernel<double>>(spec));
}

}  // namespace
}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradgraph::engine::simd {

HWY_EXPORT(attention);

KernelWithScratch prepare_attention(const AttentionSpec& spec) {
  return HWY_DYNAMIC_DISPATCH(attention)(spec);
}

}  // namespace gradgraph::engine::simd
#endif

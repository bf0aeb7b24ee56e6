#include "executor/backends/cpu/kernels/simd/scatter_add.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>

#include "executor/backends/cpu/kernels/simd/simd.h"
#include "executor/runtime/threads.h"

// clang-format off
#include "executor/backends/cpu/kernels/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "executor/backends/cpu/kernels/simd/scatter_add.cc"
#include <hwy/foreach_target.h>
#include "executor/backends/cpu/kernels/simd/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gradgraph::engine::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE void add_widened(const float* values, std::int64_t count, double* totals) {
  const Tag<double> d;
  const hn::Rebind<float, Tag<double>> narrow;
  for_each_vector<double>(count, [&](std::int64_t i, auto access) GRADGRAPH_LAMBDA {
    access.store(
        hn::Add(access.load(d, totals + i), hn::PromoteTo(d, access.load(narrow, values + i))),
        totals + i);
  });
}

HWY_INLINE void add_totals(const double* totals, std::int64_t count, double scale, float* row) {
  for (std::int64_t i = 0; i < count; ++i) row[i] = static_cast<float>(row[i] + scale * totals[i]);
}

/// For a table that is small beside its updates: sums into an f64 copy of it.
KernelWithScratch prepare_small_table(const RowSelection& sizes, double scale, int threads) {
  KernelPtr kernel = make_kernel([=](Pointers operands) {
    run_in_parallel(threads, [&](int thread) HWY_ATTR {
      const auto [outer, rows, inner, count] = sizes;
      const auto [first, last] = get_partition_range(rows, thread, threads);
      const float* update = as<float>(operands[1]);
      auto* totals = as<double>(operands[3]);
      for (std::int64_t part = 0; part < outer; ++part) {
        std::fill(totals + first * inner, totals + last * inner, 0.0);
        for (const std::int64_t row : std::span(as<std::int64_t>(operands[0]), count)) {
          if (inner == 1 && threads == 1) {
            totals[row] += *update;
          } else if (row >= first && row < last) {
            add_widened(update, inner, totals + row * inner);
          }
          update += inner;
        }
        add_totals(totals + first * inner, (last - first) * inner, scale,
                   as<float>(operands[2]) + (part * rows + first) * inner);
      }
    });
  });
  return {std::move(kernel), sizes.rows * sizes.inner * size_of(DType::f64)};
}

/// For a large table: counts the indices in hash buckets to find those that may be frequent, and
/// sums their updates row by row. The plain kernel takes the others.
class LargeTableKernel final : public Kernel {
 public:
  LargeTableKernel(const RowSelection& sizes, double scale, int threads)
      : sizes_(sizes),
        scale_(scale),
        threads_(threads),
        bucket_bits_(std::bit_width(static_cast<std::uint64_t>(sizes.count / mean_bucket_size))),
        plain_(prepare_scatter_add(DType::f32, sizes, scale, threads)) {}

  std::int64_t scratch_bytes() const {
    return ((std::int64_t{1} << bucket_bits_) + 2 * sizes_.count) * size_of(DType::i64);
  }

  void run(Pointers operands) const override {
    const std::span indices(as<std::int64_t>(operands[0]), sizes_.count);
    const std::span counts(as<std::int64_t>(operands[3]), std::size_t{1} << bucket_bits_);
    const auto get_count = [counts, shift = 64 - bucket_bits_](std::int64_t row) -> std::int64_t& {
      return counts[static_cast<std::uint64_t>(row) * fibonacci_multiplier >> shift];
    };
    std::ranges::fill(counts, 0);
    for (const std::int64_t row : indices) ++get_count(row);
    if (std::ranges::max(counts) <= max_sequential_terms) return plain_->run(operands);

    std::int64_t* const rare_indices = counts.data() + counts.size();
    std::int64_t* const positions = rare_indices + sizes_.count;
    std::size_t frequent_count = 0;
    for (std::int64_t i = 0; i < sizes_.count; ++i) {
      const bool is_frequent = get_count(indices[i]) > max_sequential_terms;
      rare_indices[i] = is_frequent ? skipped_row : indices[i];
      if (is_frequent) positions[frequent_count++] = i;
    }
    plain_->run(
        std::array{reinterpret_cast<std::byte*>(rare_indices), operands[1], operands[2]}.data());
    const std::span frequent(positions, frequent_count);
    std::ranges::sort(frequent, {}, [&](std::int64_t i) { return std::pair(indices[i], i); });
    run_in_parallel(threads_,
                    [&](int thread) HWY_ATTR { add_frequent_rows(operands, frequent, thread); });
  }

 private:
  /// The plain kernel ignores negative indices.
  static constexpr std::int64_t skipped_row = -1;
  static constexpr std::int64_t mean_bucket_size = 16;
  static constexpr std::uint64_t fibonacci_multiplier = 0x9e3779b97f4a7c15;
  static constexpr std::int64_t column_block = 512;

  /// `positions` are sorted by their index. The threads take rows in turn.
  void add_frequent_rows(Pointers operands, std::span<const std::int64_t> positions,
                         int thread) const {
    const auto* indices = as<std::int64_t>(operands[0]);
    const auto [outer, rows, inner, count] = sizes_;
    std::array<double, column_block> totals;
    for (std::int64_t run = 0; !positions.empty(); ++run) {
      const std::int64_t row = indices[positions[0]];
      std::size_t length = 1;
      while (length < positions.size() && indices[positions[length]] == row) ++length;
      for (std::int64_t part = 0; part < outer && run % threads_ == thread; ++part) {
        for (std::int64_t column = 0; column < inner; column += column_block) {
          const std::int64_t width = std::min(column_block, inner - column);
          std::fill_n(totals.data(), width, 0.0);
          for (const std::int64_t i : positions.first(length))
            add_widened(as<float>(operands[1]) + (part * count + i) * inner + column, width,
                        totals.data());
          add_totals(totals.data(), width, scale_,
                     as<float>(operands[2]) + (part * rows + row) * inner + column);
        }
      }
      positions = positions.subspan(length);
    }
  }

  RowSelection sizes_;
  double scale_;
  int threads_;
  int bucket_bits_;
  KernelPtr plain_;
};

KernelWithScratch accurate_scatter_add(const RowSelection& sizes, double scale, int threads) {
  // Clearing and adding the f64 table must cost little beside the updates, or beside counting them.
  constexpr std::int64_t min_updates_per_row = 32;
  return sizes.rows * std::min(sizes.inner, min_updates_per_row) <= sizes.count
             ? prepare_small_table(sizes, scale, threads)
             : with_scratch(std::make_unique<LargeTableKernel>(sizes, scale, threads));
}

}  // namespace
}  // namespace gradgraph::engine::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradgraph::engine::simd {

HWY_EXPORT(accurate_scatter_add);

KernelWithScratch prepare_accurate_scatter_add(const RowSelection& selection, double scale,
                                               int threads) {
  return HWY_DYNAMIC_DISPATCH(accurate_scatter_add)(selection, scale, threads);
}

}  // namespace gradgraph::engine::simd
#endif

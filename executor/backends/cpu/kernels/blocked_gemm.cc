// Each thread computes one rectangle of c. It brings a block of b into the second-level cache, and
// multiplies it by a few rows of a at a time, which stay in the first. So b is read from memory
// once. A block is either packed when it is needed, or was packed beforehand and is prefetched
// while the previous one is multiplied. Skipping zeros changes no bit of the result.

#include "executor/backends/cpu/kernels/blocked_gemm.h"

#include <absl/container/inlined_vector.h>

#include <cstring>
#include <limits>

#include "base/memory.h"
#include "executor/backends/cpu/kernels/cache_sizes.h"
#include "executor/backends/cpu/kernels/gemm_packing.h"
#include "executor/backends/cpu/kernels/simd/magnitude.h"
#include "executor/backends/cpu/kernels/zero_terms.h"

namespace gradgraph::engine {
namespace {

/// Rows of a that lie a multiple of this many bytes apart would evict each other from the
/// second-level cache. So they are copied, with some elements of padding.
constexpr std::int64_t aliasing_bytes = 32 << 10;
constexpr std::int64_t strip_row_length = max_slab_depth + 16;
/// Bounds the scratch memory of such copies.
constexpr std::int64_t max_kept_rows = 2048;
/// More would slow strips down with prefetches of the same line.
constexpr std::int64_t max_prefetching_strips = 8;

/// Disjoint ranges of one slab's terms.
using TermRanges = absl::InlinedVector<Range, max_slab_depth / 2>;

class BlockedGemmKernel final : public Kernel {
 public:
  BlockedGemmKernel(BlockedGemmSpec spec, int threads)
      : spec_(std::move(spec)),
        gemm_(simd::get_gemm(spec_.dtype)),
        is_finite_(spec_.dtype),
        packer_(spec_.dtype, spec_.shape, spec_.b_column),
        epilogue_(std::move(spec_.epilogue)),
        element_bytes_(size_of(spec_.dtype)) {
    const auto [row_parts, column_parts] = choose_thread_grid(threads);
    for (int part = 0; part < row_parts * column_parts; ++part) {
      add_part(get_partition_range(spec_.shape.rows, part / column_parts, row_parts),
               get_partition_range(packer_.panel_count(), part % column_parts, column_parts));
    }
  }

  std::int64_t scratch_bytes() const { return std::ssize(parts_) * get_part_scratch_bytes(); }

  void run(Pointers operands) const override {
    run_in_parallel(static_cast<int>(parts_.size()), [&](int index) {
      const Part& part = parts_[index];
      std::byte* scratch = operands[spec_.scratch_index] + index * get_part_scratch_bytes();
      for (const Block& block : part.blocks) multiply_block(operands, part, block, scratch);
    });
  }

 private:
  struct Block {
    std::int64_t slab;
    Range panels;
    /// From it to the thread's next block in a packed b, or 0 for the last.
    std::int64_t next_offset = 0;
  };
  struct Part {
    Range rows;
    /// Whether the copied strips of a slab are kept for all of its blocks, which are consecutive.
    bool keeps_strips;
    std::vector<Block> blocks;
  };

  std::int64_t get_packed_block_bytes() const {
    return spec_.is_b_packed ? 0 : max_block_panels_ * packer_.panel_bytes();
  }
  std::int64_t get_part_scratch_bytes() const {
    return get_packed_block_bytes() + copied_row_count_ * strip_row_length * element_bytes_;
  }
  bool has_aliasing_rows() const {
    return spec_.shape.a_row * element_bytes_ % aliasing_bytes == 0;
  }

  /// The number of parts along the rows and along the columns. Minimizes a rectangle's cost, in
  /// which fetching a column costs as much as some more rows, and a row as some more columns.
  std::pair<int, int> choose_thread_grid(int threads) const {
    constexpr std::int64_t packing_rows = 24;
    constexpr std::int64_t loading_columns = 8;
    std::int64_t min_cost = std::numeric_limits<std::int64_t>::max();
    std::pair<int, int> best;
    for (int row_parts = 1; row_parts <= threads; ++row_parts) {
      const int column_parts = threads / row_parts;
      const std::int64_t cost =
          (round_up(divide_up(spec_.shape.rows, row_parts), simd::gemm_strip_rows) + packing_rows) *
          (divide_up(packer_.panel_count(), column_parts) * gemm_.panel_columns + loading_columns);
      if (cost >= min_cost) continue;
      min_cost = cost;
      best = {row_parts, column_parts};
    }
    return best;
  }

  void add_part(Range rows, Range panels) {
    if (rows.size() == 0 || panels.size() == 0) return;
    const simd::GemmShape& shape = spec_.shape;
    const std::int64_t panel_limit =
        std::max<std::int64_t>(get_l2_cache_bytes() * 3 / 8 / packer_.panel_bytes(), 1);
    max_block_panels_ = std::max(max_block_panels_, std::min(panel_limit, panels.size()));
    const std::int64_t group_count = divide_up(panels.size(), panel_limit);
    const std::int64_t slab_count = packer_.slab_count();
    // The inner loop passes over a or over c again and again, so it takes the smaller.
    const bool is_depth_outer = shape.depth > panels.size() * gemm_.panel_columns;
    Part& part = parts_.emplace_back(
        Part{rows, is_depth_outer && has_aliasing_rows() && rows.size() <= max_kept_rows, {}});
    if (part.keeps_strips) copied_row_count_ = std::max(copied_row_count_, rows.size());
    for (std::int64_t index = 0; index < group_count * slab_count; ++index) {
      const auto [begin, end] = get_partition_range(
          panels.size(), is_depth_outer ? index % group_count : index / slab_count, group_count);
      const Block block{is_depth_outer ? index / group_count : index % slab_count,
                        {panels.begin + begin, panels.begin + end}};
      if (index > 0 && spec_.is_b_packed)
        part.blocks.back().next_offset = get_offset(block) - get_offset(part.blocks.back());
      part.blocks.push_back(block);
      if (epilogue_.is_empty()) continue;
      const std::int64_t strip_count = divide_up(rows.size(), simd::gemm_strip_rows);
      for (const std::int64_t height :
           {rows.size() / strip_count, divide_up(rows.size(), strip_count)})
        epilogue_.prepare_block_size(height, packer_.get_columns(block.panels).size());
    }
  }

  std::int64_t get_offset(const Block& block) const {
    return packer_.get_offset(block.slab, block.panels.begin);
  }

  TermRanges find_nonzero_terms(Pointers operands, Range terms) const {
    if (!spec_.zero_term_mask_index) return {terms};
    const bool* is_zero = as<bool>(operands[*spec_.zero_term_mask_index]);
    const auto find = [&](std::int64_t first, bool value) {
      return std::find(is_zero + first, is_zero + terms.end, value) - is_zero;
    };
    TermRanges ranges;
    for (std::int64_t first = find(terms.begin, false); first < terms.end;
         first = find(ranges.back().end, false))
      ranges.push_back({first, find(first, true)});
    return ranges;
  }

  bool is_block_finite(const std::byte* packed, std::int64_t panel_count,
                       std::int64_t depth) const {
    for (std::int64_t panel = 0; panel < panel_count; ++panel) {
      if (!is_finite_(packed + panel * packer_.panel_bytes(), depth * gemm_.panel_columns))
        return false;
    }
    return true;
  }

  void copy_strip(const std::byte* a, std::int64_t row_count, const TermRanges& ranges,
                  std::byte* strip) const {
    for (std::int64_t row = 0; row < row_count; ++row) {
      std::byte* next = strip + row * strip_row_length * element_bytes_;
      for (const Range range : ranges) {
        std::memcpy(next, a + (row * spec_.shape.a_row + range.begin) * element_bytes_,
                    range.size() * element_bytes_);
        next += range.size() * element_bytes_;
      }
    }
  }

  void multiply_block(Pointers operands, const Part& part, const Block& block,
                      std::byte* scratch) const {
    const Range rows = part.rows;
    const simd::GemmShape& shape = spec_.shape;
    const Range columns = packer_.get_columns(block.panels);
    const TermRanges ranges = find_nonzero_terms(operands, packer_.get_terms(block.slab));
    std::byte* packed = spec_.is_b_packed ? operands[1] + get_offset(block) : scratch;
    std::int64_t depth = 0;
    for (const Range range : ranges) {
      if (!spec_.is_b_packed)
        packer_.pack(operands[1], range, block.panels, packed + depth * packer_.panel_row_bytes());
      depth += range.size();
    }
    const bool copies_strips = ranges.size() != 1 || has_aliasing_rows();
    const bool has_copies = part.keeps_strips && block.panels.begin != part.blocks[0].panels.begin;
    simd::GemmShape strip{.columns = columns.size(),
                          .a_row = copies_strips ? strip_row_length : shape.a_row,
                          .b_row = gemm_.panel_columns,
                          .c_row = shape.c_row,
                          .addend_row = block.slab > 0 ? shape.c_row : shape.addend_row,
                          .b_panel = packer_.panel_bytes() / element_bytes_,
                          .depth_block = max_slab_depth};
    const std::optional<std::size_t> addend_index =
        block.slab > 0 ? spec_.c_index : spec_.addend_index;
    const std::int64_t strip_count = divide_up(rows.size(), simd::gemm_strip_rows);
    const std::int64_t prefetching_strips = std::min(strip_count, max_prefetching_strips);
    const std::int64_t prefetch_step = std::min<std::int64_t>(
        divide_up(packer_.panel_row_bytes(), prefetching_strips), memory_alignment);
    std::optional<bool> is_finite;
    for (std::int64_t index = 0; index < strip_count; ++index) {
      const Range offsets = get_partition_range(rows.size(), index, strip_count);
      const std::int64_t row = rows.begin + offsets.begin;
      strip.rows = offsets.size();
      const std::byte* a = operands[0] + row * shape.a_row * element_bytes_;
      std::byte* copy = scratch + get_packed_block_bytes() +
                        (part.keeps_strips ? offsets.begin * strip_row_length * element_bytes_ : 0);
      if (copies_strips && !has_copies) copy_strip(a, strip.rows, ranges, copy);
      a = copies_strips ? copy : a + ranges[0].begin * element_bytes_;
      const bool is_zero =
          depth > 0 &&
          is_all_zero({spec_.dtype, strip.rows, depth, strip.a_row * element_bytes_}, a);
      if (is_zero && !is_finite) is_finite = is_block_finite(packed, block.panels.size(), depth);
      strip.depth = is_zero && is_finite.value_or(false) ? 0 : depth;
      if (const std::int64_t share = index + prefetching_strips - strip_count;
          share >= 0 && block.next_offset != 0) {
        strip.prefetch_step = prefetch_step;
        strip.prefetch_offset = block.next_offset + share * depth * prefetch_step;
      }
      gemm_.multiply(
          strip, a, packed,
          addend_index
              ? operands[*addend_index] + (row * strip.addend_row + columns.begin) * element_bytes_
              : nullptr,
          operands[spec_.c_index] + (row * shape.c_row + columns.begin) * element_bytes_);
      if (block.slab + 1 == packer_.slab_count() && !epilogue_.is_empty())
        epilogue_.run(operands, {row, row + strip.rows}, columns);
    }
  }

  BlockedGemmSpec spec_;
  simd::Gemm gemm_;
  simd::FiniteTest is_finite_;
  GemmPacker packer_;
  GemmEpilogue epilogue_;
  std::int64_t element_bytes_;
  std::int64_t max_block_panels_ = 0;
  std::int64_t copied_row_count_ = simd::gemm_strip_rows;
  std::vector<Part> parts_;
};

}  // namespace

KernelWithScratch prepare_blocked_gemm(BlockedGemmSpec spec, int threads) {
  return with_scratch(std::make_unique<BlockedGemmKernel>(std::move(spec), threads));
}

}  // namespace gradgraph::engine

#include "executor/backends/cpu/kernels/gemm_packing.h"

#include "base/memory.h"
#include "executor/backends/cpu/kernels/simd/simd.h"

namespace gradgraph::engine {

GemmPacker::GemmPacker(DType dtype, const simd::GemmShape& shape, std::int64_t b_column)
    : gemm_(simd::get_gemm(dtype)),
      shape_(shape),
      element_bytes_(size_of(dtype)),
      b_column_(b_column),
      slab_count_(divide_up(shape.depth, max_slab_depth)),
      slab_depth_(divide_up(shape.depth, slab_count_)),
      panel_count_(divide_up(shape.columns, gemm_.panel_columns)) {
  if (b_column == 1) return;
  for (const bool is_last_slab : {false, true}) {
    for (const bool is_last_panel : {false, true}) {
      transposers_[is_last_slab][is_last_panel] = simd::prepare_copy(
          dtype, {.rows = get_terms(is_last_slab ? slab_count_ - 1 : 0).size(),
                  .columns = is_last_panel ? get_columns({panel_count_ - 1, panel_count_}).size()
                                           : gemm_.panel_columns,
                  .row_strides = {shape.b_row * element_bytes_, panel_row_bytes()},
                  .column_strides = {b_column * element_bytes_, element_bytes_}});
    }
  }
}

Range GemmPacker::get_terms(std::int64_t slab) const {
  return {slab * slab_depth_, std::min((slab + 1) * slab_depth_, shape_.depth)};
}

Range GemmPacker::get_columns(Range panels) const {
  return {panels.begin * gemm_.panel_columns,
          std::min(panels.end * gemm_.panel_columns, shape_.columns)};
}

void GemmPacker::pack(std::byte* b, Range terms, Range panels, std::byte* packed) const {
  const Range columns = get_columns(panels);
  b += (terms.begin * shape_.b_row + columns.begin * b_column_) * element_bytes_;
  if (b_column_ == 1) {
    return gemm_.pack_rows({.columns = columns.size(),
                            .depth = terms.size(),
                            .b_row = shape_.b_row,
                            .b_panel = panel_bytes() / element_bytes_},
                           b, packed);
  }
  for (std::int64_t panel = panels.begin; panel < panels.end; ++panel) {
    const std::array pointers{b, packed};
    transposers_[terms.end == shape_.depth][panel + 1 == panel_count_]->run(pointers.data());
    b += b_column_ * panel_row_bytes();
    packed += panel_bytes();
  }
}

KernelPtr prepare_gemm_packing(GemmPacker packer, int threads) {
  // Few enough write streams for the first-level TLB.
  constexpr std::int64_t group_panels = 16;
  return make_kernel([packer = std::move(packer), threads](Pointers operands) {
    run_in_parallel(threads, [&](int part) {
      const Range panels = get_partition_range(packer.panel_count(), part, threads);
      for (std::int64_t slab = 0; slab < packer.slab_count(); ++slab) {
        for (std::int64_t panel = panels.begin; panel < panels.end; panel += group_panels) {
          packer.pack(operands[0], packer.get_terms(slab),
                      {panel, std::min(panel + group_panels, panels.end)},
                      operands[1] + packer.get_offset(slab, panel));
        }
      }
    });
  });
}

}  // namespace gradgraph::engine

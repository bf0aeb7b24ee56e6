#include "executor/backends/cpu/kernels/gemm_epilogue.h"

namespace gradgraph::engine {

void GemmEpilogue::prepare_block_size(std::int64_t rows, std::int64_t columns) {
  std::vector<KernelPtr>& kernels = kernels_[{rows, columns}];
  if (!kernels.empty()) return;
  for (const EpilogueStage& stage : stages_) {
    Grid grid{.rows = rows, .columns = columns};
    for (std::size_t i = 0; i < stage.operands.size(); ++i) {
      grid.row_strides.at(i) = stage.operands[i].row_stride;
      grid.column_strides.at(i) = stage.operands[i].column_stride;
    }
    kernels.push_back(stage.prepare(grid));
  }
}

void GemmEpilogue::run(Pointers operands, Range rows, Range columns) const {
  const KernelPtr* kernel = kernels_.at({rows.size(), columns.size()}).data();
  std::array<std::byte*, max_grid_operands> pointers{};
  for (const EpilogueStage& stage : stages_) {
    std::byte** pointer = pointers.data();
    for (const auto& [index, row_stride, column_stride] : stage.operands)
      *pointer++ = operands[index] + rows.begin * row_stride + columns.begin * column_stride;
    (*kernel++)->run(pointers.data());
  }
}

}  // namespace gradgraph::engine

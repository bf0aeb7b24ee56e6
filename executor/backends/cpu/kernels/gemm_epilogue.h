// Element-wise functions that a GEMM applies to each block of its result while that is in cache.
#pragma once

#include <vector>

#include "base/hash_map.h"
#include "executor/backends/cpu/kernels/grid.h"
#include "executor/runtime/threads.h"
#include "graph/dtype.h"

namespace gradgraph::engine {

struct EpilogueStage {
  /// An index into the kernel's operands, with strides in bytes as in a `Grid`.
  struct Operand {
    std::size_t index;
    std::int64_t row_stride;
    std::int64_t column_stride;
  };

  MapFactory prepare;
  /// The inputs, then the output.
  std::vector<Operand> operands;
};

class GemmEpilogue {
 public:
  explicit GemmEpilogue(std::vector<EpilogueStage> stages) : stages_(std::move(stages)) {}

  bool is_empty() const { return stages_.empty(); }
  /// Must be called for each size that `run` gets.
  void prepare_block_size(std::int64_t rows, std::int64_t columns);
  void run(Pointers operands, Range rows, Range columns) const;

 private:
  std::vector<EpilogueStage> stages_;
  HashMap<std::pair<std::int64_t, std::int64_t>, std::vector<KernelPtr>> kernels_;
};

}  // namespace gradgraph::engine

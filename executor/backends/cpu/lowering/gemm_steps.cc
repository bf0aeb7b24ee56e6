#include "executor/backends/cpu/lowering/gemm_steps.h"

#include <absl/strings/str_cat.h>

#include "base/memory.h"
#include "executor/backends/cpu/lowering/grid_steps.h"
#include "executor/runtime/threads.h"

namespace gradgraph::engine {
namespace {

/// Packing b is profitable once it multiplies this many rows of a.
constexpr std::int64_t min_rows_to_pack = 384;

/// From [batch..., depth, columns] to [batch..., panels, depth, width].
View pack_panels(BlockBuilder& builder, const View& b, std::int64_t width) {
  return builder.get_or_create_packed_copy(
      b, "panels", [&](BlockBuilder& owner, const View& source) {
        const int last = source.rank() - 1;
        const std::int64_t columns = source.shape[last];
        Sizes shape = source.shape;
        shape.back() = width;
        shape.insert(shape.end() - 2, divide_up(columns, width));
        View panels = owner.allocate(source.dtype, shape);

        add_blocked_copy(owner, source, last, panels, last - 1);
        return panels;
      });
}

class GemmKernel final : public Kernel {
 public:
  GemmKernel(const MatmulOperands& operands, int threads)
      : gemm_(simd::get_gemm(operands.in_bf16 ? DType::bf16 : operands.c.dtype)),
        shape_(get_gemm_shape(operands)),
        element_bytes_(size_of(operands.c.dtype)),
        has_addend_(operands.addend.has_value()),
        threads_(threads),
        batch_(operands.c.shape.begin(), operands.c.shape.end() - 2),
        strides_{operands.a.strides, operands.b.strides,
                 operands.addend.value_or(operands.c).strides, operands.c.strides} {}

  void run(Pointers operands) const override {
    const OperandPointers pointers{operands[0], operands[1], has_addend_ ? operands[2] : nullptr,
                                   operands[has_addend_ ? 3 : 2]};
    if (threads_ == 1 && batch_.empty())
      return gemm_.multiply(shape_, pointers[0], pointers[1], pointers[2], pointers[3]);
    // The threads partition the rows of all matrices, or else the panels if there are few rows.
    const std::int64_t panels = divide_up(shape_.columns, gemm_.panel_columns);
    const std::int64_t all_rows = product(batch_) * shape_.rows;
    const bool by_panels = all_rows / 12 < panels && panels >= threads_;
    run_in_parallel(threads_, [&](int part) {
      run_part(pointers,
               by_panels ? Range{0, all_rows} : get_partition_range(all_rows, part, threads_),
               by_panels ? get_partition_range(panels, part, threads_) : Range{0, panels});
    });
  }

 private:
  /// Of a, b, the addend and c.
  using OperandPointers = std::array<std::byte*, 4>;

  void run_part(const OperandPointers& pointers, Range rows, Range panels) const {
    const std::int64_t column = panels.begin * gemm_.panel_columns;
    simd::GemmShape part = shape_;
    part.columns = std::min(shape_.columns, panels.end * gemm_.panel_columns) - column;
    for (std::int64_t next = rows.begin; next < rows.end; next += part.rows) {
      const std::int64_t row = next % shape_.rows;
      part.rows = std::min(shape_.rows - row, rows.end - next);
      std::array offsets{row * shape_.a_row,
                         shape_.b_panel != 0 ? panels.begin * shape_.b_panel : column,
                         row * shape_.addend_row + column, row * shape_.c_row + column};
      std::int64_t matrix = next / shape_.rows;
      for (auto axis = std::ssize(batch_) - 1; axis >= 0; matrix /= batch_[axis--]) {
        for (std::size_t i = 0; i < offsets.size(); ++i)
          offsets[i] += matrix % batch_[axis] * strides_[i][axis];
      }
      const auto get_pointer = [&](std::size_t i) {
        return pointers[i] == nullptr ? nullptr : pointers[i] + offsets[i] * element_bytes_;
      };
      gemm_.multiply(part, get_pointer(0), get_pointer(1), get_pointer(2), get_pointer(3));
    }
  }

  simd::Gemm gemm_;
  simd::GemmShape shape_;
  std::int64_t element_bytes_;
  bool has_addend_;
  int threads_;
  Sizes batch_;
  std::array<Sizes, 4> strides_;
};

/// Each index in the first half of the depth shares an element with one in the second. The order of
/// a sum's terms is free, and this pairing is element-wise in any layout.
View pack_bf16_pairs(BlockBuilder& builder, const View& matrix, int depth_axis) {
  const Sizes order = matrix.get_memory_order();
  const auto axis = static_cast<int>(invert_order(order)[depth_axis]);
  const auto add_pairing = [axis](BlockBuilder& owner, const View& source) {
    const std::int64_t half = source.shape[axis] / 2;
    Sizes shape = source.shape;
    shape[axis] -= half;
    View pairs = owner.allocate(DType::f32, shape);
    add_map(owner, ElementwiseOp::pair_in_bf16,
            std::array{source.sliced(axis, 0, half), source.sliced(axis, shape[axis], half)},
            pairs.sliced(axis, 0, half));
    if (shape[axis] == half) return pairs;
    const View middle = source.sliced(axis, half, 1);
    const View unpaired = owner.allocate(DType::f32, middle.shape);
    add_map(owner, ElementwiseOp::pair_in_bf16,
            std::array{middle, owner.constant(Tensor::scalar(0.0F))}, unpaired);
    add_copy(owner, unpaired, pairs.sliced(axis, half, 1));
    return pairs;
  };
  return builder
      .get_or_create_packed_copy(matrix.transposed(order), absl::StrCat("pairs along ", axis),
                                 add_pairing)
      .transposed(invert_order(order));
}

}  // namespace

simd::GemmShape get_gemm_shape(const MatmulOperands& operands) {
  const int row_axis = operands.rank() - 2;
  const View& b = operands.b;
  return {.rows = operands.rows(),
          .columns = operands.columns(),
          .depth = operands.depth(),
          .a_row = operands.a.strides[row_axis],
          .a_column = operands.a.strides.back(),
          .b_row = b.strides[b.rank() - 2],
          .c_row = operands.c.strides[row_axis],
          .addend_row = operands.addend.value_or(operands.c).strides[row_axis],
          .b_panel = b.rank() > operands.rank() ? b.strides[row_axis] : 0};
}

View ensure_plain_matrix(BlockBuilder& builder, const View& view) {
  const bool has_positive_strides = std::ranges::equal(
      view.shape, view.strides, [](auto size, auto stride) { return size <= 1 || stride > 0; });
  return has_positive_strides && (view.has_dense_rows() || view.strides[view.rank() - 2] == 1)
             ? view
             : get_dense_copy(builder, view);
}

void make_addend_rows_dense(BlockBuilder& builder, MatmulOperands& operands) {
  if (operands.addend && operands.addend->strides.back() != operands.c.strides.back())
    add_copy(builder, std::exchange(*operands.addend, operands.c), operands.c);
}

void add_gemm_steps(BlockBuilder& builder, MatmulOperands operands) {
  operands.in_bf16 &= simd::get_gemm(DType::bf16).multiply != nullptr;
  if (operands.in_bf16) {
    operands.a = pack_bf16_pairs(builder, operands.a, operands.rank() - 1);
    operands.b = pack_bf16_pairs(builder, operands.b, operands.rank() - 2);
  }
  const std::int64_t width =
      std::min(simd::get_gemm(operands.c.dtype).panel_columns, operands.columns());
  const View& b = operands.b;
  const bool has_gaps = b.strides[b.rank() - 2] > width;
  if ((b.strides.back() != 1 && operands.columns() > 1) ||
      (has_gaps && (builder.is_run_invariant(b) || operands.rows() >= min_rows_to_pack))) {
    operands.b = pack_panels(builder, b, width);
  }
  make_addend_rows_dense(builder, operands);
  const int threads = choose_thread_count(builder.threads(), operands.multiply_adds() / 32);
  StepSpec step{{operands.in_bf16 ? "matmul in bf16" : "matmul", "simd"},
                std::make_unique<GemmKernel>(operands, threads),
                {operands.a, operands.b},
                {operands.c}};
  if (operands.addend) {
    step.reads.push_back(*operands.addend);
    step.reusable_reads = {2};
  }
  builder.add(std::move(step));
}

}  // namespace gradgraph::engine

// The product of one row and a large matrix, which is read in place by all threads.

#include "executor/backends/cpu/kernels/simd/gemv.h"

#include "base/memory.h"
#include "executor/backends/cpu/lowering/grid_steps.h"
#include "executor/backends/cpu/lowering/lowering_table.h"
#include "executor/runtime/threads.h"

namespace gradgraph::engine {
namespace {

/// A partial result adds at most this many rows, which bounds its rounding error.
constexpr std::int64_t max_combined_rows = 2048;

/// `matrix` is dense. Each of `part_count` consecutive ranges of its rows is passed to `multiply`.
template <class Multiply>
KernelPtr make_partitioned_kernel(const View& matrix, int threads, std::int64_t part_count,
                                  Multiply multiply) {
  return make_kernel([=, row_count = matrix.shape[0], column_count = matrix.shape[1],
                      row_bytes = matrix.bytes() / matrix.shape[0]](Pointers operands) {
    run_in_parallel(threads, [&](int thread) {
      const Range parts = get_partition_range(part_count, thread, threads);
      for (std::int64_t part = parts.begin; part < parts.end; ++part) {
        const Range rows = get_partition_range(row_count, part, part_count);
        multiply(simd::GemvMatrix{operands[1] + rows.begin * row_bytes, rows.end - rows.begin,
                                  column_count},
                 as<float>(operands[0]), as<float>(operands[2]), part, rows.begin);
      }
    });
  });
}

void add_product(BlockBuilder& builder, const View& row, const View& matrix, const View& product) {
  const simd::Gemv kernels = simd::get_gemv(matrix.dtype);
  // Memory delivers about 8 weights in a cycle.
  const int threads = choose_thread_count(builder.threads(), matrix.count() / 8);
  const auto add_step = [&](KernelPtr kernel, const View& output) {
    builder.add({{"gemv", "simd"}, std::move(kernel), {row, matrix}, {output}});
  };
  if (!matrix.is_dense()) {
    const auto multiply = [kernels](const simd::GemvMatrix& rows, const float* x, float* y,
                                    std::int64_t /*part*/, std::int64_t first_row) {
      kernels.dot_rows(rows, x, y + first_row);
    };
    return add_step(make_partitioned_kernel(matrix.transposed({1, 0}), threads, threads, multiply),
                    product);
  }
  const std::int64_t part_count = round_up(divide_up(matrix.shape[0], max_combined_rows), threads);
  // Padded, so that threads share no cache line.
  const std::int64_t stride = round_up(product.count(), memory_alignment);
  const auto multiply = [kernels, stride](const simd::GemvMatrix& rows, const float* x, float* y,
                                          std::int64_t part, std::int64_t first_row) {
    kernels.combine_rows(rows, x + first_row, y + part * stride);
  };
  const View partials =
      part_count == 1
          ? product
          : builder.allocate(DType::f32, {part_count, stride}).sliced(1, 0, product.count());
  add_step(make_partitioned_kernel(matrix, threads, part_count, multiply), partials);
  if (part_count > 1)
    add_reduce(builder, ElementwiseOp::add, Product::none, std::array{partials}, product);
}

}  // namespace

void lower_gemv(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const View row = ensure_dense(builder, bufferized.inputs[0]);
  const View& matrix = bufferized.inputs[1];
  const View& output = bufferized.outputs[0];
  const Sizes shape{1, output.count()};
  if (bufferized.inputs.size() == 2)
    return add_product(builder, row, matrix, output.reshaped(shape));
  const View product = builder.allocate(DType::f32, shape);
  add_product(builder, row, matrix, product);
  add_map(builder, ElementwiseOp::add,
          std::array{product.reshaped(output.shape), bufferized.inputs[2]}, output);
}

}  // namespace gradgraph::engine

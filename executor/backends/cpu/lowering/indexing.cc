// Primitives that read or write at computed indices.

#include <absl/strings/str_cat.h>

#include <cstring>
#include <numeric>

#include "executor/backends/cpu/kernels/simd/scatter_add.h"
#include "executor/backends/cpu/kernels/simd/simd.h"
#include "executor/backends/cpu/lowering/grid_steps.h"
#include "executor/backends/cpu/lowering/lowering_table.h"
#include "executor/backends/cpu/runtime/undo_log.h"
#include "executor/runtime/threads.h"

namespace gradgraph::engine {
namespace {

RowSelection get_row_selection(const Instruction& instruction, const View& table,
                               const View& indices) {
  const absl::Span<const std::int64_t> shape = table.shape;
  const std::int64_t axis = instruction.attributes[0];
  return {product(shape.first(axis)), shape[axis], product(shape.subspan(axis + 1)),
          indices.count()};
}

}  // namespace

View add_undo_record(BlockBuilder& builder, const BufferizedInstruction& scatter) {
  const View& table = scatter.outputs[0];
  const View indices = ensure_dense(builder, scatter.inputs[1]);
  auto [kernel, record_bytes] = UndoLog::prepare_save(
      get_row_selection(scatter.instruction, table, indices), size_of(table.dtype));
  View record = builder.scratch(record_bytes);
  StepSpec step{{"save rows", "portable"}, std::move(kernel), {table, indices}, {record}};
  step.is_repeatable = false;
  builder.add(std::move(step));
  return record;
}

void lower_gather(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const View table = ensure_dense(builder, bufferized.inputs[0]);
  const View indices = ensure_dense(builder, bufferized.inputs[1]);
  builder.add(
      {{"gather", "simd"},
       simd::prepare_gather(table.dtype, get_row_selection(bufferized.instruction, table, indices)),
       {table, indices},
       {bufferized.outputs[0]}});
}

void lower_scatter_add(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const View indices = ensure_dense(builder, bufferized.inputs[1]);
  const View updates = ensure_dense(builder, bufferized.inputs[2]);
  const View& table = bufferized.outputs[0];
  // Every thread reads every index, so only many long rows are worth parallelizing.
  const int threads = updates.bytes() >= 128 * indices.count()
                          ? choose_thread_count(builder.threads(), updates.bytes() / 128)
                          : 1;
  add_copy(builder, bufferized.inputs[0], table);
  const RowSelection sizes = get_row_selection(bufferized.instruction, table, indices);
  const auto scale = get_scale(bufferized.instruction);
  StepSpec step{{"scatter_add", "simd"}, nullptr, {indices, updates}, {table}};
  if (table.dtype == DType::f32 && sizes.count > simd::max_sequential_terms) {
    KernelWithScratch prepared = simd::prepare_accurate_scatter_add(sizes, scale, threads);
    step.kernel = std::move(prepared.kernel);
    step.writes.push_back(builder.scratch(prepared.scratch_bytes));
  } else {
    step.kernel = simd::prepare_scatter_add(table.dtype, sizes, scale, threads);
  }
  builder.add(std::move(step));
}

void lower_scatter(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const View indices = ensure_dense(builder, bufferized.inputs[1]);
  const View updates = ensure_dense(builder, bufferized.inputs[2]);
  const View& table = bufferized.outputs[0];
  add_copy(builder, bufferized.inputs[0], table);
  const ElementwiseOp function = bufferized.instruction.function;
  const RowSelection sizes = get_row_selection(bufferized.instruction, table, indices);
  const std::int64_t size = size_of(table.dtype);
  const Grid one_row{.columns = sizes.inner, .column_strides = {size, size, size}};
  KernelPtr combine =
      function == ElementwiseOp::copy
          ? nullptr
          : make_map_kernel(function, std::array{table.dtype, table.dtype}, table.dtype, one_row);
  KernelPtr kernel = make_kernel(
      [sizes, bytes = sizes.inner * size, combine = std::move(combine)](Pointers operands) {
        std::byte* update = operands[1];
        for (std::int64_t part = 0; part < sizes.outer; ++part) {
          for (const std::int64_t index : std::span(as<std::int64_t>(operands[0]), sizes.count)) {
            std::byte* row = operands[2] + (part * sizes.rows + index) * bytes;
            combine ? combine->run(std::array{row, update, row}.data())
                    : static_cast<void>(std::memcpy(row, update, bytes));
            update += bytes;
          }
        }
      });
  builder.add({{absl::StrCat("scatter ", get_name(function)), "simd"},
               std::move(kernel),
               {indices, updates},
               {table}});
}

void lower_one_hot(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const View indices = ensure_dense(builder, bufferized.inputs[0]);
  const View& rows = bufferized.outputs[0];
  add_fill(builder, Tensor::zeros({}, rows.dtype), rows);
  KernelPtr kernel = make_kernel([one = Tensor::ones({}, rows.dtype), count = indices.count(),
                                  depth = rows.shape.back()](Pointers operands) {
    const auto* bytes = static_cast<const std::byte*>(one.data());
    const std::int64_t size = one.byte_count();
    for (std::int64_t i = 0; i < count; ++i)
      std::copy_n(bytes, size, operands[1] + (i * depth + as<std::int64_t>(operands[0])[i]) * size);
  });
  builder.add({{"one_hot", "portable"}, std::move(kernel), {indices}, {rows}});
}

void lower_iota(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const View& numbers = bufferized.outputs[0];
  const auto make_iota_kernel = [count = numbers.count()]<class T>(T first) {
    return make_kernel([=](Pointers operands) {
      std::iota(as<T>(operands[0]), as<T>(operands[0]) + count, first);
    });
  };
  builder.add({{"iota", "portable"},
               numbers.dtype == DType::u32 ? make_iota_kernel(std::uint32_t{0})
                                           : make_iota_kernel(std::int64_t{0}),
               {},
               {numbers}});
}

}  // namespace gradgraph::engine

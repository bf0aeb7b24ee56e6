// Lowering the primitives that have bodies: scans, while loops, conditionals and tile loops.

#include "base/fail.h"
#include "base/memory.h"
#include "executor/backends/cpu/lowering/grid_steps.h"
#include "executor/backends/cpu/lowering/lower.h"
#include "executor/backends/cpu/lowering/lowering_table.h"
#include "executor/backends/cpu/runtime/loop_kernel.h"

namespace gradgraph::engine {
namespace {

std::int64_t get_byte_stride(const View& view, int axis) {
  return view.strides[axis] * size_of(view.dtype);
}

bool is_compute_bound(const Loop& loop) {
  const Program& body = loop.bodies[0];
  return std::ranges::any_of(body.instructions, [&](const Instruction& instruction) {
    return count_multiply_adds(body, instruction) > 0;
  });
}

/// An output of a tile loop that has a row for each thread or for each segment.
Accumulator make_accumulator(const Loop& loop, const View& rows, ElementwiseOp combiner) {
  const std::int64_t row_bytes = rows.shape[1] * size_of(rows.dtype);
  return {rows,
          rows.shape[0] == loop.segments ? LoopStrides{.per_segment = row_bytes}
                                         : LoopStrides{.per_thread = row_bytes},
          make_identity(combiner, rows.dtype)};
}

/// A copy of [tiles, tile shape...] in which each tile is dense.
View pack_tiles(BlockBuilder& builder, const View& view, int axis, std::int64_t size) {
  return builder.get_or_create_packed_copy(view, absl::StrCat("tiles of ", size, " along ", axis),
                                           [&](BlockBuilder& owner, const View& source) {
                                             const std::int64_t extent = source.shape[axis];
                                             Sizes shape = source.shape;
                                             shape[axis] = size;
                                             shape.insert(shape.begin(), divide_up(extent, size));
                                             View tiles = owner.allocate(source.dtype, shape);
                                             add_blocked_copy(owner, source, axis, tiles, 0);
                                             return tiles;
                                           });
}

Schedule lower_tile(BlockBuilder& builder, const BufferizedInstruction& bufferized,
                    const Program& program, std::span<const Accumulator> accumulators) {
  const Loop& loop = *bufferized.instruction.loop;
  const Program& full_tile = loop.bodies[0];
  const bool is_sequential = !bufferized.instruction.attributes.empty();
  BlockBuilder body(is_sequential ? builder.threads() : 1, &builder, /*is_tile=*/!is_sequential);
  const auto import = [&](const View& view, int axis, const Value& part, const Value& full_part,
                          bool is_written) {
    if (axis == unsplit_axis) return body.import(view, {}, is_written);
    // Loop-invariant weights whose tiles are strided are repacked once, outside the scan.
    if (!is_written && builder.is_reused(view) && is_compute_bound(loop) &&
        !view.sliced(axis, 0, full_part.shape[axis]).is_dense() && !view.is_broadcast()) {
      const View tiles = pack_tiles(builder, view, axis, full_part.shape[axis]);
      return body.import(tiles.selected(0, 0).sliced(axis, 0, part.shape[axis]),
                         {.per_iteration = get_byte_stride(tiles, 0)}, false);
    }
    return body.import(view.sliced(axis, 0, part.shape[axis]),
                       {.per_iteration = full_part.shape[axis] * get_byte_stride(view, axis)},
                       is_written);
  };
  std::vector<View> inputs;
  std::vector<View> outputs;
  for (std::size_t i = 0; i < bufferized.inputs.size(); ++i) {
    inputs.push_back(import(bufferized.inputs[i], loop.input_axes[i], program[program.inputs[i]],
                            full_tile[full_tile.inputs[i]], false));
  }
  auto accumulator = accumulators.begin();
  for (std::size_t i = 0; i < bufferized.outputs.size(); ++i) {
    const Value& part = program[program.outputs[i]];
    if (loop.output_axes[i] != unsplit_axis) {
      outputs.push_back(import(bufferized.outputs[i], loop.output_axes[i], part,
                               full_tile[full_tile.outputs[i]], true));
      continue;
    }
    const View row =
        accumulator->rows.selected(0, 0).sliced(0, 0, part.count()).reshaped(part.shape);
    outputs.push_back(body.import(row, accumulator->strides, true));
    if (loop.accumulates()) inputs.push_back(outputs.back());
    ++accumulator;
  }
  lower(body, program, inputs, outputs);
  return body.finish();
}

}  // namespace

void lower_loop(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const Loop& loop = *bufferized.instruction.loop;
  BlockBuilder body(builder.threads(), &builder, builder.is_tile());
  const auto import = [&](const View& view, int axis, bool is_written) {
    if (axis == unsplit_axis) return body.import(view, {}, is_written);
    const std::int64_t stride = get_byte_stride(view, axis);
    return body.import(view.selected(axis, loop.reverse ? loop.count - 1 : 0),
                       {.per_iteration = loop.reverse ? -stride : stride}, is_written);
  };
  // A carry is stored in its output buffer, which each step reads and writes.
  for (std::size_t i = 0; i < loop.carries; ++i)
    add_copy(builder, bufferized.inputs[i], bufferized.outputs[i]);
  if (loop.count == 0) return;
  std::vector<View> inputs;
  std::vector<View> outputs;
  for (std::size_t i = 0; i < bufferized.outputs.size(); ++i)
    outputs.push_back(import(bufferized.outputs[i], loop.output_axes[i], true));
  for (std::size_t i = 0; i < bufferized.inputs.size(); ++i)
    inputs.push_back(i < loop.carries ? outputs[i]
                                      : import(bufferized.inputs[i], loop.input_axes[i], false));
  lower(body, loop.bodies[0], inputs, outputs);

  LoopSpec spec{.name = absl::StrCat("scan of ", loop.count, " steps"),
                .count = loop.count,
                .profile_children = is_compute_bound(loop)};
  if (bufferized.instruction.is(primitives::while_loop)) {
    spec.name = "while loop";
    spec.control = Control::while_loop;
    spec.condition = bufferized.outputs[0];
  }
  spec.bodies.push_back(body.finish());
  add_loop(builder, std::move(spec));
}

void lower_conditional(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  LoopSpec spec{.name = "branch",
                .profile_children = true,
                .control = Control::conditional,
                .condition = bufferized.inputs[0]};
  for (const Program& program : bufferized.instruction.loop->bodies) {
    BlockBuilder body(builder.threads(), &builder, builder.is_tile());
    std::vector<View> inputs;
    std::vector<View> outputs;
    for (const View& output : bufferized.outputs) outputs.push_back(body.import(output, {}, true));
    for (const View& input : bufferized.inputs) inputs.push_back(body.import(input, {}, false));
    lower(body, program, inputs, outputs);
    spec.bodies.push_back(body.finish());
  }
  add_loop(builder, std::move(spec));
}

void lower_tile_loop(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const Loop& loop = *bufferized.instruction.loop;
  const bool has_multiply_adds = is_compute_bound(loop);
  LoopSpec spec{.name = absl::StrCat(has_multiply_adds ? "loop over " : "fused loop over ",
                                     loop.count, " tiles"),
                .count = loop.count,
                .threads = loop.threads,
                .segments = loop.segments,
                .profile_children = has_multiply_adds};
  for (std::size_t i = 0; i < bufferized.outputs.size(); ++i) {
    if (loop.output_axes[i] == unsplit_axis)
      spec.accumulators.push_back(
          make_accumulator(loop, bufferized.outputs[i], loop.combiners[spec.accumulators.size()]));
  }
  for (const Program& body : loop.bodies)
    spec.bodies.push_back(lower_tile(builder, bufferized, body, spec.accumulators));
  if (!loop.accumulates()) spec.accumulators.clear();
  add_loop(builder, std::move(spec));
}

}  // namespace gradgraph::engine

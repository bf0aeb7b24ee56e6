#include "executor/backends/cpu/lowering/grid_steps.h"

#include "base/fail.h"
#include "base/memory.h"
#include "executor/backends/cpu/kernels/generated/vector_program.h"
#include "executor/backends/cpu/kernels/portable/loops.h"
#include "executor/backends/cpu/kernels/simd/simd.h"
#include "executor/runtime/threads.h"

namespace gradgraph::engine {
namespace {

/// Rows shorter than this spend more time starting than computing.
constexpr std::int64_t min_efficient_row_length = 64;
/// The maximum size to which a broadcast is expanded to avoid short rows: a fused loop's tile.
constexpr std::int64_t max_expanded_broadcast_bytes = 16 << 10;

/// Drops axes of size 1 from views of one shape, and merges adjacent axes wherever all strides
/// allow.
Views coalesce(const Views& views) {
  Views result = views;
  for (View& view : result) view.shape = view.strides = {};
  for (int axis = 0; axis < views[0].rank(); ++axis) {
    const std::int64_t size = views[0].shape[axis];
    if (size == 1) continue;
    bool can_merge = result[0].rank() > 0;
    for (std::size_t i = 0; can_merge && i < views.size(); ++i)
      can_merge = result[i].strides.back() == views[i].strides[axis] * size;
    for (std::size_t i = 0; i < views.size(); ++i) {
      if (!can_merge) {
        result[i].shape.push_back(1);
        result[i].strides.push_back(0);
      }
      result[i].shape.back() *= size;
      result[i].strides.back() = views[i].strides[axis];
    }
  }
  for (View& view : result)
    view = view.broadcast(expand_to_rank(view.shape, std::max(view.rank(), 2)));
  return result;
}

void move_axis(Views& views, int from, int to) {
  Sizes order = get_identity_order(views[0].rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  for (View& view : views) view = view.transposed(order);
}

/// Over the last two axes.
Grid make_grid(const Views& views) {
  const int rank = views[0].rank();
  Grid grid{.rows = views[0].shape[rank - 2], .columns = views[0].shape[rank - 1]};
  for (std::size_t i = 0; i < views.size(); ++i) {
    grid.row_strides.at(i) = views[i].strides[rank - 2] * size_of(views[i].dtype);
    grid.column_strides.at(i) = views[i].strides[rank - 1] * size_of(views[i].dtype);
  }
  return grid;
}

/// Runs a grid's kernel for every index of the axes before the last two.
KernelPtr loop_over_outer_axes(KernelPtr kernel, const Views& views, int threads) {
  for (int axis = views[0].rank() - 3; axis >= 0; --axis) {
    std::array<std::int64_t, max_grid_operands> strides{};
    for (std::size_t i = 0; i < views.size(); ++i)
      strides.at(i) = views[i].strides[axis] * size_of(views[i].dtype);
    kernel = make_kernel([inner = std::move(kernel), strides, count = views[0].shape[axis],
                          operand_count = views.size(),
                          parts = axis == 0 ? threads : 1](Pointers operands) {
      run_in_parallel(parts, [&](int part) {
        const auto [begin, end] = get_partition_range(count, part, parts);
        std::array<std::byte*, max_grid_operands> pointers{};
        for (std::int64_t index = begin; index < end; ++index) {
          for (std::size_t i = 0; i < operand_count; ++i)
            pointers[i] = operands[i] + index * strides[i];
          inner->run(pointers.data());
        }
      });
    });
  }
  return kernel;
}

/// Divides the rows among the threads, or the columns if there are few rows.
KernelPtr prepare_parallel_copy(DType dtype, const Grid& grid, int threads) {
  // A transposing kernel works on squares of up to this many rows.
  constexpr std::int64_t granularity = 16;
  const bool by_rows = grid.rows >= std::min(grid.columns, granularity * threads);
  const std::int64_t count = by_rows ? grid.rows : grid.columns;
  const std::int64_t size = round_up(divide_up(count, threads), granularity);
  const auto part_count = static_cast<int>(divide_up(count, size));
  const auto prepare = [&](std::int64_t part_size) {
    Grid part = grid;
    (by_rows ? part.rows : part.columns) = part_size;
    KernelPtr kernel = simd::prepare_copy(dtype, part);
    return kernel != nullptr ? std::move(kernel) : portable::prepare_copy(dtype, part);
  };
  return make_kernel(
      [=, full = prepare(size), last = prepare(count - (part_count - 1) * size),
       strides = by_rows ? grid.row_strides : grid.column_strides](Pointers operands) {
        run_in_parallel(part_count, [&](int part) {
          const std::array pointers{operands[0] + part * size * strides[0],
                                    operands[1] + part * size * strides[1]};
          (part + 1 < part_count ? full : last)->run(pointers.data());
        });
      });
}

/// The inputs broadcast to `shape`, with a dense copy of any whose rows a vector cannot load.
Views make_vector_loadable(BlockBuilder& builder, std::span<const View> inputs,
                           const Sizes& shape) {
  int last = static_cast<int>(shape.size()) - 1;
  while (last >= 0 && shape[last] == 1) --last;
  Views views;
  for (const View& input : inputs) {
    const View view = input.broadcast(shape);
    const bool is_loadable = last < 0 || view.strides[last] == 0 || view.strides[last] == 1;
    views.push_back(is_loadable ? view : get_dense_copy(builder, input).broadcast(shape));
  }
  return views;
}

/// `prepare` takes the dtypes of the inputs and then of the output.
void add_elementwise_step(
    BlockBuilder& builder, std::string name, std::span<const View> inputs, const View& output,
    absl::FunctionRef<KernelPtr(std::span<const DType>, const Grid&)> prepare) {
  Views operands = make_vector_loadable(builder, inputs, output.shape);
  operands.push_back(output);
  Views views = coalesce(operands);
  if (views[0].shape.back() < std::min(min_efficient_row_length, output.count()) &&
      output.bytes() <= max_expanded_broadcast_bytes && builder.is_tile()) {
    // A bias that is repeated for the full tile, once and outside the loop, makes it one long row.
    for (View& operand : absl::MakeSpan(operands).first(inputs.size())) {
      if (builder.is_reused(operand) && !operand.try_reshape({operand.count()}))
        operand = get_dense_copy(builder, operand);
    }
    views = coalesce(operands);
  }

  absl::InlinedVector<DType, max_grid_operands> dtypes;
  for (const View& view : views) dtypes.push_back(view.dtype);
  KernelPtr kernel = prepare(dtypes, make_grid(views));
  operands.pop_back();
  StepSpec step{{std::move(name), "simd"},
                loop_over_outer_axes(std::move(kernel), views, 1),
                std::move(operands),
                {output}};
  for (int i = 0; i < std::ssize(inputs); ++i) step.reusable_reads.push_back(i);
  builder.add(std::move(step));
}

}  // namespace

void add_copy(BlockBuilder& builder, const View& source, const View& destination) {
  View from = source.broadcast(destination.shape);
  if (destination.count() == 0 || from == destination) return;
  // In the destination's order, with the source's rows next to the last axis if they run across it.
  Sizes order = get_identity_order(from.rank());
  std::ranges::stable_sort(order, std::greater(),
                           [&](std::int64_t axis) { return std::abs(destination.strides[axis]); });
  Views views = coalesce({from.transposed(order), destination.transposed(order)});
  for (int axis = 0; axis + 1 < views[0].rank(); ++axis) {
    if (views[0].strides[axis] >= 0) continue;
    for (View& view : views) view = view.sliced(axis, view.shape[axis] - 1, view.shape[axis], -1);
  }
  const auto unit_stride_axis = std::ranges::find(views[0].strides, 1) - views[0].strides.begin();
  if (unit_stride_axis < views[0].rank() - 1 && views[0].strides.back() != 0)
    move_axis(views, static_cast<int>(unit_stride_axis), views[0].rank() - 2);

  const int threads = choose_thread_count(builder.threads(), destination.bytes() / 8);
  const Grid grid = make_grid(views);
  KernelPtr kernel = simd::prepare_copy(destination.dtype, grid);
  const bool is_simd = kernel != nullptr;
  if (!is_simd) kernel = portable::prepare_copy(destination.dtype, grid);
  kernel = threads > 1 && views[0].rank() == 2
               ? prepare_parallel_copy(destination.dtype, grid, threads)
               : loop_over_outer_axes(std::move(kernel), views, threads);
  View to = destination;
  from.offset = views[0].offset;
  to.offset = views[1].offset;
  StepSpec step{{"copy", is_simd ? "simd" : "portable"}, std::move(kernel), {from}, {to}};
  step.reusable_reads = {0};
  step.is_copy = true;
  builder.add(std::move(step));
}

void add_fill(BlockBuilder& builder, const Tensor& scalar, const View& destination) {
  add_copy(builder, builder.constant(scalar), destination);
}

void add_blocked_copy(BlockBuilder& builder, const View& source, int axis, const View& destination,
                      int block_axis) {
  const std::int64_t size = destination.shape[axis + 1];
  const std::int64_t full_block_count = source.shape[axis] / size;
  const std::int64_t remainder = source.shape[axis] % size;
  Sizes blocked_shape = source.shape;
  blocked_shape[axis] = size;
  blocked_shape.insert(blocked_shape.begin() + axis, full_block_count);
  Views blocks{source.sliced(axis, 0, full_block_count * size).reshaped(blocked_shape)};
  move_axis(blocks, axis, block_axis);
  add_copy(builder, blocks[0], destination.sliced(block_axis, 0, full_block_count));
  add_copy(builder, source.sliced(axis, full_block_count * size, remainder),
           destination.selected(block_axis, full_block_count).sliced(axis, 0, remainder));
}

View get_dense_copy(BlockBuilder& builder, const View& view) {
  return builder.get_or_create_packed_copy(view, "dense",
                                           [](BlockBuilder& owner, const View& source) {
                                             View copy = owner.allocate(source.dtype, source.shape);
                                             add_copy(owner, source, copy);
                                             return copy;
                                           });
}

View ensure_dense(BlockBuilder& builder, const View& view) {
  return view.is_dense() ? view : get_dense_copy(builder, view);
}

KernelPtr make_map_kernel(ElementwiseOp function, std::span<const DType> inputs, DType result,
                          const Grid& grid) {
  const DType dtype = inputs.back();
  if (const MapFactory prepare = simd::find_map(function, dtype)) return prepare(grid);
  if (KernelPtr kernel =
          function == ElementwiseOp::cast ? simd::prepare_cast(dtype, result, grid) : nullptr)
    return kernel;
  const ContiguousLoop run = function == ElementwiseOp::cast
                                 ? simd::find_cast(dtype, result)
                                 : simd::find_integer_map(function, dtype);
  if (run == nullptr)
    fail(ErrorCode::internal, "there is no kernel for ", get_name(function), " on ", dtype);
  return make_contiguous_map_kernel(run, grid, inputs);
}

void add_map(BlockBuilder& builder, ElementwiseOp function, std::span<const View> inputs,
             const View& output) {
  // Generated code has less overhead for each call and for each short row.
  if (generated::can_generate_code() && is_floating(output.dtype) &&
      generated::is_traceable(function)) {
    generated::MapChain chain{static_cast<int>(inputs.size()), {}};
    generated::ChainNode& node = chain.nodes.emplace_back();
    node.function = function;
    for (int input = 0; input < chain.input_count; ++input) node.operands.push_back(input);
    return add_chain(builder, chain, inputs, output);
  }
  add_elementwise_step(builder, std::string(get_name(function)), inputs, output,
                       [&](std::span<const DType> dtypes, const Grid& grid) {
                         return make_map_kernel(function, dtypes.first(inputs.size()), output.dtype,
                                                grid);
                       });
}

void add_chain(BlockBuilder& builder, const generated::MapChain& chain,
               std::span<const View> inputs, const View& output) {
  add_elementwise_step(builder, chain.format(), inputs, output,
                       [&](std::span<const DType> dtypes, const Grid& grid) {
                         return generated::prepare_chain(chain, dtypes, grid);
                       });
}

void add_reduce(BlockBuilder& builder, ElementwiseOp function, Product product,
                std::span<const View> inputs, const View& output) {
  Sizes shape = output.shape;
  for (const View& input : inputs) {
    std::ranges::transform(expand_to_rank(input.shape, shape.size()), shape, shape.begin(),
                           [](auto a, auto b) { return a == 1 ? b : a; });
  }
  if (engine::product(shape) == 0)
    return add_fill(builder, make_identity(function, output.dtype), output);
  Views operands = make_vector_loadable(builder, inputs, shape);
  // The loops for integers take no broadcast.
  if (!is_floating(output.dtype) && operands[0].is_broadcast())
    operands[0] = get_dense_copy(builder, operands[0]);
  Views views = operands;
  views.push_back(output.broadcast(shape));
  views = coalesce(views);

  // A kernel combines one axis. If there are more, the innermost goes into a temporary.
  const int rank = views[0].rank();
  std::vector<int> reduced;
  for (int axis = 0; axis < rank; ++axis) {
    if (views.back().strides[axis] == 0 && views[0].shape[axis] > 1) reduced.push_back(axis);
  }
  if (reduced.empty()) {
    // A tile of one row leaves nothing to combine.
    const ElementwiseOp multiply =
        product == Product::plain ? ElementwiseOp::multiply : ElementwiseOp::multiply_or_zero;
    return product == Product::none ? add_copy(builder, inputs[0], output)
                                    : add_map(builder, multiply, inputs, output);
  }
  const int axis = reduced.back();
  View written = output;
  Sizes final_shape = views[0].shape;
  for (const int each : reduced) final_shape[each] = 1;
  if (reduced.size() > 1) {
    Sizes partial_shape = views[0].shape;
    partial_shape[axis] = 1;
    written = builder.allocate(output.dtype, partial_shape);
    views.back() = written.broadcast(views[0].shape);
  }
  if (axis < rank - 2) move_axis(views, axis, rank - 2);

  const Reducer reducer{function, output.dtype, axis == rank - 1, product};
  const Grid grid = make_grid(views);
  KernelPtr kernel = simd::prepare_reduce(reducer, grid);
  if (!kernel)
    kernel = make_contiguous_reduce_kernel(simd::find_integer_combiner(function, output.dtype),
                                           reducer, grid);
  const std::string name =
      absl::StrCat("reduce ", get_name(function), product == Product::none ? "" : " of products");
  builder.add(
      {{name, "simd"}, loop_over_outer_axes(std::move(kernel), views, 1), operands, {written}});
  if (reduced.size() > 1)
    add_reduce(builder, function, Product::none, {&written, 1}, output.reshaped(final_shape));
}

}  // namespace gradgraph::engine

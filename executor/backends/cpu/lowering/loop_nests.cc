// Lowering loop nests and scalar scans to generated code.

#include <absl/strings/str_cat.h>

#include <set>

#include "base/fail.h"
#include "base/memory.h"
#include "executor/backends/cpu/kernels/generated/machine_code.h"
#include "executor/backends/cpu/lowering/grid_steps.h"
#include "executor/backends/cpu/lowering/lowering_table.h"
#include "executor/backends/cpu/lowering/scalarizer.h"
#include "executor/runtime/cancellation.h"
#include "executor/runtime/threads.h"

namespace gradgraph::engine {
namespace {

using generated::Dataflow;
using generated::NodeId;
using generated::Statement;

/// Several vectors in each iteration hide the latency of reductions, and amortize calls.
constexpr std::int64_t max_unroll_factor = 4;
constexpr std::int64_t max_unroll_factor_with_calls = 16;
constexpr std::size_t max_unrolled_nodes = 1024;
/// Each chunk of the outermost loop has its own partial results, which are then added pairwise.
constexpr std::int64_t max_chunk_iterations = 128;
constexpr std::int64_t max_partial_result_bytes = 16 << 20;
/// A scan checks for cancellation after this many steps.
constexpr std::int64_t scan_steps_per_call = 4096;
/// Between the threads' scratch areas and accumulators, so that they share no cache line.
constexpr std::int64_t thread_gap_bytes = 128;

/// A range of one loop in which every pad and concatenation reads one input.
struct Segment {
  std::int64_t start;
  std::int64_t count;
  std::int64_t step;
};

DType get_float_dtype(const Program& body) {
  const auto has_f64 = [&](const ValueIds& ids) {
    return std::ranges::any_of(ids, [&](ValueId id) { return body[id].dtype == DType::f64; });
  };
  const bool is_f64 = has_f64({body.outputs.begin(), body.outputs.end()}) ||
                      std::ranges::any_of(body.instructions, [&](const Instruction& instruction) {
                        return has_f64(instruction.inputs) || has_f64(instruction.outputs);
                      });
  return is_f64 ? DType::f64 : DType::f32;
}

/// Its operands are those of a `StreamTable`, and then the scratch area.
struct GeneratedKernel final : Kernel {
  /// How a stream's pointer depends on the position of a call, in bytes.
  struct Pointer {
    std::size_t operand;
    std::int64_t per_index = 0;
    std::int64_t per_chunk = 0;
    std::int64_t per_thread = 0;
  };

  void run(Pointers operands) const override {
    if (threads == 1) return run_chunks(operands, 0, {0, chunk_count});
    run_in_parallel(threads, [&](int thread) {
      run_chunks(operands, thread, get_partition_range(chunk_count, thread, threads));
    });
  }

  void run_chunks(Pointers operands, int thread, Range chunks) const {
    std::byte* const scratch = operands[scratch_operand] + thread * thread_bytes;
    for (std::int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      if (is_scan && chunk > 0) check_cancellation();
      for (std::size_t i = 0; i < segments.size(); ++i) {
        const auto [begin, end] = chunk_count == 1
                                      ? Range{0, segments[i].count}
                                      : get_partition_range(segments[i].count, chunk, chunk_count);
        if (begin == end) continue;
        const std::int64_t index = begin * segments[i].step;
        auto** next = as<std::byte*>(scratch);
        for (const Pointer& pointer : pointers)
          *next++ = operands[pointer.operand] + index * pointer.per_index +
                    chunk * pointer.per_chunk + thread * pointer.per_thread;
        code.functions[i](scratch, end - begin);
      }
    }
  }

  generated::MachineCode code;
  /// Of the outermost loop, one for each function.
  std::vector<Segment> segments;
  std::vector<Pointer> pointers;
  std::int64_t chunk_count = 1;
  int threads = 1;
  bool is_scan = false;
  std::size_t scratch_operand = 0;
  std::int64_t thread_bytes = 0;
};

/// `buffer_strides` has the strides per chunk and per thread of the buffers that have any.
void add_generated_step(BlockBuilder& builder, std::string name,
                        std::unique_ptr<GeneratedKernel> kernel, StreamTable table,
                        const HashMap<int, LoopStrides>& buffer_strides = {}) {
  for (const generated::Stream& stream : table.streams) {
    const auto found = buffer_strides.find(table.operands[stream.operand].buffer);
    const LoopStrides strides = found == buffer_strides.end() ? LoopStrides() : found->second;
    kernel->pointers.push_back({stream.operand, stream.strides.empty() ? 0 : stream.strides[0],
                                strides.per_segment, strides.per_thread});
  }
  kernel->scratch_operand = table.operands.size();
  kernel->thread_bytes = round_up(kernel->code.scratch_bytes, thread_gap_bytes) + thread_gap_bytes;
  const View scratch = builder.scratch(kernel->threads * kernel->thread_bytes);
  StepLabel label(std::move(name), kernel->threads > 1
                                       ? absl::StrCat("generated, ", kernel->threads, " threads")
                                       : "generated");
  StepSpec step{std::move(label), std::move(kernel), std::move(table.operands), {scratch}};
  for (int i = 0; i < std::ssize(table.is_written); ++i) {
    if (table.is_written[i]) step.modified_read_indices.push_back(i);
  }
  builder.add(std::move(step));
}

class NestLowering {
 public:
  NestLowering(BlockBuilder& builder, const BufferizedInstruction& nest)
      : builder_(builder),
        nest_(nest),
        body_(nest.instruction.loop->bodies[0]),
        layout_(LoopNestLayout::unpack(nest.instruction.attributes)),
        loop_count_(static_cast<int>(layout_.extents.size())),
        dtype_(get_float_dtype(body_)),
        lane_count_(generated::vector_bytes / size_of(dtype_)),
        table_(loop_count_),
        starts_(loop_count_) {}

  void run() {
    auto kernel = std::make_unique<GeneratedKernel>();
    find_outputs();
    const auto nodes = (loop_count_ == 0 ? Statement() : make_block(1)).nodes;
    const std::int64_t call_count =
        std::ranges::count(nodes, generated::Operation::call, &generated::DataflowNode::operation);
    unroll_factor_ = call_count > 0 ? max_unroll_factor_with_calls : max_unroll_factor;
    while (unroll_factor_ > 1 && nodes.size() * unroll_factor_ > max_unrolled_nodes)
      unroll_factor_ /= 2;
    kernel->segments = loop_count_ == 0 ? std::vector<Segment>{{0, 1, 1}} : split_loop(0);
    // Threads are chosen as for a copy of one value, so that a grid's parts stay in their cores'
    // caches. Arithmetic, at half a cycle for each node and 30 for a call, must amortize moving
    // them.
    constexpr std::int64_t data_movement_penalty = 4;
    const std::int64_t point_count = product(layout_.extents);
    const std::int64_t cycles =
        point_count / lane_count_ * (std::ssize(nodes) / 2 + 30 * call_count);
    kernel->threads = choose_thread_count(
        builder_.threads(),
        std::max(point_count * size_of(dtype_) / 8, cycles / data_movement_penalty));
    kernel->chunk_count = choose_chunk_count(*kernel);
    table_ = StreamTable(loop_count_);
    const HashMap<int, LoopStrides> strides = allocate_partial_results(*kernel);

    std::vector<std::vector<Statement>> functions;
    for (const Segment& segment : kernel->segments)
      functions.push_back(loop_count_ == 0 ? std::vector{make_block(1)} : make_loop(0, segment));
    kernel->code = generated::generate_code(dtype_, table_.streams, functions);
    add_generated_step(builder_,
                       absl::StrCat("loop nest of ", body_.instructions.size(), " over ",
                                    format_list(layout_.extents)),
                       std::move(kernel), std::move(table_), strides);
    for (std::size_t i = 0; i < outputs_.size(); ++i) finish_output(outputs_[i], nest_.outputs[i]);
  }

 private:
  struct Output {
    ValueId id;
    Sizes loop_axes;
    /// What the code writes: the output, or the first chunk's partial results.
    View target;
    /// `none` unless it is reduced along a loop.
    ElementwiseOp combiner = ElementwiseOp::none;
    bool is_reduced_along_outermost = false;
    bool is_reduced_along_lanes = false;
    /// For each chunk, with the axes in `order`, so that vectors are contiguous.
    std::optional<View> partial_results{};
    Sizes order{};
  };

  void find_outputs() {
    for (std::size_t i = 0; i < body_.outputs.size(); ++i) {
      const ValueId id = body_.outputs[i];
      Output output{
          id, std::ranges::find(layout_.loop_axes, id, &std::pair<ValueId, Sizes>::first)->second,
          nest_.outputs[i]};
      for (std::size_t axis = 0; axis < output.loop_axes.size(); ++axis) {
        const std::int64_t loop = output.loop_axes[axis];
        if (loop == unrolled_axis || body_[id].shape[axis] > 1) continue;
        output.combiner = body_.instructions[body_[id].producer].function;
        output.is_reduced_along_outermost |= loop == 0;
        output.is_reduced_along_lanes |= loop == loop_count_ - 1;
      }
      if (output.is_reduced_along_lanes) accumulator_count_ += std::ssize(get_indices(output));
      outputs_.push_back(std::move(output));
    }
  }

  std::int64_t choose_chunk_count(const GeneratedKernel& kernel) const {
    std::int64_t partial_bytes = 0;
    for (const Output& output : outputs_)
      partial_bytes += output.is_reduced_along_outermost ? output.target.bytes() : 0;
    if (partial_bytes == 0) return kernel.threads;
    const std::int64_t iteration_count =
        std::ranges::max(kernel.segments, {}, &Segment::count).count;
    return round_up(std::clamp<std::int64_t>(max_partial_result_bytes / partial_bytes, 1,
                                             divide_up(iteration_count, max_chunk_iterations)),
                    kernel.threads);
  }

  HashMap<int, LoopStrides> allocate_partial_results(const GeneratedKernel& kernel) {
    HashMap<int, LoopStrides> strides;
    for (Output& output : outputs_) {
      if (output.combiner == ElementwiseOp::none) continue;
      View filled = output.target;
      const auto lane_axis = static_cast<int>(std::ranges::find(output.loop_axes, loop_count_ - 1) -
                                              output.loop_axes.begin());
      const std::int64_t chunk_count = output.is_reduced_along_outermost ? kernel.chunk_count : 1;
      if (chunk_count > 1 || filled.strides[lane_axis] > 1) {
        output.order = get_order_with_last_axis(filled.rank(), lane_axis);
        Sizes shape = permute(filled.shape, output.order);
        shape.insert(shape.begin(), chunk_count);
        output.partial_results = filled = builder_.allocate(dtype_, shape);
        output.target = filled.selected(0, 0).transposed(invert_order(output.order));
        strides[filled.buffer].per_segment = chunk_count > 1 ? output.target.bytes() : 0;
      }
      add_fill(builder_, make_identity(output.combiner, dtype_), filled);
    }
    if (accumulator_count_ > 0) {
      const std::int64_t row_count =
          accumulator_count_ + thread_gap_bytes / generated::vector_bytes;
      accumulators_ =
          builder_.allocate(dtype_, {kernel.threads, row_count, lane_count_}).selected(0, 0);
      strides[accumulators_.buffer].per_thread = accumulators_.bytes();
    }
    return strides;
  }

  void finish_output(const Output& output, const View& destination) {
    if (!output.partial_results) return;
    const View target = destination.transposed(output.order);
    const View result = target.is_dense() ? target : builder_.allocate(dtype_, target.shape);
    add_reduce(builder_, output.combiner, Product::none, {&*output.partial_results, 1},
               result.reshaped(expand_to_rank(result.shape, result.rank() + 1)));
    add_copy(builder_, result, target);
  }

  std::vector<Segment> split_loop(int loop) const {
    std::set<std::int64_t> boundaries{layout_.extents[loop]};
    for (const auto& [id, axes] : layout_.loop_axes) {
      const Sizes indices =
          get_boundaries(body_, body_.instructions[body_[id].producer],
                         static_cast<int>(std::ranges::find(axes, loop) - axes.begin()));
      boundaries.insert(indices.begin(), indices.end());
    }
    const Sizes steps =
        loop == loop_count_ - 1
            ? Sizes{unroll_factor_ * lane_count_,
                    std::min(unroll_factor_, max_unroll_factor) * lane_count_, lane_count_, 1}
            : Sizes{1};
    std::vector<Segment> segments;
    std::int64_t start = 0;
    for (const std::int64_t end : boundaries) {
      for (const std::int64_t step : steps) {
        const std::int64_t count = (end - start) / step;
        if (count > 0) segments.push_back({start, count, step});
        start += count * step;
      }
    }
    return segments;
  }

  /// For the outermost loop one segment, and for the others all.
  std::vector<Statement> make_loop(int loop, std::optional<Segment> only_segment = std::nullopt) {
    const bool is_innermost = loop == loop_count_ - 1;
    const bool has_accumulators = is_innermost && accumulator_count_ > 0;
    std::vector<Statement> statements;
    if (has_accumulators) statements.push_back(make_accumulator_reset());
    for (const Segment& segment : only_segment ? std::vector{*only_segment} : split_loop(loop)) {
      starts_[loop] = segment.start;
      statements.push_back(
          {.body = is_innermost ? std::vector{make_block(segment.step)} : make_loop(loop + 1),
           .axis = loop,
           .count = segment.count,
           .step = segment.step});
    }
    if (has_accumulators) statements.push_back(make_accumulator_flush());
    return statements;
  }

  /// The output's elements at the start of the current segments, and `lane` further.
  std::vector<ElementIndex> get_indices(const Output& output, std::int64_t lane = 0) const {
    ElementIndex first;
    for (const std::int64_t loop : output.loop_axes)
      first.push_back(
          {loop == unrolled_axis ? 0 : starts_[loop] + (loop == loop_count_ - 1 ? lane : 0), loop});
    return enumerate_unrolled_indices(first, body_[output.id].shape);
  }

  /// memory = combiner(memory, term)
  void add_update(Dataflow& dataflow, ElementwiseOp combiner, const View& view,
                  const ElementIndex& index, NodeId term) {
    if (combiner != ElementwiseOp::none)
      term = dataflow.add_map(
          combiner, dtype_,
          {dataflow.add(table_.make_access(view, index)), term, generated::no_node});
    dataflow.add(table_.make_access(view, index, term));
  }

  /// The code for `width` consecutive indices of the innermost loop.
  Statement make_block(std::int64_t width) {
    Scalarizer scalarizer(builder_, body_, nest_.inputs, dtype_, table_);
    Dataflow& dataflow = scalarizer.get_dataflow();
    std::vector<std::vector<NodeId>> terms(accumulator_count_);
    std::vector<ElementwiseOp> combiners(accumulator_count_);
    for (std::int64_t lane = 0; lane < width; lane += lane_count_) {
      std::size_t accumulator = 0;
      for (const Output& output : outputs_) {
        for (const ElementIndex& index : get_indices(output, lane)) {
          const NodeId value = scalarizer.evaluate(output.id, index);
          if (output.is_reduced_along_lanes) {
            combiners[accumulator] = output.combiner;
            terms[accumulator++].push_back(value);
          } else {
            add_update(dataflow, output.combiner, output.target, index, value);
          }
        }
      }
    }
    for (std::int64_t i = 0; i < accumulator_count_; ++i) {
      const NodeId term = dataflow.add_reduction(combiners[i], terms[i]);
      const NodeId total =
          dataflow.add_map(combiners[i], dtype_,
                           {dataflow.add(make_accumulator_access(i, 0)), term, generated::no_node});
      dataflow.add(make_accumulator_access(i, 0, total));
    }
    return {dataflow.schedule(), width > 1};
  }

  /// An accumulator is one vector, which the loops do not advance.
  generated::DataflowNode make_accumulator_access(std::int64_t accumulator, std::int64_t lane,
                                                  NodeId stored = generated::no_node) {
    generated::DataflowNode access =
        table_.make_access(accumulators_, {{accumulator}, {lane}}, stored);
    table_.streams[access.stream].has_fixed_vectors = true;
    return access;
  }

  template <class Visit>
  void for_each_accumulator(const Visit& visit) const {
    std::int64_t accumulator = 0;
    for (const Output& output : outputs_) {
      if (!output.is_reduced_along_lanes) continue;
      for (const ElementIndex& index : get_indices(output)) visit(accumulator++, output, index);
    }
  }

  Statement make_accumulator_reset() {
    Dataflow dataflow(dtype_);
    for_each_accumulator([&](std::int64_t accumulator, const Output& output, const ElementIndex&) {
      const auto identity = make_identity(output.combiner, dtype_).item<double>();
      dataflow.add(make_accumulator_access(accumulator, 0, dataflow.add_number(identity)));
    });
    return {dataflow.schedule(), true};
  }

  Statement make_accumulator_flush() {
    Dataflow dataflow(dtype_);
    for_each_accumulator(
        [&](std::int64_t accumulator, const Output& output, const ElementIndex& index) {
          std::vector<NodeId> lanes(lane_count_);
          for (std::int64_t lane = 0; lane < lane_count_; ++lane)
            lanes[lane] = dataflow.add(make_accumulator_access(accumulator, lane));
          add_update(dataflow, output.combiner, output.target, index,
                     dataflow.add_reduction(output.combiner, lanes));
        });
    return {dataflow.schedule()};
  }

  BlockBuilder& builder_;
  const BufferizedInstruction& nest_;
  const Program& body_;
  LoopNestLayout layout_;
  int loop_count_;
  DType dtype_;
  std::int64_t lane_count_;
  StreamTable table_;
  /// Of the segments whose code is being made.
  Sizes starts_;
  std::int64_t unroll_factor_ = 1;
  std::vector<Output> outputs_;
  /// One for each unrolled element of the outputs that are reduced along the innermost loop.
  std::int64_t accumulator_count_ = 0;
  /// A placeholder until the thread count is chosen.
  View accumulators_ = View::dense(-1, DType::f32, {1, 1});
};

/// Each carry is stored in its output buffer, which each step reads first and writes last.
void lower_scalar_scan(BlockBuilder& builder, const BufferizedInstruction& scan) {
  const Loop& loop = *scan.instruction.loop;
  const Program& body = loop.bodies[0];
  const auto move_steps_first = [&](const View& view, int axis) {
    if (axis == unsplit_axis) return view;
    Sizes order = get_identity_order(view.rank());
    std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
    const View moved = view.transposed(order);
    return loop.reverse ? moved.sliced(0, loop.count - 1, loop.count, -1) : moved;
  };
  std::vector<View> inputs;
  for (std::size_t i = 0; i < scan.inputs.size(); ++i) {
    if (i < loop.carries) add_copy(builder, scan.inputs[i], scan.outputs[i]);
    inputs.push_back(i < loop.carries ? scan.outputs[i]
                                      : move_steps_first(scan.inputs[i], loop.input_axes[i]));
  }
  const DType dtype = get_float_dtype(body);
  StreamTable table(1);
  Scalarizer scalarizer(builder, body, inputs, dtype, table);
  Dataflow& dataflow = scalarizer.get_dataflow();
  std::vector<generated::DataflowNode> carry_stores;
  for (std::size_t i = 0; i < scan.outputs.size(); ++i) {
    const View target = move_steps_first(scan.outputs[i], loop.output_axes[i]);
    const Sizes& shape = body[body.outputs[i]].shape;
    for (ElementIndex& index : enumerate_unrolled_indices(ElementIndex(shape.size()), shape)) {
      const NodeId value = scalarizer.evaluate(body.outputs[i], index);
      if (i < loop.carries) {
        carry_stores.push_back(
            table.make_access(target, index, dataflow.add(generated::Operation::copy, value)));
      } else {
        index.insert(index.begin(), {.loop = 0});
        dataflow.add(table.make_access(target, index, value));
      }
    }
  }
  for (const generated::DataflowNode& store : carry_stores) dataflow.add(store);
  std::vector<Statement> function(1);
  function[0].body.push_back({dataflow.schedule(carry_stores.size())});
  auto kernel = std::make_unique<GeneratedKernel>();
  kernel->code = generated::generate_code(dtype, table.streams, {&function, 1});
  kernel->segments = {{0, loop.count, 1}};
  kernel->chunk_count = divide_up(loop.count, scan_steps_per_call);
  kernel->is_scan = true;
  add_generated_step(builder, absl::StrCat("scan of ", loop.count, " steps"), std::move(kernel),
                     std::move(table));
}

}  // namespace

void lower_generated(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  if (bufferized.instruction.is(scalar_scan)) return lower_scalar_scan(builder, bufferized);
  NestLowering(builder, bufferized).run();
}

}  // namespace gradgraph::engine

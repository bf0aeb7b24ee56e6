// Running the kernel that an op defines.

#include "base/fail.h"
#include "base/kernel_threads.h"
#include "executor/backends/cpu/lowering/grid_steps.h"
#include "executor/backends/cpu/lowering/lowering_table.h"
#include "executor/runtime/threads.h"
#include "graph/differential_function.h"

namespace gradgraph::engine {
namespace {

class CallKernel final : public Kernel {
 public:
  CallKernel(const Instruction& instruction, const Views& operands, int threads)
      : op_(instruction.op),
        error_context_(instruction.error_context),
        input_count_(instruction.inputs.size()),
        batch_sizes_(instruction.attributes.begin() + 2, instruction.attributes.end()) {
    const auto batch_rank = static_cast<std::size_t>(instruction.attributes[0]);
    call_count_ = product(absl::MakeSpan(operands[0].shape).first(batch_rank));
    std::int64_t bytes = 0;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const View& view = operands[i];
      const bool is_batched = std::cmp_less(i, instruction.attributes[1]) || i >= input_count_;
      const Sizes& sizes =
          sizes_.emplace_back(view.shape.begin() + (is_batched ? batch_rank : 0), view.shape.end());
      arrays_.push_back({view.dtype, sizes, static_cast<std::size_t>(product(sizes))});
      strides_.push_back(is_batched ? product(sizes) * size_of(view.dtype) : 0);
      bytes += view.bytes();
    }
    threads_ =
        call_count_ > 1
            ? choose_thread_count(
                  threads, bytes * get_lowering_rule(instruction).relative_cost_per_byte / 32)
            : 1;
    threads_per_call_ = threads_ == 1 ? threads : 1;
  }

  void run(Pointers operands) const override {
    try {
      const ScopedKernelThreads lent_threads(threads_per_call_, run_in_parallel);
      if (threads_ == 1) return run_calls(operands, {0, call_count_});
      run_in_parallel(threads_, [&](int part) {
        run_calls(operands, get_partition_range(call_count_, part, threads_));
      });
    } catch (const Error& error) {
      fail(error.code(), *error_context_, ": ", error.what());
    }
  }

 private:
  using Arrays = absl::InlinedVector<Array, 8>;

  void run_calls(Pointers operands, Range calls) const {
    Arrays arrays = arrays_;
    const KernelCall call{
        std::span(arrays).first(input_count_).subspan(batch_sizes_.empty() ? 0 : 1),
        std::span(arrays).subspan(input_count_), *op_};
    for (std::int64_t index = calls.begin; index < calls.end; ++index) {
      for (std::size_t i = 0; i < arrays.size(); ++i)
        arrays[i].data = operands[i] + index * strides_[i];
      try {
        op_->function->kernel(call);
      } catch (const Error& error) {
        if (batch_sizes_.empty()) throw;
        fail(error.code(), error.what(), ", at index ",
             format_list(unravel_index(arrays[0].values<std::int64_t>()[0])), " of the batch");
      }
    }
  }

  Sizes unravel_index(std::int64_t flat_index) const {
    Sizes index(batch_sizes_.size());
    for (std::size_t axis = index.size(); axis-- > 0; flat_index /= batch_sizes_[axis])
      index[axis] = flat_index % batch_sizes_[axis];
    return index;
  }

  std::shared_ptr<const Node> op_;
  std::shared_ptr<const std::string> error_context_;
  std::size_t input_count_;
  /// Of the whole batch, if the first input holds each call's flat index in it for error messages.
  Sizes batch_sizes_;
  std::int64_t call_count_ = 1;
  int threads_ = 1;
  int threads_per_call_ = 1;
  std::deque<Sizes> sizes_;
  Arrays arrays_;
  Sizes strides_;
};

}  // namespace

void lower_custom_call(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  Views reads;
  for (const View& input : bufferized.inputs) reads.push_back(ensure_dense(builder, input));
  Views operands = reads;
  operands.insert(operands.end(), bufferized.outputs.begin(), bufferized.outputs.end());
  // Such a kernel may have side effects.
  builder.add(
      {.label = {bufferized.instruction.op->function->name, "the op's own"},
       .kernel = std::make_unique<CallKernel>(bufferized.instruction, operands, builder.threads()),
       .reads = std::move(reads),
       .writes = {bufferized.outputs.begin(), bufferized.outputs.end()},
       .is_repeatable = false});
}

void lower_host_callback(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  Views reads;
  for (const View& input : bufferized.inputs) reads.push_back(ensure_dense(builder, input));
  HostCallback callback = bufferized.instruction.primitive->prepare_callback(bufferized);
  builder.add({.label = {std::move(callback.label), std::move(callback.library)},
               .kernel = make_kernel(std::move(callback.run)),
               .reads = std::move(reads),
               .writes = {bufferized.outputs.begin(), bufferized.outputs.end()},
               .is_repeatable = false});
}

}  // namespace gradgraph::engine

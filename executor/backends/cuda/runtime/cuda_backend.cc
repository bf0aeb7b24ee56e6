#include "executor/backends/cuda/runtime/cuda_backend.h"

#include "executor/backends/cuda/lowering/lowering.h"
#include "executor/backends/cuda/passes/ir_passes.h"
#include "executor/backends/cuda/passes/step_passes.h"
#include "executor/backends/cuda/runtime/cuda_executable.h"
#include "executor/backends/cuda/runtime/gpu_memory.h"
#include "executor/passes/pipeline.h"

namespace gradgraph::engine::cuda {
namespace {

Steps lower_program(const Program& program, LoweringContext& context) {
  const CompileOptions& options = context.options;
  const auto add_buffer = [&](ValueId id, Buffer buffer) {
    buffer.bytes = program[id].bytes();
    return View::dense(context.resources.add_buffer(std::move(buffer)), program[id].dtype,
                       program[id].shape);
  };
  std::vector<View> inputs;
  for (const InputBinding& binding : options.inputs) {
    inputs.push_back(
        add_buffer(program.inputs[inputs.size()],
                   {.kind = binding.feed >= 0 ? BufferKind::feed : BufferKind::parameter,
                    .index = binding.feed,
                    .address = binding.address}));
  }
  std::vector<View> destinations;
  for (std::size_t i = 0; i < program.outputs.size() - program.update_count; ++i)
    destinations.push_back(
        add_buffer(program.outputs[i], {.kind = BufferKind::result, .index = static_cast<int>(i)}));
  for (const std::size_t input : options.updated_inputs)
    context.resources.buffers[destinations.emplace_back(inputs[input]).buffer].is_updated = true;
  return Lowering::lower(context, program, inputs, destinations);
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}

  DeviceMemory* get_device_memory() override { return &memory_; }

  std::unique_ptr<Executable> compile(Program program, const CompileOptions& options) override {
    const bool uses_bf16 = options.mixed_precision && gpu_->get_properties().has_bf16;
    run_passes(
        {Pass{"expand_attention", true, [&](Program& each) { expand_attention(each, uses_bf16); }},
         Pass{"fold_biases", options.optimize, fold_biases},
         Pass{"insert_bf16_casts", uses_bf16, insert_bf16_casts}},
        program);
    Resources resources;
    LoweringContext context{*gpu_, options, resources};
    Steps main = lower_program(program, context);
    Steps initialization = extract_initialization(main, resources);
    if (options.optimize) {
      for (Steps* steps : {&initialization, &main}) merge_tasks(*steps, resources);
      remove_dead_stores(initialization, main, resources);
    }
    return make_executable(
        make_launch_plan(initialization, main, std::move(resources), *gpu_, options), options,
        *gpu_, memory_);
  }

 private:
  std::shared_ptr<Gpu> gpu_;
  GpuMemory memory_{*gpu_};
};

}  // namespace

std::unique_ptr<Backend> create_backend(std::shared_ptr<Gpu> gpu) {
  return std::make_unique<CudaBackend>(std::move(gpu));
}

}  // namespace gradgraph::engine::cuda

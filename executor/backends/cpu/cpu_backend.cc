// The CPU back end: its passes, and lowering to steps on oneDNN and Highway.

#include "base/memory.h"
#include "executor/backends/cpu/kernels/onednn/onednn.h"
#include "executor/backends/cpu/lowering/lower.h"
#include "executor/backends/cpu/passes/cpu_passes.h"
#include "executor/backends/cpu/passes/loop_nest.h"
#include "executor/backends/cpu/passes/single_step_passes.h"
#include "executor/backends/cpu/runtime/cpu_executable.h"
#include "executor/memory/rematerialization.h"
#include "executor/passes/pipeline.h"

namespace gradgraph::engine {
namespace {

void bind_and_lower(BlockBuilder& builder, const Program& program, const CompileOptions& options) {
  std::vector<bool> is_updated(program.inputs.size());
  for (const std::size_t input : options.updated_inputs) is_updated[input] = true;
  std::vector<View> inputs;
  for (std::size_t i = 0; i < program.inputs.size(); ++i) {
    const Value& value = program[program.inputs[i]];
    const InputBinding& binding = options.inputs[i];
    inputs.push_back(builder.bind(value.dtype, value.shape, binding.address,
                                  binding.feed < 0 && !is_updated[i]));
  }
  std::vector<View> destinations;
  for (std::size_t i = 0; i < program.outputs.size() - program.update_count; ++i) {
    const Value& value = program[program.outputs[i]];
    destinations.push_back(
        builder.bind(value.dtype, value.shape, nullptr, /*is_run_invariant=*/false));
  }
  for (const std::size_t input : options.updated_inputs) destinations.push_back(inputs[input]);
  lower(builder, program, inputs, destinations);
}

class CpuBackend final : public Backend {
 public:
  DeviceMemory* get_device_memory() override { return nullptr; }

  std::unique_ptr<Executable> compile(Program program, const CompileOptions& requested) override {
    CompileOptions options = requested;
    if (options.optimize) options.threads = choose_program_thread_count(program, options.threads);
    run_passes(
        {Pass{"convert_pointwise_convolutions", options.optimize, convert_pointwise_convolutions},
         Pass{"select_gemvs", options.optimize,
              [&](Program& each) { select_gemvs(each, options.updated_inputs); }},
         Pass{"select_bf16_gathers", options.optimize, select_bf16_gathers},
         Pass{"select_in_place_scatters", options.optimize,
              [&](Program& each) { select_in_place_scatters(each, options.updated_inputs); }},
         Pass{"fuse_loop_nests", options.optimize,
              [](Program& each) { fuse_loop_nests(each, /*is_loop_body=*/false); }},
         Pass{"tile", options.optimize, [&](Program& each) { tile_program(each, options); }},
         Pass{"fuse_adjacent_instructions", options.optimize, fuse_adjacent_instructions},
         Pass{"fuse_chains", options.optimize, fuse_chains}},
        program);
    Schedule schedule;
    plan_within_memory_limit(options.memory_limit, [&](double fraction) {
      BlockBuilder builder(options.threads, {options.mixed_precision && onednn::has_bf16(),
                                             fraction, options.check_memory});
      bind_and_lower(builder, program, options);
      if (options.memory_limit == 0) program = {};  // Lowers the peak memory of planning.
      schedule = builder.finish();
      return schedule.arena_bytes + schedule.invariant_bytes;
    });
    return std::make_unique<CpuExecutable>(std::move(schedule), std::move(options));
  }
};

}  // namespace

void run_once(const Executable& executable, ListView<Feed> feeds, ListView<Tensor> results) {
  const std::shared_ptr<std::byte> arena = allocate(executable.get_footprint().arena_bytes);
  const std::unique_ptr<Executable::Workspace> workspace = executable.create_workspace();
  workspace->initialize(arena.get());
  workspace->run(arena.get(), feeds, results, nullptr);
}

Backend& get_cpu_backend() {
  static auto* const backend = new CpuBackend;
  return *backend;
}

}  // namespace gradgraph::engine

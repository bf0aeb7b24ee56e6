#include "executor/runtime/bound_program.h"

#include "executor/passes/pipeline.h"
#include "graph/graph_data.h"

namespace gradgraph::engine {

BoundProgram::BoundProgram(Graph graph, Specialized specialized, ListView<Feed> feeds,
                           Backend& backend, std::shared_ptr<PlanMemory> plan_memory,
                           const ExecutorOptions& options)
    : graph_(std::move(graph)),
      memory_(backend.get_device_memory()),
      ranks_(options.ranks.get()),
      plan_memory_(std::move(plan_memory)) {
  ParameterStorage& storage = GraphData::of(graph_).parameters;
  Program& program = specialized.program;
  CompileOptions compile_options{.updated_inputs = specialized.updated_inputs,
                                 .memory = plan_memory_,
                                 .threads = options.threads,
                                 .optimize = options.optimize,
                                 .mixed_precision = options.mixed_precision,
                                 .memory_limit = options.memory_limit,
                                 .check_memory = options.check_memory};
  HashMap<int, int> feed_indices;
  for (int i = 0; i < std::ssize(feeds); ++i) feed_indices[feeds[i].placeholder.index()] = i;
  std::vector<ValueId> fed_values;
  for (std::size_t i = 0; i < specialized.inputs.size(); ++i) {
    const Variable& input = specialized.inputs[i];
    InputBinding& binding = compile_options.inputs.emplace_back();
    if (input.kind() == VariableKind::placeholder) {
      binding.feed = feed_indices.at(input.index());
      fed_values.push_back(program.inputs[i]);
    } else {
      const absl::ReaderMutexLock lock(storage.get_mutex());
      ParameterStorage::Parameter& parameter =
          *parameters_.emplace_back(&storage.get_parameter(GraphData::get_data(input).value));
      binding = {.address = storage.get_address(parameter, memory_), .version = &parameter.version};
    }
  }
  for (const std::size_t input : specialized.updated_inputs)
    updated_parameters_.push_back(
        &storage.get_parameter(GraphData::get_data(specialized.inputs[input]).value));
  for (std::size_t i = 0; i < program.outputs.size() - program.update_count; ++i)
    result_types_.push_back(get_type(program[program.outputs[i]]));

  run_common_passes(program, {options.optimize, ranks_, fed_values});
  executable_ = backend.compile(std::move(program), compile_options);
  footprint_ = executable_->get_footprint();
}

void BoundProgram::run_into(ListView<Tensor> results, ListView<Feed> feeds,
                            Profile* profile) const {
  const auto pooled = workspaces_.acquire(
      [&] { return std::make_unique<PooledWorkspace>(executable_->create_workspace()); });
  ParameterStorage& storage = GraphData::of(graph_).parameters;
  const auto run_locked = [&] {
    const auto arena = plan_memory_->acquire_arena(footprint_.arena_bytes);
    if (pooled->version != storage.get_version()) {
      pooled->version.reset();
      storage.synchronize(parameters_, memory_);
      pooled->workspace->initialize(arena->data.get());
      pooled->version = storage.get_version();
    }
    try {
      pooled->workspace->run(arena->data.get(), feeds, results, profile);
    } catch (...) {
      if (ranks_ != nullptr) ranks_->abandon_run();
      throw;
    }
  };
  if (updated_parameters_.empty()) {
    const absl::ReaderMutexLock lock(storage.get_mutex());
    return run_locked();
  }
  const absl::MutexLock lock(storage.get_mutex());
  run_locked();
  storage.record_write(updated_parameters_, memory_);
  // No run-invariant value depends on a parameter that this program writes.
  pooled->version = storage.get_version();
}

std::vector<Tensor> BoundProgram::run(ListView<Feed> feeds, Profile* profile) const {
  std::vector<Tensor> results;
  results.reserve(result_types_.size());
  for (const TensorType& type : result_types_)
    results.push_back(Tensor::uninitialized(type.shape, type.dtype));
  run_into(results, feeds, profile);
  return results;
}

}  // namespace gradgraph::engine

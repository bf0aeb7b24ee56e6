// Instructions that have only a host kernel.

#include "executor/backends/cuda/lowering/lowering.h"
#include "executor/frontend/translate.h"
#include "graph/differential_function.h"

namespace gradgraph::engine::cuda {

void lower_on_host(Lowering& lowering, const Instruction& instruction) {
  Call call{
      instruction.op ? instruction.op->function->name : std::string(instruction.primitive->name),
      "on the host",
      {},
      {}};
  Program program;
  CompileOptions options{.threads = lowering.get_context().options.threads, .optimize = false};
  Instruction copy = instruction;
  for (ValueId& id : copy.inputs) {
    const Value& value = lowering[id];
    const DType dtype = get_compute_dtype(value.dtype);
    call.reads.push_back(
        dtype == value.dtype
            ? lowering.get_dense_view(id)
            : lowering.materialize({make_cast(lowering.get_formula(id).expr, dtype), value.shape}));
    options.inputs.push_back({.feed = static_cast<int>(program.inputs.size())});
    id = program.add_input(dtype, value.shape);
  }
  for (ValueId& id : copy.outputs) {
    const View& result = call.writes.emplace_back(
        lowering.allocate(get_compute_dtype(lowering[id].dtype), lowering[id].shape));
    id = program.outputs.emplace_back(program.add_value(result.dtype, result.shape));
  }
  program.append(std::move(copy));
  call.host_executable = get_cpu_backend().compile(std::move(program), options);
  const std::vector<View> results = call.writes;
  lowering.add_step(std::move(call));
  for (std::size_t i = 0; i < results.size(); ++i) {
    const ValueId id = instruction.outputs[i];
    lowering.define(
        id, Formula{make_cast(make_load(results[i]), lowering[id].dtype), results[i].shape});
  }
}

}  // namespace gradgraph::engine::cuda

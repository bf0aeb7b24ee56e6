#include "executor/runtime/shape_work_limit.h"

#include <cmath>

#include "base/fail.h"
#include "executor/ir/primitive.h"
#include "executor/ir/window.h"
#include "executor/runtime/backend.h"
#include "graph/graph_data.h"

namespace gradgraph::engine {
namespace {

// One operation is an element of a vector loop, or a multiply-add.
constexpr double base_allowance = 1 << 28;
constexpr double allowance_per_node = 1 << 16;
constexpr double allowance_per_byte = 256;
constexpr double base_memory_bytes = 1 << 30;
constexpr double memory_per_byte = 32;
/// Feeds may be synthesized from the shapes that a file declares.
constexpr double max_counted_feed_bytes = 64 << 20;
/// The cost of starting a step, or of one element of a scalar kernel.
constexpr double scalar_operation_cost = 64;
/// The cost of compiling an instruction, or of one element of polygamma or fmod at their slowest.
constexpr double slow_operation_cost = 1024;

/// Empty axes count as 1, since a kernel may still iterate over the others.
double count_elements(absl::Span<const std::int64_t> shape) {
  double count = 1;
  for (const std::int64_t size : shape)
    count *= static_cast<double>(std::max<std::int64_t>(size, 1));
  return count;
}

double count_operations(const Program& program);

double count_operations(const Program& program, const Instruction& instruction) {
  // Of the views, only a reshape may have to copy.
  if (instruction.primitive->view != nullptr && !instruction.is(primitives::reshape)) return 0;
  double elements = 1;
  for (const ValueIds* ids : {&instruction.inputs, &instruction.outputs}) {
    for (const ValueId id : *ids) elements = std::max(elements, count_elements(program[id].shape));
  }
  if (instruction.loop) {
    double iteration = 0;
    for (const Program& body : instruction.loop->bodies)
      iteration = std::max(iteration, count_operations(body));
    return elements * static_cast<double>(instruction.outputs.size()) +
           iteration * static_cast<double>(instruction.loop->count);
  }
  if (instruction.is(primitives::pool))
    return elements * static_cast<double>(Window(instruction.attributes).taps());
  if (instruction.function == ElementwiseOp::polygamma ||
      instruction.function == ElementwiseOp::fmod)
    return elements * slow_operation_cost;
  if (instruction.op && !instruction.outputs.empty()) {
    const double calls = count_elements(
        absl::MakeSpan(program[instruction.outputs[0]].shape).first(instruction.attributes[0]));
    return scalar_operation_cost * calls *
           std::pow(elements / calls, instruction.op->function->growth);
  }
  return elements + static_cast<double>(count_multiply_adds(program, instruction));
}

/// An upper estimate, apart from the trip counts of while loops.
double count_operations(const Program& program) {
  double total = 0;
  for (const Instruction& instruction : program.instructions)
    total += scalar_operation_cost + count_operations(program, instruction);
  for (const ValueId output : program.outputs)
    total += scalar_operation_cost + count_elements(program[output].shape);
  return total;
}

double estimate_compile_cost(const Program& program) {
  double total = 0;
  for (const Instruction& instruction : program.instructions) {
    // oneDNN generates code for a matmul or a convolution, which uses up a node's allowance.
    total +=
        instruction.primitive->multiply_adds != nullptr ? allowance_per_node : slow_operation_cost;
    if (!instruction.loop) continue;
    for (const Program& body : instruction.loop->bodies) total += estimate_compile_cost(body);
  }
  return total;
}

/// Makes each while loop, at any depth, call `meter` with the operation count of each iteration.
void instrument_while_loops(Program& program, const DifferentialFunction& meter) {
  for (Instruction& instruction : program.instructions) {
    if (!instruction.loop) continue;
    Loop loop = *instruction.loop;
    for (Program& body : loop.bodies) instrument_while_loops(body, meter);
    if (instruction.is(primitives::while_loop)) {
      Program& body = loop.bodies[0];
      const ValueId cost = body.add_value(DType::f64, {});
      body.values[cost].constant = Tensor::scalar(count_operations(body));
      body.append({.primitive = &primitives::custom_call,
                   .inputs = {cost},
                   .attributes = {0, 0},
                   .op = std::make_shared<const Node>(Node{&meter, {}, {}, {}, {}}),
                   .error_context = std::make_shared<const std::string>("in a while loop")});
    }
    instruction.loop = std::make_shared<const Loop>(std::move(loop));
  }
}

}  // namespace

ShapeWorkLimit::ShapeWorkLimit(const Graph& graph, ListView<Feed> feeds, double factor)
    : factor_(factor) {
  double bytes = 0;
  for (const Feed& feed : feeds) bytes += static_cast<double>(feed.value.byte_count());
  bytes = std::min(bytes, max_counted_feed_bytes);
  for (const VariableData& variable : GraphData::of(graph).variables)
    bytes += variable.value.defined() ? static_cast<double>(variable.value.byte_count()) : 0;
  allowance_ = base_allowance + allowance_per_byte * bytes;
  memory_allowance_ = base_memory_bytes + memory_per_byte * bytes;
}

void ShapeWorkLimit::add_node() { allowance_ += allowance_per_node; }

void ShapeWorkLimit::consume_operations(double count) {
  consumed_ += count;
  require_factor(consumed_ / allowance_, "work");
}

void ShapeWorkLimit::require_factor(double factor, std::string_view resource) {
  required_factor_ = std::max(required_factor_, factor);
  if (required_factor_ > factor_)
    fail(ErrorCode::out_of_range, "computing the values that shapes depend on takes more ",
         resource,
         " than planning allows a graph of this size; RunOptions::limit_planning lifts the limit");
}

Tensor ShapeWorkLimit::evaluate(Program program, std::span<const Tensor> inputs,
                                absl::FunctionRef<std::string()> describe_node) {
  const DifferentialFunction meter{
      .name = "consume_operations",
      .kernel = [this](const KernelCall& call) { consume_operations(call.input<double>(0)[0]); }};
  try {
    const Value output = program[program.outputs[0]];
    consume_operations(count_operations(program) + estimate_compile_cost(program));
    instrument_while_loops(program, meter);
    CompileOptions options{.optimize = false};
    for (const Tensor& input : inputs) options.inputs.push_back({.address = get_address(input)});
    const std::unique_ptr<Executable> executable =
        get_cpu_backend().compile(std::move(program), options);
    result_bytes_ += static_cast<double>(output.bytes());
    require_factor((result_bytes_ + static_cast<double>(executable->get_footprint().get_total())) /
                       memory_allowance_,
                   "memory");
    Tensor result = Tensor::uninitialized(get_type(output).shape, output.dtype);
    run_once(*executable, {}, {result});
    return result;
  } catch (const Error& error) {
    if (required_factor_ <= factor_) throw;
    fail(error.code(), describe_node(), ": ", error.what());
  }
}

}  // namespace gradgraph::engine

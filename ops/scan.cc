#include "ops/scan.h"

#include "graph/body.h"
#include "graph/editing.h"
#include "ops/arithmetic.h"
#include "ops/rules.h"
#include "ops/scan_node.h"

namespace gradgraph {
namespace {

TensorTypes infer_scan(const Node& node) {
  const ScanNode scan(node);

  const std::size_t inputs = node.inputs.size();
  if (scan.carries > std::min(inputs, scan.body.outputs().size()) ||
      scan.sequences > inputs - scan.carries) {
    fail(ErrorCode::invalid_argument, "the body does not match the inputs");
  }
  if (scan.sequences == 0 && scan.length < 0)
    fail(ErrorCode::invalid_argument, "it needs a length or a sequence");
  Dim length = scan.length;
  TensorTypes arguments;
  for (std::size_t i = 0; i < inputs; ++i) {
    arguments.push_back(scan.is_sequence(i) ? element_type(node.inputs[i]) : node.inputs[i].type());

    if (scan.is_sequence(i) && node.shape(i).has_rank())
      length = merge(length, node.shape(i)[0], "the lengths");
  }
  TensorTypes types = infer_result_types(scan.body, arguments);
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (i < scan.carries) {
      require_type(types[i], arguments[i], "the next value of carry", i);
      types[i] = arguments[i];
    } else if (types[i].shape.has_rank()) {
      std::vector<Dim> dims = types[i].shape.dims();
      dims.insert(dims.begin(), length);
      types[i].shape = dims;
    }
  }
  return types;
}

/// Appends what the gradient reads from each iteration: the carries on entry, and the costly
/// results. They are extra outputs, which cost nothing in a run that does not use them.
void append_saved_outputs(GraphData& body, const Variables& carries, Variables& outputs) {
  Variables local_outputs;
  std::ranges::copy_if(outputs, std::back_inserter(local_outputs),
                       [&](const Variable& output) { return &GraphData::of(output) == &body; });
  outputs.insert(outputs.end(), carries.begin(), carries.end());
  for (const Variable& variable : dependencies(local_outputs)) {
    const int node = GraphData::get_data(variable).node;
    if (node >= 0 && body.nodes[node].function->costly && body.nodes[node].output_count == 1)
      outputs.push_back(variable);
  }
}

}  // namespace

TensorType element_type(const Variable& sequence) {
  if (!sequence.shape().has_rank()) return sequence.type();
  const std::vector<Dim>& dims = sequence.shape().dims();
  if (dims.empty())
    fail(ErrorCode::shape_mismatch, "the sequence ", sequence, " has no axis to scan");
  return {sequence.dtype(), std::vector<Dim>(dims.begin() + 1, dims.end())};
}

void register_scan_ops(OpRegistry& registry) {
  registry.add({
      .name = "scan",
      .max_inputs = DifferentialFunction::any_number,
      .attributes =
          {{"body", Graph()}, {"carries", 0}, {"sequences", 0}, {"length", -1}, {"reverse", false}},
      .infer = infer_scan,
      .do_diff = differentiate_scan,
      .outputs = DifferentialFunction::any_number,
  });
  // recall(computed, saved) returns `saved`, which equals `computed`. The gradient flows to
  // `computed`.
  registry.add({
      .name = "recall",
      .min_inputs = 2,
      .infer =
          [](const Node& node) {
            require_type(node.inputs[1].type(), node.inputs[0].type(), "input", 1);
            return TensorTypes{node.inputs[0].type()};
          },
      .do_diff = [](const DiffContext& context) { return context.upstreams; },
      .decompose = [](const Node& node) { return Variables{node.inputs[1]}; },
  });
}

ScanResult scan(const ScanStep& step, ListView<Variable> initial, ListView<Variable> sequences,
                const ScanOptions& options, const CallSite&) {
  Variables inputs(initial.begin(), initial.end());
  inputs.insert(inputs.end(), sequences.begin(), sequences.end());
  if (inputs.empty()) fail(ErrorCode::invalid_argument, "scan needs a carry or a sequence");
  if (options.length.value_or(0) < 0)
    fail(ErrorCode::invalid_argument, "scan cannot take ", options.length.value_or(0), " steps");

  const BodyScope body(find_innermost_graph(inputs), BodyKind::hoisting);
  Variables carries = body.arguments_like(initial);
  const Variable step_count = body.step_argument();
  Variables elements;
  for (const Variable& sequence : sequences)
    elements.push_back(body.argument(element_type(sequence)));
  const ScanResult next = call_user_function(step, carries, elements);
  if (next.carries.size() != carries.size()) {
    fail(ErrorCode::invalid_argument, "scan: the step is given ", carries.size(),
         " carries but returns ", next.carries.size());
  }
  Variables results = next.carries;
  if (body.keep_step_argument_if_read()) {
    inputs.insert(inputs.begin() + std::ssize(carries),
                  inputs[0].graph().constant(Tensor::zeros({}, DType::i64)));
    carries.push_back(step_count);
    results.push_back(step_count + 1);
  }
  results.insert(results.end(), next.outputs.begin(), next.outputs.end());
  append_saved_outputs(GraphData::of(body.graph()), carries, results);
  body.graph().set_outputs(results);
  for (const Variable& outer : body.captured()) inputs.push_back(outer);
  const Variables outputs = call_op("scan", inputs,
                                    {{"body", body.graph()},
                                     {"carries", std::ssize(carries)},
                                     {"sequences", std::ssize(sequences)},
                                     {"length", options.length.value_or(-1)},
                                     {"reverse", options.reverse}});
  const auto stacked = outputs.begin() + std::ssize(carries);
  return {{outputs.begin(), outputs.begin() + std::ssize(initial)},
          {stacked, stacked + std::ssize(next.outputs)}};
}

}  // namespace gradgraph

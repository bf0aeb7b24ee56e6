#include "ops/recurrent.h"

#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/cumulative.h"
#include "ops/extent.h"
#include "ops/indexing.h"
#include "ops/linear_algebra.h"
#include "ops/math.h"
#include "ops/rules.h"
#include "ops/scan.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

constexpr std::int64_t gate_count = 4;

TensorTypes infer_lstm(const Node& node) {
  const DType dtype = common_dtype(node, Accepts::floats);
  const std::vector<Dim> x = require_dims(node, 0, 3, "the input");
  const Dim hidden = require_dims(node, 2, 2, "the hidden weights")[0];
  const Dim gates = hidden.is_known() ? Dim(gate_count * hidden.size()) : Dim();
  require_shape(node, 1, {x[2], gates}, "the input weights");
  require_shape(node, 2, {hidden, gates}, "the hidden weights");
  require_shape(node, 3, {gates}, "the bias");
  const Shape state{x[1], hidden};
  require_shape(node, 4, state, "the initial hidden state");
  require_shape(node, 5, state, "the initial cell state");
  if (node.inputs.size() > 6)
    require_shape(node, 6, {hidden.is_known() ? Dim(3 * hidden.size()) : Dim()}, "the peepholes");
  return {{dtype, {x[0], x[1], hidden}}, {dtype, state}, {dtype, state}};
}

/// The next hidden and cell state. `projected` is the input's matmul plus the bias.
Variables lstm_step(const Variable& projected, const Variables& state,
                    const Variable& hidden_weights, const Variable& peepholes, double cell_clip) {
  const Variables gates = split(projected + matmul(state[0], hidden_weights), gate_count, 1);
  const Variables peephole_weights = peepholes.defined() ? split(peepholes, 3) : Variables();
  const auto gate = [&](std::size_t index, std::size_t peephole, const Variable& cell) {
    return sigmoid(peephole_weights.empty() ? gates[index]
                                            : gates[index] + peephole_weights[peephole] * cell);
  };
  Variable cell = gate(1, 1, state[1]) * state[1] + gate(0, 0, state[1]) * tanh(gates[2]);
  if (cell_clip > 0) cell = clip(cell, -cell_clip, cell_clip);
  return {gate(3, 2, cell) * tanh(cell), cell};
}

Variables decompose_lstm(const Node& node) {
  const Variable projected = matmul(node.inputs[0], node.inputs[1]) + node.inputs[3];
  const auto step = [&](const Variables& state, const Variables& inputs) {
    const LocationScope location(node.location);
    const Variables next = lstm_step(inputs[0], state, node.inputs[2],
                                     node.inputs.size() > 6 ? node.inputs[6] : Variable(),
                                     node.attribute<double>("cell_clip"));
    return ScanResult{.carries = next, .outputs = {next[0]}};
  };
  const ScanResult result = scan(step, {node.inputs[4], node.inputs[5]}, {projected},
                                 {.reverse = node.attribute<bool>("reverse")});
  return {result.outputs[0], result.carries[0], result.carries[1]};
}

/// The state, or zeros for x's batch and the weights' rows.
Variable initial_state(const Variable& state, const Variable& x, const Variable& weights) {
  return state.defined() ? state : make_filled(x, {extent(x, -2), extent(weights, 0)}, 0);
}

Variable gru_step(const Variable& projected, const Variable& hidden, const Variable& weights,
                  const GruOptions& options) {
  const Variables from_input = split(projected, 3, 1);
  const auto project_state = [&](const Variable& state) {
    return split(options.hidden_bias.defined() ? linear(state, weights, options.hidden_bias)
                                               : matmul(state, weights),
                 3, 1);
  };
  const Variables from_hidden = project_state(hidden);
  const Variable reset = sigmoid(from_input[0] + from_hidden[0]);
  const Variable candidate =
      tanh(from_input[2] +
           (options.reset_first ? project_state(reset * hidden)[2] : reset * from_hidden[2]));
  return candidate + sigmoid(from_input[1] + from_hidden[1]) * (hidden - candidate);
}

}  // namespace

void register_recurrent_ops(OpRegistry& registry) {
  registry.add({
      .name = "lstm",  // (x, input weights, hidden weights, bias, initial hidden, initial cell,
                       // [peepholes])
      .min_inputs = 6,
      .max_inputs = 7,
      .attributes = {{"reverse", false}, {"cell_clip", 0.0}},
      .infer = infer_lstm,
      .decompose = decompose_lstm,
      .outputs = 3,
  });
}

LstmResult lstm(const Input& x, const Input& input_weights, const Input& hidden_weights,
                const Input& bias, const LstmOptions& options) {
  Variables inputs{x,
                   input_weights,
                   hidden_weights,
                   bias,
                   initial_state(options.initial_hidden, x, hidden_weights),
                   initial_state(options.initial_cell, x, hidden_weights)};
  if (options.peepholes.defined()) inputs.push_back(options.peepholes);
  const Variables results =
      call_op("lstm", inputs, {{"reverse", options.reverse}, {"cell_clip", options.cell_clip}});
  return {results[0], results[1], results[2]};
}

LstmResult lstm_cell(const Input& x, const Input& input_weights, const Input& hidden_weights,
                     const Input& bias, const LstmOptions& options) {
  const Variables state{initial_state(options.initial_hidden, x, hidden_weights),
                        initial_state(options.initial_cell, x, hidden_weights)};
  const Variables next = lstm_step(linear(x, input_weights, bias), state, hidden_weights,
                                   options.peepholes, options.cell_clip);
  return {next[0], next[0], next[1]};
}

RecurrentResult gru(const Input& x, const Input& input_weights, const Input& hidden_weights,
                    const Input& bias, const GruOptions& options) {
  const auto step = [&, call_location = CallSite::current()](const Variables& state,
                                                             const Variables& inputs) {
    const LocationScope location(call_location);
    const Variable next = gru_step(inputs[0], state[0], hidden_weights, options);
    return ScanResult{.carries = {next}, .outputs = {next}};
  };
  const ScanResult result = scan(step, {initial_state(options.initial_hidden, x, hidden_weights)},
                                 {linear(x, input_weights, bias)}, {.reverse = options.reverse});
  return {result.outputs[0], result.carries[0]};
}

Variable gru_cell(const Input& x, const Input& input_weights, const Input& hidden_weights,
                  const Input& bias, const GruOptions& options) {
  return gru_step(linear(x, input_weights, bias),
                  initial_state(options.initial_hidden, x, hidden_weights), hidden_weights,
                  options);
}

RecurrentResult sru(const Input& x, const Input& weights, const Input& bias,
                    const Variable& initial) {
  const Variables parts = split(matmul(x, weights), 3, 2);
  const Variables biases = split(bias, 2);
  const Variable forget = sigmoid(parts[1] + biases[0]);
  const Variable reset = sigmoid(parts[2] + biases[1]);
  // The initial state is prepended as an extra step.
  const Variable start = expand_dims(initial_state(initial, x, weights), 0);
  const Variable states = linear_recurrence(concat({zeros_like(start), forget}),
                                            concat({start, (1 - forget) * parts[0]}), 0);
  return {x + reset * (tanh(slice(states, {.start = 1})) - x), select(states, 0, -1)};
}

RecurrentResult sru_cell(const Input& x, const Input& weights, const Input& bias,
                         const Variable& initial) {
  const RecurrentResult result = sru(expand_dims(x, 0), weights, bias, initial);
  return {squeeze(result.outputs, 0), result.state};
}

}  // namespace gradgraph

// RNN, GRU and LSTM, with any activations, lengths and directions. Each direction is one scan.

#include <absl/strings/ascii.h>

#include <deque>

#include "interop/onnx/rules.h"

namespace gradgraph::interop {
namespace {

using Activation = std::function<Variable(const Variable&)>;

/// The activations of each direction in order. Each consumes the next alpha and beta if it has such
/// parameters.
std::vector<Activation> read_activations(ForeignNode& node,
                                         const std::vector<std::string>& defaults, int directions) {
  std::vector<std::string> names =
      node.find<std::vector<std::string>>("activations").value_or(defaults);
  if (directions == 2 && names.size() == defaults.size())
    names.insert(names.end(), defaults.begin(), defaults.end());
  if (names.size() < directions * defaults.size())
    fail(ErrorCode::invalid_argument, "expected ", directions * defaults.size(),
         " activations, got ", names.size());
  std::array<std::deque<double>, 2> coefficients;
  std::ranges::copy(
      node.find<std::vector<double>>("activation_alpha").value_or(std::vector<double>()),
      std::back_inserter(coefficients[0]));
  std::ranges::copy(
      node.find<std::vector<double>>("activation_beta").value_or(std::vector<double>()),
      std::back_inserter(coefficients[1]));
  const auto pop_coefficient = [&](std::size_t list, double default_value) {
    if (coefficients.at(list).empty()) return default_value;
    const double value = coefficients.at(list).front();
    coefficients.at(list).pop_front();
    return value;
  };
  const auto make_activation = [&](const std::string& name) -> Activation {
    if (name == "sigmoid") return [](const Variable& x) { return sigmoid(x); };
    if (name == "tanh") return [](const Variable& x) { return tanh(x); };
    if (name == "relu") return [](const Variable& x) { return relu(x); };
    if (name == "softsign") return [](const Variable& x) { return softsign(x); };
    if (name == "softplus") return [](const Variable& x) { return softplus(x); };
    if (name == "elu") return [a = pop_coefficient(0, 1)](const Variable& x) { return elu(x, a); };
    if (name == "leakyrelu")
      return [a = pop_coefficient(0, 0.01F)](const Variable& x) { return leaky_relu(x, a); };
    if (name == "thresholdedrelu")
      return [a = pop_coefficient(0, 1)](const Variable& x) { return where(x >= a, x, 0); };
    if (name == "affine")
      return [a = pop_coefficient(0, 1), b = pop_coefficient(1, 0)](const Variable& x) {
        return a * x + b;
      };
    if (name == "scaledtanh")
      return [a = pop_coefficient(0, 1), b = pop_coefficient(1, 1)](const Variable& x) {
        return a * tanh(b * x);
      };
    if (name == "hardsigmoid")
      return [a = pop_coefficient(0, 0.2F), b = pop_coefficient(1, 0.5)](const Variable& x) {
        return clip(a * x + b, 0, 1);
      };
    fail(ErrorCode::invalid_argument, "unknown activation '", name, "'");
  };
  const std::optional<double> bound = node.find<double>("clip");
  std::vector<Activation> activations;
  for (const std::string& name : names) {
    // `clip` applies to the gates, and not to the cell state that an LSTM's third activation takes.
    const bool is_bounded = bound && activations.size() % defaults.size() < 2;
    activations.emplace_back(
        [=, function = make_activation(absl::AsciiStrToLower(name))](const Variable& x) {
          return function(is_bounded ? clip(x, -bound.value_or(0), bound.value_or(0)) : x);
        });
  }
  return activations;
}

/// One direction of a node.
struct Cell {
  /// Computes the next state. `projected` is the input's matmul plus its bias.
  Variables step(const Variable& projected, const Variables& state) const {
    const Variable& hidden = state[0];
    if (op == "RNN") return {activations[0](projected + matmul(hidden, weights))};
    if (op == "GRU") {
      const Variables from_input = split(projected, 3, 1);
      const Variables from_hidden = split(linear(hidden, weights, hidden_bias), 3, 1);
      const Variable reset = activations[0](from_input[1] + from_hidden[1]);
      const Variable recurrent_term =
          variant ? reset * from_hidden[2]
                  : linear(reset * hidden, split(weights, 3, 1)[2], split(hidden_bias, 3)[2]);
      const Variable candidate = activations[1](from_input[2] + recurrent_term);
      return {candidate + activations[0](from_input[0] + from_hidden[0]) * (hidden - candidate)};
    }
    // The gates are input, output, forget and cell.
    const Variables gates = split(projected + matmul(hidden, weights), 4, 1);
    const auto gate = [&](std::size_t i, const Variable& cell) {
      return activations[0](peepholes.empty() ? gates[i] : gates[i] + peepholes[i] * cell);
    };
    const Variable input = gate(0, state[1]);
    const Variable cell =
        (variant ? 1 - input : gate(2, state[1])) * state[1] + input * activations[1](gates[3]);
    return {gate(1, cell) * activations[2](cell), cell};
  }

  std::string op;
  /// GRU's linear_before_reset, or LSTM's input_forget.
  bool variant;
  std::span<const Activation> activations;
  Variable weights;
  Variable hidden_bias{};
  Variables peepholes{};
};

/// Returns the output sequence and then the final state. Past its sequence length, an example keeps
/// its state and outputs zeros.
Variables build_direction(ForeignNode& node, Cell cell, int direction, bool reverse,
                          bool batch_first) {
  const Variable x = batch_first ? swap_axes(node[0], 0, 1) : node[0];
  const auto select_direction = [&](std::size_t input) {
    return select(node[input], 0, direction);
  };
  const Variables biases = node.has(3) ? split(select_direction(3), 2)
                                       : Variables(2, make_filled(x, {extent(cell.weights, 1)}, 0));
  cell.hidden_bias = biases[1];
  if (node.has(7)) cell.peepholes = split(select_direction(7), 3);
  Variables initial;
  for (std::size_t input = 5; input < (node.op == "LSTM" ? 7 : 6); ++input)
    initial.push_back(node.has(input) ? select(node[input], batch_first ? 1 : 0, direction)
                                      : make_filled(x, {extent(x, 1), extent(cell.weights, 0)}, 0));
  Variables sequences{linear(x, transpose(select_direction(1)),
                             node.op == "GRU" ? biases[0] : biases[0] + biases[1])};
  if (node.has(4)) sequences.push_back(positions(x, 0) < expand_dims(as_indices(node[4]), 1));
  const auto step = [&](const Variables& state, const Variables& inputs) {
    Variables next = cell.step(inputs[0], state);
    if (inputs.size() == 1) return ScanResult{next, {next[0]}};
    const Variable output = where(inputs[1], next[0], 0);
    for (std::size_t i = 0; i < next.size(); ++i) next[i] = where(inputs[1], next[i], state[i]);
    return ScanResult{next, {output}};
  };
  ScanResult result = scan(step, initial, sequences, {.reverse = reverse});
  // As in ONNX Runtime, the final state of an empty sequence is zero.
  for (Variable& state : result.carries) {
    if (node.has(4)) state = where(expand_dims(node[4], 1) > 0, state, 0);
  }
  result.carries.insert(result.carries.begin(), result.outputs[0]);
  return result.carries;
}

Variables import_recurrent(ForeignNode& node) {
  const std::string direction = node.choice("direction", {"forward", "reverse", "bidirectional"});
  const int direction_count = direction == "bidirectional" ? 2 : 1;
  const bool batch_first = node.flag("layout");
  node.ignore({"output_sequence"});  // It only allowed the first output to be omitted.
  if (const auto size = node.find<std::int64_t>("hidden_size"))
    merge(*size, node[2].shape()[-1], "hidden_size and the weights' columns");
  std::vector<std::string> defaults{"Sigmoid", "Tanh", "Tanh"};
  if (node.op != "LSTM")
    defaults = node.op == "GRU" ? std::vector<std::string>{"Sigmoid", "Tanh"}
                                : std::vector<std::string>{"Tanh"};
  const std::vector<Activation> activations = read_activations(node, defaults, direction_count);
  const bool variant =
      node.op != "RNN" && node.flag(node.op == "GRU" ? "linear_before_reset" : "input_forget");

  std::vector<Variables> by_output(node.op == "LSTM" ? 3 : 2);
  for (int i = 0; i < direction_count; ++i) {
    const Cell cell{node.op, variant, std::span(activations).subspan(i * defaults.size()),
                    transpose(select(node[2], 0, i))};
    const Variables results =
        build_direction(node, cell, i, i == 1 || direction == "reverse", batch_first);
    for (std::size_t output = 0; output < results.size(); ++output)
      by_output[output].push_back(results[output]);
  }
  Variables results{batch_first ? swap_axes(stack(by_output[0], 2), 0, 1)
                                : swap_axes(stack(by_output[0], 2), 1, 2)};
  for (const Variables& states : std::span(by_output).subspan(1))
    results.push_back(stack(states, batch_first ? 1 : 0));
  return results;
}

}  // namespace

void add_onnx_recurrent_rules(RuleTable& table) { table.add("RNN GRU LSTM", import_recurrent); }

}  // namespace gradgraph::interop

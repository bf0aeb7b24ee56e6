// Recurrent layers.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

struct LstmOptions {
  /// [batch, hidden]. The default is zeros.
  Variable initial_hidden{};
  Variable initial_cell{};
  /// Runs from the last time step to the first. The outputs stay in time order.
  bool reverse = false;
  /// [3 * hidden]: the cell state's weights in the input, forget and output gates.
  Variable peepholes{};
  /// If above 0, the bound on the cell state.
  double cell_clip = 0;
};

struct LstmResult {
  Variable outputs;  ///< The hidden state at each step: [time, batch, hidden].
  Variable hidden;   ///< The last hidden state: [batch, hidden].
  Variable cell;     ///< The last cell state: [batch, hidden].
};

/// x is [time, batch, features]. The weights are [features, 4 * hidden] and [hidden, 4 * hidden],
/// and the bias [4 * hidden], with gates in the order input, forget, cell, output.
LstmResult lstm(const Input& x, const Input& input_weights, const Input& hidden_weights,
                const Input& bias, const LstmOptions& options = {});

/// One step, on x of shape [batch, features], from the options' initial state. Its `outputs` is the
/// new hidden state.
LstmResult lstm_cell(const Input& x, const Input& input_weights, const Input& hidden_weights,
                     const Input& bias, const LstmOptions& options = {});

struct RecurrentResult {
  Variable outputs;  ///< [time, batch, hidden], or [batch, hidden] from a cell.
  Variable state;    ///< The last: [batch, hidden].
};

struct GruOptions {
  /// [batch, hidden]. The default is zeros.
  Variable initial_hidden{};
  /// [3 * hidden], added to the hidden state's matmul.
  Variable hidden_bias{};
  /// Resets the hidden state before its matmul, as SameDiff does. PyTorch and the default do so
  /// after.
  bool reset_first = false;
  bool reverse = false;
};

/// As `lstm`, with three gates in the order reset, update, new.
RecurrentResult gru(const Input& x, const Input& input_weights, const Input& hidden_weights,
                    const Input& bias, const GruOptions& options = {});
/// One step, on x of shape [batch, features], from the options' initial state. It gives the new
/// one.
Variable gru_cell(const Input& x, const Input& input_weights, const Input& hidden_weights,
                  const Input& bias, const GruOptions& options = {});

/// The simple recurrent unit, whose state has x's width. The weights are [features, 3 * features]
/// for the candidate, the forget gate and the reset gate, and the bias is those gates'
/// [2 * features]. The state starts as `initial`, or as zeros.
RecurrentResult sru(const Input& x, const Input& weights, const Input& bias,
                    const Variable& initial = {});
/// One step, on x of shape [batch, features].
RecurrentResult sru_cell(const Input& x, const Input& weights, const Input& bias,
                         const Variable& initial = {});

}  // namespace gradgraph

// Quantization and the fused LSTM.

#include "interop/branches.h"
#include "interop/quantization.h"
#include "interop/tensorflow/rules.h"
#include "ops/ops.h"

namespace gradgraph::interop {
namespace {

/// TensorFlow rounds halves away from zero.
Variable round_half_away(const Variable& x) { return sign(x) * floor(abs(x) + 0.5); }

Variable import_dequantize(ForeignNode& node) {
  const DType dtype = node[0].dtype();
  if (is_floating(dtype) || size_of(dtype) > 2 || node.integer("axis", -1) != -1 ||
      node.integer("dtype", 1) != 1)
    fail(ErrorCode::invalid_argument,
         "only integers of 8 or 16 bits with one range, and an f32 result, are supported");
  const double step_count = (1 << (8 * size_of(dtype))) - 1;
  const double lowest = dtype == DType::i8 || dtype == DType::i16 ? -(step_count + 1) / 2 : 0;
  const Variable x = cast(node[0], DType::f32);
  const Variable min_value = reshape(node.setting(1), Shape{});
  const Variable max_value = reshape(node.setting(2), Shape{});
  const bool is_narrow = node.flag("narrow_range");
  const std::string mode = node.choice("mode", {"MIN_COMBINED", "MIN_FIRST", "SCALED"});
  if (mode == "SCALED") {
    const Variable scale = max_value / (lowest + step_count);
    return x * (lowest == 0 ? scale : maximum(scale, min_value / (lowest + (is_narrow ? 1 : 0))));
  }
  const Variable scale = (max_value - min_value) / step_count;
  return (x - lowest) * scale +
         (mode == "MIN_FIRST"
              ? where(scale == 0, min_value, round_half_away(min_value / scale) * scale)
              : min_value);
}

/// Rounds to levels over a range that is shifted so that 0 is one of them.
Variable import_fake_quantize(ForeignNode& node) {
  const auto get_bound = [&](std::size_t input, const char* attribute, double default_value) {
    return node.has(input) ? stop_gradient(node.setting(input))
                           : make_scalar_like(node[0], node.real(attribute, default_value));
  };
  const std::int64_t bits = node.integer("num_bits", 8);
  if (bits < 2 || bits > 16)
    fail(ErrorCode::invalid_argument, "num_bits must be from 2 to 16, not ", bits);
  const double first_level = node.flag("narrow_range") ? 1 : 0;
  const double last_level = (1 << bits) - 1;
  const Variable min_value = get_bound(1, "min", -6);
  const Variable range = get_bound(2, "max", 6) - min_value;
  const Variable scale = range / (last_level - first_level);
  const Variable inverse_scale = (last_level - first_level) / range;
  const Variable zero_point =
      round_half_away(clip(first_level - min_value / scale, first_level, last_level));
  const Variable lowest = (first_level - zero_point) * scale;
  const Variable clipped = clip(node[0], lowest, (last_level - zero_point) * scale);
  const Variable rounded =
      (floor((clipped - lowest) * inverse_scale + 0.5) + (first_level - zero_point)) * scale;
  return pass_gradient(where(range == 0, 0, rounded), clipped);
}

/// The inputs are (step count, x, cell, hidden, weights, three peepholes, bias). The results are
/// zero beyond the step count.
Variables import_block_lstm(ForeignNode& node) {
  const double forget_bias = node.real("forget_bias", 1);
  const double cell_clip = node.real("cell_clip", 3);
  const bool has_peepholes = node.flag("use_peephole");
  const auto step = [&](const Variables& state, const Variables& elements) {
    const Variables gates =
        split(matmul(concat({elements[0], state[1]}, 1), node[4]) + node[8], 4, 1);
    const auto activate = [&](const Variable& gate, const Variable& cell, std::size_t peephole) {
      return sigmoid(has_peepholes ? gate + cell * node[peephole] : gate);
    };
    const Variable input_gate = activate(gates[0], state[0], 5);
    const Variable candidate = tanh(gates[1]);
    const Variable forget_gate = activate(gates[2] + forget_bias, state[0], 6);
    Variable cell = candidate * input_gate + state[0] * forget_gate;
    if (cell_clip > 0) cell = clip(cell, -cell_clip, cell_clip);
    const Variable output_gate = activate(gates[3], cell, 7);
    const Variable hidden = tanh(cell) * output_gate;
    return ScanResult{{cell, hidden},
                      {input_gate, cell, forget_gate, output_gate, candidate, tanh(cell), hidden}};
  };
  Variables results = scan(step, {node[2], node[3]}, {assume_rank(node[1], 3)}).outputs;
  for (Variable& result : results)
    result = where(positions(result, 0) < as_indices(node.setting(0)), result, 0);
  return results;
}

}  // namespace

void add_tensorflow_layer_rules(RuleTable& table) {
  table.add("Dequantize", import_dequantize);
  table.add("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel",
            import_fake_quantize);
  table.add("BlockLSTM", import_block_lstm);
}

}  // namespace gradgraph::interop

// ONNX Runtime's quantized ops.

#include "interop/onnx/quantized_inputs.h"
#include "interop/onnx/rules.h"
#include "interop/quantization.h"

namespace gradgraph::interop {
namespace {

/// Splits each byte of the last axis into values of `bits` bits, starting with the lowest.
Variable unpack_bits(const Variable& bytes, std::int64_t bits) {
  if (bytes.dtype() != DType::u8)
    fail(ErrorCode::dtype_mismatch, "packed values must be u8, not ", bytes.dtype());
  const Variable shifts = cast(iota(bytes, 8 / bits) * bits, DType::u8);
  return flatten(bitwise_and(shift_right(expand_dims(bytes, -1), shifts), (1 << bits) - 1));
}

Variable import_matmul_n_bits(ForeignNode& node) {
  node.ignore({"accuracy_level"});  // It allows a lower precision.
  const auto input_size = node.required<std::int64_t>("K");
  const auto output_size = node.required<std::int64_t>("N");
  const auto block_size = node.required<std::int64_t>("block_size");
  const std::int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail(ErrorCode::invalid_argument, "bits must be 2, 4 or 8, not ", bits);
  if (node.has(4) || node.integer("weight_prepacked", 0) != 0)
    fail(ErrorCode::invalid_argument, "g_idx and prepacked weights are not supported");
  const Extent block_count = (Extent(input_size) + block_size - 1) / block_size;
  const auto to_rows = [&](const Variable& x) { return reshape(x, {output_size, -1}); };
  const auto to_blocks = [&](const Variable& x, const Extent& size) {
    return reshaped(cast(x, DType::f32), {output_size, block_count, size});
  };
  Variable zero_points = node.graph.constant(Tensor::scalar(static_cast<float>(1 << (bits - 1))));
  if (node.has(3)) {
    const Variable rows = to_rows(node.setting(3));
    zero_points = to_blocks(
        is_floating(rows.dtype()) ? rows : slice_axis(unpack_bits(rows, bits), 1, 0, block_count),
        1);
  }
  const Variable blocks =
      (to_blocks(unpack_bits(to_rows(node.setting(1)), bits), block_size) - zero_points) *
      to_blocks(node.setting(2), 1);
  const Variable weights = cast(slice_axis(flatten(blocks), 1, 0, input_size), node[0].dtype());
  return add_optional_input(matmul(node[0], transpose(weights)), node, 5);
}

Variable import_quantized_gemm(ForeignNode& node) {
  const auto get_operand = [&](std::size_t input, const char* flag) {
    return node.flag(flag) ? transpose(node[input]) : node[input];
  };
  Variable sums = multiply_quantized(get_operand(0, "transA"), get_quantization_setting(node, 2),
                                     get_operand(3, "transB"), get_zero_point(node, 5, DType::f64));
  if (node.has(6)) sums += cast(node[6], DType::f64);
  const Variable factor =
      node.real("alpha", 1) * get_quantization_setting(node, 1) * get_quantization_setting(node, 4);
  if (!node.has(7)) return cast(sums, DType::f32) * factor;
  return quantize(cast(sums, DType::f32) * (factor / get_quantization_setting(node, 7)),
                  get_zero_point(node, 8, node[0].dtype()));
}

/// The standard op of the same name between a dequantization and a quantization.
Variable import_quantized_unary(ForeignNode& node) {
  const std::string op = node.op.substr(std::string_view("com.microsoft.QLinear").size());
  if (op == "Softmax") node.version = node.required<std::int64_t>("opset");
  if (op == "Softmax") node.attributes.try_emplace("axis", std::int64_t{-1});
  const bool is_channels_last = node.flag("channels_last");
  const Variable x = dequantize_input(node, 0);
  const Variable y = apply_standard_rule(op, node, {is_channels_last ? move_axis(x, -1, 1) : x})[0];
  return quantize_output(is_channels_last ? move_axis(y, 1, -1) : y, node, 3, node[0].dtype());
}

}  // namespace

void add_microsoft_quantized_rules(RuleTable& table) {
  table.add("com.microsoft.MatMulNBits", import_matmul_n_bits);
  table.add("com.microsoft.QGemm", import_quantized_gemm);
  table.add("com.microsoft.MatMulIntegerToFloat", [](ForeignNode& node) {
    const Variable sums = multiply_quantized(node[0], get_zero_point(node, 4, DType::f64), node[1],
                                             get_zero_point(node, 5, DType::f64));
    const Variable factor =
        align_to_rows(get_quantization_setting(node, 2)) * get_quantization_setting(node, 3);
    return add_optional_input(
        cast(cast(sums, DType::f32) * cast(factor, DType::f32), factor.dtype()), node, 6);
  });
  table.add("com.microsoft.DynamicQuantizeMatMul", [](ForeignNode& node) {
    const Variables quantized = apply_standard_rule("DynamicQuantizeLinear", node, {node[0]});
    const Variable sums = multiply_quantized(quantized[0], quantized[2], node[1],
                                             get_zero_point(node, 3, DType::f64));
    return add_optional_input(
        cast(sums, DType::f32) * (quantized[1] * get_quantization_setting(node, 2)), node, 4);
  });
  table.add(
      "com.microsoft.QLinearSigmoid com.microsoft.QLinearLeakyRelu com.microsoft.QLinearSoftmax "
      "com.microsoft.QLinearAveragePool com.microsoft.QLinearGlobalAveragePool",
      import_quantized_unary);
  table.add("com.microsoft.QLinearAdd com.microsoft.QLinearMul", [](ForeignNode& node) {
    const Variable a = dequantize_input(node, 0);
    const Variable b = dequantize_input(node, 3);
    return quantize_output(node.op.ends_with("Add") ? a + b : a * b, node, 6, node[0].dtype());
  });
  table.add("com.microsoft.QLinearConcat", [](ForeignNode& node) {
    Variables parts;
    for (std::size_t first = 2; first < node.inputs.size(); first += 3)
      parts.push_back(dequantize_input(node, first));
    return quantize_output(concat(parts, node.required<std::int64_t>("axis")), node, 0,
                           node[2].dtype());
  });
}

}  // namespace gradgraph::interop

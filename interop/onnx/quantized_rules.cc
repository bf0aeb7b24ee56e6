// Quantization, and matmuls and convolutions of integers.

#include "interop/onnx/quantized_inputs.h"
#include "interop/onnx/rules.h"
#include "interop/quantization.h"

namespace gradgraph::interop {
namespace {

/// Shapes a scale or a zero point, for the tensor, each index of `axis` or each block along it, so
/// that it broadcasts to input 0.
Variable align_to_data(ForeignNode& node, const Variable& setting) {
  const std::int64_t axis = node.integer("axis", 1);
  const std::int64_t block_size = node.integer("block_size", 0);
  if (block_size < 0) fail(ErrorCode::invalid_argument, "block_size cannot be ", block_size);
  if (setting.shape() == Shape{}) return setting;
  if (block_size > 0)
    return gather(setting, iota(setting, extent(node[0], axis)) / block_size, axis);
  return align_to_axis(setting, axis, node[0].shape().rank());
}

DType get_output_dtype(ForeignNode& node, DType default_dtype) {
  const std::int64_t code = node.integer("output_dtype", 0);
  return code == 0 ? default_dtype : convert_onnx_dtype(code);
}

Variable import_quantize(ForeignNode& node) {
  node.ignore({"saturate"});  // It is for 8-bit floats.
  const std::int64_t precision = node.integer("precision", 0);
  const DType dtype = precision == 0 ? DType::f32 : convert_onnx_dtype(precision);
  const Variable scale = align_to_data(node, get_quantization_setting(node, 1));
  return quantize(cast(cast(node[0], dtype) / cast(scale, dtype), DType::f32),
                  align_to_data(node, get_zero_point(node, 2, get_output_dtype(node, DType::u8))));
}

Variable import_dequantize(ForeignNode& node) {
  const Variable scale = align_to_data(node, get_quantization_setting(node, 1));
  const Variable zero_point = align_to_data(node, get_zero_point(node, 2, DType::f32));
  return cast(
      (to_float(node[0], DType::f32) - cast(zero_point, DType::f32)) * cast(scale, DType::f32),
      get_output_dtype(node, scale.dtype()));
}

/// The range includes 0, and the scale has no gradient.
Variables import_dynamic_quantize(ForeignNode& node) {
  const Variable values = stop_gradient(node[0]);
  const Variable lowest = minimum(min(values), 0);
  const Variable highest = maximum(max(values), 0);
  const Variable scale = where(highest == lowest, 1, (highest - lowest) / 255);
  const Variable zero_point = cast(round(-lowest / scale), DType::u8);
  return {quantize(node[0] / scale, zero_point), scale, zero_point};
}

/// The convolution of the quantized inputs `x` and `w` less their zero points, in f64.
Variable convolve_quantized(ForeignNode& node, std::size_t x, std::size_t x_zero_point,
                            std::size_t w, std::size_t w_zero_point) {
  const Variable weight_offset = get_zero_point(node, w_zero_point, DType::f64);
  return apply_standard_rule(
      "Conv", node,
      {subtract_zero_point(node[x], get_zero_point(node, x_zero_point, DType::f64)),
       subtract_zero_point(
           node[w],
           align_to_axis(weight_offset, 0,
                         weight_offset.shape().rank() == 0 ? 1 : node[w].shape().rank()))})[0];
}

Variable get_f32_scale(const ForeignNode& node, std::size_t input) {
  return cast(get_quantization_setting(node, input), DType::f32);
}

Variable import_quantized_conv(ForeignNode& node) {
  const auto align_to_channels = [&](const Variable& list) {
    return list.shape().rank() == 0 ? list : align_to_axis(list, 1, node[3].shape().rank());
  };
  Variable sums = convolve_quantized(node, 0, 2, 3, 5);
  if (node.has(8)) sums += align_to_channels(cast(node[8], DType::f64));
  const Variable factor = get_f32_scale(node, 1) * get_f32_scale(node, 4) / get_f32_scale(node, 6);
  return quantize(cast(sums, DType::f32) * align_to_channels(factor),
                  get_quantization_setting(node, 7));
}

Variable import_quantized_matmul(ForeignNode& node) {
  const Variable sums = multiply_quantized(node[0], get_quantization_setting(node, 2), node[3],
                                           get_quantization_setting(node, 5));

  const Variable factor = align_to_rows(get_f32_scale(node, 1)) * get_f32_scale(node, 4) /
                          align_to_rows(get_f32_scale(node, 6));
  return quantize(cast(sums, DType::f32) * factor,
                  align_to_rows(get_quantization_setting(node, 7)));
}

}  // namespace

void add_onnx_quantized_rules(RuleTable& table) {
  table.add("QuantizeLinear com.microsoft.QuantizeLinear", import_quantize);
  table.add("DequantizeLinear com.microsoft.DequantizeLinear", import_dequantize);
  table.add("DynamicQuantizeLinear", import_dynamic_quantize);
  table.add("MatMulInteger", [](ForeignNode& node) {
    return to_quantized(multiply_quantized(node[0], get_zero_point(node, 2, DType::f64), node[1],
                                           get_zero_point(node, 3, DType::f64)),
                        DType::i32);
  });
  table.add("ConvInteger", [](ForeignNode& node) {
    return to_quantized(convolve_quantized(node, 0, 2, 1, 3), DType::i32);
  });
  table.add("QLinearMatMul", import_quantized_matmul);
  table.add("QLinearConv", import_quantized_conv);
}

}  // namespace gradgraph::interop

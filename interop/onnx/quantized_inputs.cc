#include "interop/onnx/quantized_inputs.h"

#include "interop/onnx/rules.h"
#include "interop/quantization.h"

namespace gradgraph::interop {

Variable get_quantization_setting(const ForeignNode& node, std::size_t input) {
  const Variable value = node.setting(input);
  return value.shape() == Shape{1} ? get_scalar_setting(node, input) : value;
}

Variable get_zero_point(const ForeignNode& node, std::size_t input, DType dtype) {
  return node.has(input) ? get_quantization_setting(node, input)
                         : Graph(node.graph).constant(Tensor::zeros({}, dtype));
}

Variable align_to_rows(const Variable& setting) {
  return setting.shape().rank() == 1 ? expand_dims(setting, 1) : setting;
}

Variable subtract_zero_point(const Variable& x, const Variable& zero_point) {
  return to_float(x, DType::f64) - cast(zero_point, DType::f64);
}

Variable multiply_quantized(const Variable& a, const Variable& a_zero_point, const Variable& b,
                            const Variable& b_zero_point) {
  return matmul(subtract_zero_point(a, align_to_rows(a_zero_point)),
                subtract_zero_point(b, b_zero_point));
}

Variable dequantize_input(const ForeignNode& node, std::size_t first) {
  return (to_float(node[first], DType::f32) -
          cast(get_zero_point(node, first + 2, DType::f32), DType::f32)) *
         get_quantization_setting(node, first + 1);
}

Variable quantize_output(const Variable& y, const ForeignNode& node, std::size_t first,
                         DType dtype) {
  return quantize(y / get_quantization_setting(node, first),
                  get_zero_point(node, first + 1, dtype));
}

}  // namespace gradgraph::interop

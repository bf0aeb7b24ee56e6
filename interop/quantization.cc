#include "interop/quantization.h"

#include "interop/op_names.h"
#include "ops/ops.h"
#include "ops/rules.h"

namespace gradgraph::interop {
namespace {

/// Each call decrements `remaining_visits`, which bounds the search.
Variable find_values(const Variable& x, DType float_dtype, int& remaining_visits) {
  const std::optional<Node> node = x.producer();
  if (!node || is_floating(x.dtype()) || --remaining_visits < 0) return {};
  const std::string& op = node->function->name;
  if (op == "cast") {
    const std::optional<Node> source = node->inputs[0].producer();
    return source && source->function->name == "custom_gradient"
               ? cast(node->inputs[0], float_dtype)
               : Variable();
  }
  if (!is_one_of(op, {"identity", "reshape", "flatten", "squeeze", "expand_dims", "transpose",
                      "slice", "gather", "split", "concat"}))
    return {};
  Variables inputs = node->inputs;
  const std::span data_inputs = std::span(inputs).first(op == "concat" ? inputs.size() : 1);
  bool is_quantized = false;
  for (Variable& input : data_inputs) {
    const Variable values = find_values(input, float_dtype, remaining_visits);
    is_quantized |= values.defined();
    if (values.defined()) input = values;
  }
  if (!is_quantized) return {};
  for (Variable& input : data_inputs) input = cast(input, float_dtype);
  return replay(*node, inputs)[x.index() - node->outputs[0].index()];
}

}  // namespace

Variable pass_gradient(const Variable& value, const Variable& source) {
  return custom_gradient(value, {source},
                         [](const Variable& upstream) { return Variables{upstream}; });
}

Variable to_quantized(const Variable& integral_values, DType dtype) {
  return cast(pass_gradient(integral_values, integral_values), dtype);
}

Variable to_float(const Variable& x, DType float_dtype) {
  int remaining_visits = 32;
  const Variable values = find_values(x, float_dtype, remaining_visits);
  return values.defined() ? values : cast(x, float_dtype);
}

Variable quantize(const Variable& scaled, const Variable& zero_point) {
  const DType dtype = zero_point.dtype();
  const bool is_signed = dtype == DType::i8 || dtype == DType::i16;
  if (!is_signed && dtype != DType::u8 && dtype != DType::u16)
    fail(ErrorCode::dtype_mismatch, "the quantized dtype must be an integer of 8 or 16 bits, not ",
         dtype);
  const int level_count = 1 << (8 * size_of(dtype));
  const int lowest = is_signed ? -level_count / 2 : 0;
  const Variable shifted = pass_gradient(round(scaled), scaled) + cast(zero_point, scaled.dtype());
  return to_quantized(clip(shifted, lowest, lowest + level_count - 1), dtype);
}

}  // namespace gradgraph::interop

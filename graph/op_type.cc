#include "graph/op_type.h"

#include <algorithm>
#include <array>

#include "base/fail.h"

namespace gradgraph {

std::string to_string(OpType type) {
  constexpr std::array names{
      "same_transform",     "float_transform", "scalar", "broadcast", "accumulation",
      "index_accumulation", "shape",           "loss",   "gradient",  "custom"};
  return names.at(static_cast<std::size_t>(type));
}

void check_dtypes(OpType type, std::span<const DType> inputs, std::span<const DType> results) {
  if (type == OpType::custom || inputs.empty()) return;
  const auto first_float = std::ranges::find_if(inputs, is_floating);
  const DType operand_dtype =
      type == OpType::loss && first_float != inputs.end() ? *first_float : inputs[0];
  const auto fail_rule = [&](const auto&... rule) {
    fail(ErrorCode::dtype_mismatch, "an op of type ", type, " ", rule...);
  };

  const bool is_on_floats = type == OpType::float_transform || type == OpType::gradient;
  if ((is_on_floats || type == OpType::loss) && !is_floating(operand_dtype))
    fail_rule("takes floating-point values, not ", operand_dtype);
  for (const DType input : inputs) {
    const bool must_agree =
        is_on_floats || may_run_in_place(type) || (type == OpType::loss && is_floating(input));
    if (must_agree && input != operand_dtype)
      fail_rule("takes inputs of one dtype, not ", operand_dtype, " and ", input);
  }
  const bool may_compare =
      type == OpType::scalar || type == OpType::broadcast || type == OpType::accumulation;
  for (const DType result : results) {
    const bool is_valid = type == OpType::index_accumulation
                              ? is_integer(result)
                              : result == operand_dtype ||
                                    (may_compare && result == DType::boolean) ||
                                    (type == OpType::accumulation && result == DType::i64);
    if (!is_valid) fail_rule("cannot give ", result, " for ", operand_dtype);
  }
}

}  // namespace gradgraph

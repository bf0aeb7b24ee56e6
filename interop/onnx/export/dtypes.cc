// Computes an op in a wider dtype where ONNX or ONNX Runtime lacks it for the op's own.

#include "interop/onnx/export/rules.h"
#include "interop/op_names.h"
#include "ops/ops.h"

namespace gradgraph::interop {
namespace {

bool supports_every_dtype(std::string_view op) {
  return is_one_of(op,
                   {"cast",    "bit_cast",        "shape_of", "scan",         "while_loop",
                    "cond",    "static_cond",     "reshape",  "flatten",      "expand_dims",
                    "squeeze", "transpose",       "slice",    "concat",       "split",
                    "gather",  "take_along_axis", "iota",     "flat_nonzero", "random_uniform"});
}

/// Whether the op compares its inputs, and returns some of them or their positions.
bool is_selection(std::string_view op) {
  return is_one_of(op, {"max", "min", "argmax", "argmin", "argsort", "scatter_max", "scatter_min"});
}

DType get_supported_dtype(std::string_view op, DType dtype) {
  const bool is_scatter = op.starts_with("scatter_") || op == "max_pool_gradient";
  if (is_floating(dtype))
    return dtype == DType::bf16 || (dtype == DType::f16 && is_scatter) ? DType::f32 : dtype;
  // Other ops are rewritten first, and their parts are then widened.
  const bool is_written = get_direct_rules().contains(std::string(op)) || op == "slice_gradient";
  if (dtype == DType::i32 || !is_written || op.starts_with("logical_") ||
      op.starts_with("bitwise_"))
    return dtype;
  const bool has_unsigned_kernel = is_one_of(op, {"less", "less_equal", "divide", "fmod", "abs",
                                                  "sign", "maximum", "minimum", "maximum_n"});
  return (dtype == DType::u32 || dtype == DType::u64) && has_unsigned_kernel ? dtype : DType::i64;
}

}  // namespace

Variables rewrite_in_supported_dtype(const Node& node) {
  const std::string& op = node.function->name;
  if (supports_every_dtype(op)) return {};
  const std::size_t first = op == "where" ? 1 : 0;
  const std::size_t last =
      std::min<std::size_t>(node.inputs.size(), node.function->first_static_input);
  if (first >= last) return {};
  const DType dtype = node.dtype(first);
  const DType supported = get_supported_dtype(op, dtype);
  if (supported == dtype) return {};
  // Flipping the top bit maps the order of u64 onto that of i64.
  const bool flips_sign = dtype == DType::u64 && is_selection(op);
  const auto flip_sign = [&](const Variable& x) {
    return flips_sign ? bitwise_xor(x, std::numeric_limits<std::int64_t>::min()) : x;
  };
  Variables inputs = node.inputs;
  for (std::size_t i = first; i < last; ++i) {
    const bool is_index = op.starts_with("scatter_") && i == 1;
    if (inputs[i].dtype() == dtype && !is_index) inputs[i] = flip_sign(cast(inputs[i], supported));
  }
  // The rewrites of these ops need the static shape of the result.
  if (is_one_of(op, {"conv_input_gradient", "conv_weight_gradient", "average_pool_gradient",
                     "col2im", "sum_to"}) &&
      node.outputs[0].shape().has_rank())
    inputs.back() = substitute_known_sizes(inputs.back(), node.outputs[0].shape());
  Variables results = replay(node, inputs);
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (node.outputs[i].dtype() == dtype && results[i].dtype() != dtype)
      results[i] = cast(flip_sign(results[i]), dtype);
  }
  return results;
}

}  // namespace gradgraph::interop

// ONNX Runtime's fused activations, matmuls, normalizations and embeddings.

#include "interop/onnx/rules.h"

namespace gradgraph::interop {
namespace {

constexpr ReduceOptions keep_dims{.keep_dims = true};

Variable import_fused_matmul(ForeignNode& node) {
  const auto get_operand = [&](std::size_t input, const std::string& suffix) {
    Variable x = node[input];
    if (node.flag("transBatch" + suffix)) x = move_axis(x, 0, -2);
    return node.flag("trans" + suffix) && x.shape().rank() > 1 ? matrix_transpose(x) : x;
  };
  const Variable result = matmul(get_operand(0, "A"), get_operand(1, "B"));
  const double alpha = node.real("alpha", 1);
  return alpha == 1 ? result : result * alpha;
}

/// `settings` are the activation's float attributes, in the order of its schema.
Variable apply_fused_activation(ForeignNode& node, const Variable& x,
                                const std::vector<double>& settings) {
  const std::string op =
      node.choice("activation", {"", "Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "Clip",
                                 "Elu", "Softplus", "Softsign"});
  if (op.empty()) return x;
  ForeignNode activation;
  const std::array names{op == "Clip" ? "min" : "alpha", op == "Clip" ? "max" : "beta"};
  for (std::size_t i = 0; i < std::min(names.size(), settings.size()); ++i)
    activation.attributes[names[i]] = settings[i];
  return apply_standard_rule(op, activation, {x})[0];
}

Variable import_fused_gemm(ForeignNode& node) {
  std::vector<double> settings;
  for (const char* name : {"activation_alpha", "activation_beta"}) {
    if (const std::optional<double> value = node.find<double>(name)) settings.push_back(*value);
  }
  return apply_fused_activation(
      node, apply_standard_rule("Gemm", node, {node[0], node[1], find_input(node, 2)})[0],
      settings);
}

Variable import_fused_conv(ForeignNode& node) {
  const Variable image =
      apply_standard_rule("Conv", node, {node[0], node[1], find_input(node, 2)})[0];
  return apply_fused_activation(
      node, add_optional_input(image, node, 3),
      node.find<std::vector<double>>("activation_params").value_or(std::vector<double>()));
}

/// RMS norm. Returns the result and the reciprocal of the root mean square.
Variables import_simplified_layer_norm(ForeignNode& node) {
  const Variable scale = node[1];
  const Variable x = cast(
      node[0], size_of(scale.dtype()) > size_of(node[0].dtype()) ? scale.dtype() : node[0].dtype());
  const int first = normalize_axis(node.integer("axis", -1), x.shape().rank());
  const double epsilon = node.real("epsilon", 1e-5F);
  const DType stash_dtype = convert_onnx_dtype(node.integer("stash_type", 1));
  const Variable full_scale =
      broadcast_to(cast(scale, x.dtype()), make_size_list(x, extents(x, first)));
  Variables results{cast(rms_norm(x, full_scale, {epsilon}), scale.dtype())};
  if (node.output_count > 1)
    results.push_back(
        rsqrt(mean(square(cast(x, stash_dtype)), axis_range(first, x.shape().rank()), keep_dims) +
              epsilon));
  return results;
}

/// Returns the result, the mean, the reciprocal of the deviation, and the sum that is normalized.
Variables import_skip_layer_norm(ForeignNode& node) {
  const bool is_simplified = node.op.ends_with("SimplifiedLayerNormalization");
  const double epsilon = node.real("epsilon", 1e-12F);
  const Variable x = add_optional_input(node[0] + node[1], node, is_simplified ? 3 : 4);
  const Variable y =
      is_simplified
          ? rms_norm(x, node[2], {epsilon})
          : layer_norm(x, node[2], node.has(3) ? node[3] : zeros_like(node[2]), {epsilon});
  if (node.output_count == 1) return {y};
  const Variable wide = cast(x, DType::f32);
  const Variable center = mean(is_simplified ? zeros_like(wide) : wide, -1, keep_dims);
  return {y, center, rsqrt(mean(square(wide - center), -1, keep_dims) + epsilon), x};
}

/// Returns the result, the length of each sequence, and the sum of the embeddings.
Variables import_embed_layer_norm(ForeignNode& node) {
  node.ignore({"mask_index_type"});  // It only serves shape inference.
  const Variable ids = node[0];
  Variable x = embedding(node[2], ids) +
               embedding(node[3], node.has(8) ? node[8] : iota(ids, extent(ids, 1)));
  if (node.has(1)) x += embedding(node[4], node[1]);
  const Variable lengths = node.has(7) ? sum(cast(node[7] == 1, DType::i32), 1)
                                       : cast(make_filled(ids, {extent(ids, 0)}, 0), DType::i32);
  return {layer_norm(x, node[5], node[6], {node.real("epsilon", 1e-12F)}), lengths, x};
}

Variables import_bias_dropout(ForeignNode& node) {
  node.version = std::max<std::int64_t>(node.version, 12);
  Variables results = apply_standard_rule(
      "Dropout", node,
      {node[0] + node[1], find_input(node, 3, Role::setting), find_input(node, 4, Role::setting)});
  results[0] = add_optional_input(results[0], node, 2);
  return results;
}

}  // namespace

void add_microsoft_layer_rules(RuleTable& table) {
  table.add("com.microsoft.Gelu com.microsoft.BiasGelu",
            [](ForeignNode& node) { return gelu(add_optional_input(node[0], node, 1)); });
  table.add("com.microsoft.FastGelu",
            [](ForeignNode& node) { return gelu_tanh(add_optional_input(node[0], node, 1)); });
  table.add("com.microsoft.QuickGelu", [](ForeignNode& node) {
    const double alpha = node.real("alpha", 1.702F);
    return alpha == 1 ? silu(node[0]) : node[0] * sigmoid(alpha * node[0]);
  });
  table.add("com.microsoft.FusedMatMul com.microsoft.TransposeMatMul", import_fused_matmul);
  table.add("com.microsoft.FusedGemm", import_fused_gemm);
  table.add("com.microsoft.FusedConv", import_fused_conv);
  // ONNX Runtime registers it in the standard domain.
  table.add("SimplifiedLayerNormalization com.microsoft.SimplifiedLayerNormalization",
            import_simplified_layer_norm);
  table.add("com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization",
            import_skip_layer_norm);
  table.add("com.microsoft.EmbedLayerNormalization", import_embed_layer_norm);
  table.add("com.microsoft.BiasDropout", import_bias_dropout);
}

}  // namespace gradgraph::interop

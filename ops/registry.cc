#include "ops/registry.h"

#include "ops/fft_kernels.h"
#include "ops/operands.h"
#include "ops/rules.h"

namespace gradgraph {

OpRegistry& op_registry() {
  // Never destroyed: graphs with static lifetimes point into it.
  static OpRegistry* const registry = [] {
    auto* built_in = new OpRegistry;
    register_activation_ops(*built_in);
    register_arithmetic_ops(*built_in);
    register_attention_ops(*built_in);
    register_bitwise_ops(*built_in);
    register_control_flow_ops(*built_in);
    register_convolution_ops(*built_in);
    register_cumulative_ops(*built_in);
    register_decomposition_ops(*built_in);
    register_fft_ops(*built_in);
    register_image_ops(*built_in);
    register_indexing_ops(*built_in);
    register_linear_algebra_ops(*built_in);
    register_logic_ops(*built_in);
    register_loss_ops(*built_in);
    register_math_ops(*built_in);
    register_normalization_ops(*built_in);
    register_patch_ops(*built_in);
    register_pooling_ops(*built_in);
    register_random_ops(*built_in);
    register_recurrent_ops(*built_in);
    register_reduction_ops(*built_in);
    register_scan_ops(*built_in);
    register_scatter_ops(*built_in);
    register_shaping_ops(*built_in);
    register_sorting_ops(*built_in);
    register_special_ops(*built_in);
    register_state_ops(*built_in);
    return built_in;
  }();
  return *registry;
}

Variables call_op(std::string_view name, ListView<Variable> inputs,
                  ListView<NamedAttribute> attributes, const CallSite&) {
  return add_node_with_conversions(op_registry()[name], inputs, attributes);
}

}  // namespace gradgraph

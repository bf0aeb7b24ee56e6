// The "_bp" forms. Each differentiates the forward entry, and a few then correct the result to
// ND4J's convention.

#include <absl/strings/str_cat.h>

#include "autodiff/gradients.h"
#include "ops/ops.h"
#include "samediff/batch_norm_arguments.h"
#include "samediff/catalog.h"
#include "samediff/merged_axes.h"

namespace gradgraph::samediff {
namespace {

bool is_attention(std::string_view name) { return name.ends_with("dot_product_attention"); }

/// ND4J puts axes and sizes before the gradient in some ops and after it in others, so the gradient
/// is identified as the last float input. Only attention's mask, of rank 2, may follow it.
std::size_t find_upstream_index(std::string_view name, const Variables& inputs) {
  if (is_attention(name) && inputs.back().shape().rank() == 2) return inputs.size() - 2;
  for (std::size_t i = inputs.size() - 1; i > 0; --i) {
    if (is_floating(inputs[i].dtype())) return i;
  }
  fail(ErrorCode::dtype_mismatch, "the gradient must be a floating-point input after the first");
}

/// The gradient for x when the given mean and variance are those of the batch, as in training.
Variable compute_batch_norm_gradient(const Call& call, const Variable& upstream) {
  const BatchNormArguments arguments(call);
  const std::vector<bool> is_channel_axis = get_axis_mask(arguments.axes, call[0].shape().rank());
  Integers batch_axes = axis_range(0, call[0].shape().rank());
  std::erase_if(batch_axes, [&](std::int64_t axis) { return is_channel_axis[axis]; });
  const auto average = [&](const Variable& x) { return mean(x, batch_axes, {.keep_dims = true}); };
  const Variable slope =
      average(upstream * (call[0] - arguments.mean)) * square(arguments.inverse_deviation);
  return arguments.gain * (upstream - average(upstream) - (call[0] - average(call[0])) * slope);
}

/// Of tied extrema, the first gets the whole gradient.
Variable route_to_first_extremum(const Call& call, const Variable& upstream,
                                 decltype(&argmax) find_index) {
  const MergedAxes merged(call[0], call.get_axis_list(1));
  const Variable is_selected =
      positions(merged.value, -1) == find_index(merged.value, -1, {.keep_dims = true});
  return merged.restore_shape(
      where(is_selected, reshaped(upstream, concat_extents(merged.outer_sizes, {1})), 0));
}

/// `results` are the gradients of `call`'s float inputs.
void apply_nd4j_convention(std::string_view name, const Call& call, const Variable& upstream,
                           Variables& results) {
  if (name == "batchnorm") {
    results[0] = compute_batch_norm_gradient(call, upstream);
    for (const int i : {1, 2}) results[i] = zeros_like(call[i]);
  } else if (name == "max" || name == "min") {
    results[0] = route_to_first_extremum(call, upstream, name == "max" ? argmax : argmin);
  } else if (name == "maximum" || name == "minimum") {
    // On a tie each operand gets the whole gradient, of which `results` has half.
    const Variable tied = where(call[0] == call[1], 0.5 * upstream, 0);
    for (const int i : {0, 1}) results[i] += sum_like(tied, call[i]);
  } else if (name == "leaky_relu" || name == "elu" || name == "prelu") {
    results[0] = where(call[0] == 0, sum_like(upstream, call[0]), results[0]);
  } else if ((name == "cumsum" || name == "cumprod") && call.has_input(1)) {
    results.push_back(ones_like(call[1]));
  } else if (is_attention(name)) {
    results.resize(name == "dot_product_attention" ? 3 : 7);  // The mask has no gradient.
  } else if (name == "dropout" && call.get_integer(0) == 0) {
    fail(ErrorCode::invalid_argument,
         "it needs the forward call's seed, not 0, to draw the same mask");
  }
}

Variables build_backward(const Entry& forward, const Call& call) {
  const std::string_view name = forward.descriptor.name;
  const std::size_t upstream_index = find_upstream_index(name, call.inputs);
  Variable upstream = call[upstream_index];
  Call forward_call = call;
  forward_call.inputs.erase(forward_call.inputs.begin() +
                            static_cast<std::ptrdiff_t>(upstream_index));
  if (call.read_tensor)
    forward_call.read_tensor = [&](std::size_t i) {
      return call.read_tensor(i < upstream_index ? i : i + 1);
    };
  // Through `identity`, a variable that is passed twice gets a separate gradient for each use.
  Variables float_inputs;
  for (Variable& input : forward_call.inputs) {
    if (is_floating(input.dtype())) input = float_inputs.emplace_back(identity(input));
  }
  if (float_inputs.empty())
    fail(ErrorCode::dtype_mismatch, "it has no floating-point input to differentiate");
  const Variable output = forward.build(forward_call)[0];
  const auto is_single = [](const Variable& x) {
    return x.shape().is_known() && x.shape().element_count() == 1;
  };
  if (is_single(output) && is_single(upstream)) upstream = reshape(upstream, output.shape());
  Variables results = gradients(output, float_inputs, upstream);
  apply_nd4j_convention(name, forward_call, upstream, results);
  return results;
}

}  // namespace

Entry make_backward_entry(const Entry& forward) {
  const OpDescriptor& op = forward.descriptor;
  const Count inputs{op.inputs.least + 1,
                     op.inputs.most == unlimited ? unlimited : op.inputs.most + 1};
  const Counts counts{inputs, op.integers, op.floats, op.flags, {1, op.inputs.most}};
  return {
      make_descriptor(absl::StrCat(op.name, backward_suffix), OpType::custom, counts, op.arguments),
      [&forward](const Call& call) { return build_backward(forward, call); }};
}

}  // namespace gradgraph::samediff

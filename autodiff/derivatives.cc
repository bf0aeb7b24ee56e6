#include "autodiff/derivatives.h"

#include "autodiff/batching/mapping.h"
#include "autodiff/gradients.h"
#include "autodiff/reverse_traversal.h"
#include "graph/body.h"
#include "ops/arithmetic.h"
#include "ops/arrays.h"
#include "ops/extent.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/random_key.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

/// Zeros of x's type that nothing else depends on: the argument of a linear map.
Variable make_dummy_cotangent(const Variable& x) { return identity(zeros_like(stop_gradient(x))); }

/// Evaluates `result`, which is linear in `argument`, with `argument` set to each basis vector.
Variable map_basis_vectors(const Variable& result, const Variable& argument) {
  const Extents sizes = extents(argument);
  const Extent count = element_count(sizes);
  const auto make_basis_vectors = [&](const Variable& indices) {
    const Variable is_one = expand_dims(indices, 1) == iota(argument, count);
    return Variables{
        reshaped(cast(is_one, argument.dtype()), concat_extents({extent(indices, 0)}, sizes))};
  };
  return reshaped(
      batching::map_in_bounded_memory({result}, {argument}, count, make_basis_vectors)[0],
      concat_extents(sizes, extents(result)));
}

void require_matching_types(std::string_view what, ListView<Variable> inputs,
                            ListView<Variable> counterparts) {
  if (inputs.size() != counterparts.size())
    fail(ErrorCode::invalid_argument, "there are ", inputs.size(), " inputs but ",
         counterparts.size(), " ", what, "s");
  for (std::size_t i = 0; i < inputs.size(); ++i)
    require_type(counterparts[i].type(), inputs[i].type(), what, i);
}

/// The gradients of the sum of `ys[i] * upstreams[i]`, with the upstreams held constant.
Variables compute_vjp(const Variables& ys, ListView<Variable> upstreams,
                      ListView<Variable> with_respect_to) {
  return fill_undefined_with_zeros(differentiate(ys, upstreams, with_respect_to), with_respect_to);
}

Variable flatten_and_concat(Variables parts) {
  for (Variable& part : parts) part = reshape(part, {-1});
  return concat(parts);
}

}  // namespace

// A gradient is linear in its upstream, and the gradient of that map is the transposed one.
Variable jvp(const Input& y, ListView<Variable> inputs, ListView<Variable> tangents) {
  require_matching_types("tangent", inputs, tangents);
  const Variable upstream = make_dummy_cotangent(y);
  return compute_vjp(gradients(y, inputs, upstream), tangents, {upstream})[0];
}

Variable derivative(const std::function<Variable(const Variable&)>& function, const Input& x) {
  const Variable copy = identity(x);
  return gradients(function(copy), {copy})[0];
}

Variable jacobian(const Input& y, const Input& x, Sweep sweep) {
  const bool is_tall = y.shape().is_known() && x.shape().is_known() &&
                       y.shape().element_count() > x.shape().element_count();
  if (sweep == Sweep::reverse || (sweep == Sweep::automatic && !is_tall)) {
    const Variable upstream = make_dummy_cotangent(y);
    return map_basis_vectors(gradients(y, {x}, upstream)[0], upstream);
  }
  const Variable tangent = make_dummy_cotangent(x);
  Integers order = axis_range(0, x.shape().rank() + y.shape().rank());
  std::ranges::rotate(order, order.begin() + x.shape().rank());
  return transpose(map_basis_vectors(jvp(y, {x}, {tangent}), tangent), order);
}

Variable hessian(const Input& y, const Input& x) {
  return jacobian(gradients(y, {x})[0], x, Sweep::reverse);
}

Variable joint_hessian(const Input& y, ListView<Variable> inputs) {
  if (inputs.empty()) fail(ErrorCode::invalid_argument, "joint_hessian needs at least one input");
  for (const Variable& input : inputs) {
    if (input.dtype() != inputs[0].dtype())
      fail(ErrorCode::dtype_mismatch, "joint_hessian: ", inputs[0], " and ", input,
           " must have one dtype");
  }
  const Variable gradient = flatten_and_concat(gradients(y, inputs));
  const Variable upstream = make_dummy_cotangent(gradient);
  return map_basis_vectors(flatten_and_concat(gradients(gradient, inputs, upstream)), upstream);
}

Variables hessian_vector_product(const Input& y, ListView<Variable> inputs,
                                 ListView<Variable> vectors) {
  require_matching_types("vector", inputs, vectors);
  return compute_vjp(gradients(y, inputs), vectors, inputs);
}

Variables per_example_gradients(const Input& loss, ListView<Variable> with_respect_to,
                                ListView<Variable> examples) {
  if (examples.empty())
    fail(ErrorCode::invalid_argument,
         "per_example_gradients needs the variables that hold the examples");
  for (const Variable& batch : examples) {
    if (batch.graph() != loss.graph() || batch.shape()[0].is_known())
      fail(ErrorCode::invalid_argument, "per_example_gradients: ", batch,
           " must be in the loss's graph, with a first size that is a name or unknown");
  }
  const Variables batch_gradients = gradients(loss, with_respect_to);
  const batching::Examples mapped(examples);
  Variables from(examples.begin(), examples.end());
  Variables to;
  for (std::size_t i = 0; i < examples.size(); ++i)
    to.push_back(expand_dims(mapped.get_argument(i), 0));
  // Each example gets independent random draws.
  const ScopedKeyIndex key_index(mapped.get_index());
  for (const Variable& key : get_random_keys(loss.graph()))
    to.push_back(mix_loop_counters(from.emplace_back(key)));
  return mapped.map_in_bounded_memory(substitute(batch_gradients, from, to));
}

}  // namespace gradgraph

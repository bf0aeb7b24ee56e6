#include "autodiff/gradients.h"

#include <algorithm>

#include "autodiff/reverse_traversal.h"
#include "graph/graph_data.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

Variables validate_and_differentiate(const Variable& y, ListView<Variable> with_respect_to,
                                     const Variable& upstream) {
  const auto check = [&](const Variable& variable) {
    if (variable.graph() != y.graph() &&
        &get_root_graph(GraphData::of(variable)) == &get_root_graph(GraphData::of(y)))
      fail(ErrorCode::invalid_argument, "gradients: only one of ", variable, " and ", y,
           " is inside the body of a loop or a branch; pass a variable in as a carry to "
           "differentiate by it there");
    if (variable.graph() != y.graph())
      fail(ErrorCode::invalid_argument, "gradients: ", variable, " belongs to another graph than ",
           y);
    if (!is_floating(variable.dtype()))
      fail(ErrorCode::not_differentiable, "gradients: ", variable, " is not floating point");
  };
  check(y);
  std::ranges::for_each(with_respect_to, check);
  return differentiate({y}, {upstream}, with_respect_to);
}

}  // namespace

Variables gradients(const Input& y, ListView<Variable> with_respect_to) {
  return gradients(y, with_respect_to, ones_like(y));
}

Variables gradients(const Input& y, ListView<Variable> with_respect_to, const Input& upstream) {
  if (upstream.dtype() != y.dtype() || !compatible(upstream.shape(), y.shape())) {
    fail(upstream.dtype() == y.dtype() ? ErrorCode::shape_mismatch : ErrorCode::dtype_mismatch,
         "gradients: the upstream gradient ", upstream, " must have the type of ", y);
  }
  find_innermost_graph({y, upstream});
  return fill_undefined_with_zeros(validate_and_differentiate(y, with_respect_to, upstream),
                                   with_respect_to);
}

Variables gradients_where_used(const Input& y, ListView<Variable> with_respect_to) {
  return validate_and_differentiate(y, with_respect_to, ones_like(y));
}

}  // namespace gradgraph

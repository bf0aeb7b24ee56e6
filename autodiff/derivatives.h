// Forward mode, and matrices of derivatives. All come from reverse mode, only add nodes, and can be
// differentiated again.
#pragma once

#include <functional>

#include "../graph/operand.h"

namespace gradgraph {

/// The Jacobian-vector product: the directional derivative of y along `tangents` of `inputs`. A
/// tangent has its input's type, and the result has y's.
Variable jvp(const Input& y, ListView<Variable> inputs, ListView<Variable> tangents);

/// The derivative of an element-wise function at each element of x.
Variable derivative(const std::function<Variable(const Variable&)>& function, const Input& x);

/// How `jacobian` fills its matrix. The result is the same.
enum class Sweep : std::uint8_t {
  automatic,  ///< The one with fewer passes, or reverse if the sizes are not known.
  reverse,    ///< One pass for each element of y.
  forward,    ///< One pass for each element of x.
};
/// The derivative of each element of y by each element of x. It has y's axes, and then x's.
Variable jacobian(const Input& y, const Input& x, Sweep sweep = Sweep::automatic);

/// The second derivatives of the sum of y. It has x's axes twice.
Variable hessian(const Input& y, const Input& x);
/// The same over several variables of one dtype, as one matrix. Its rows and columns are the
/// elements of each of `inputs` in order.
Variable joint_hessian(const Input& y, ListView<Variable> inputs);
/// The Hessian of the sum of y over all `inputs`, times `vectors`, without forming it.
Variables hessian_vector_product(const Input& y, ListView<Variable> inputs,
                                 ListView<Variable> vectors);

/// For each variable, the gradients that the sum of `loss` has when each example is fed alone,
/// along a new first axis. `examples` are the variables whose first axis is the batch, and its size
/// must be dynamic. The work grows linearly with the batch.
Variables per_example_gradients(const Input& loss, ListView<Variable> with_respect_to,
                                ListView<Variable> examples);

}  // namespace gradgraph

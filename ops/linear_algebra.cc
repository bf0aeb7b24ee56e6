#include "ops/linear_algebra.h"

#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

bool has_rank(const Variable& x, int rank) {
  return x.shape().has_rank() && x.shape().rank() == rank;
}

TensorTypes infer_matmul(const Node& node) {
  const DType dtype = common_dtype(node, Accepts::numbers);
  const Shape& a = node.shape(0);
  const Shape& b = node.shape(1);
  if (!a.has_rank() || !b.has_rank()) return {{dtype, Shape::unknown()}};
  if (a.rank() < 2 || b.rank() < 2)
    fail(ErrorCode::shape_mismatch, "both operands must be matrices");
  merge(a[-1], b[-2], "the columns of the first operand and the rows of the second");
  const auto batch = [](const Shape& shape) {
    return std::vector<Dim>(shape.dims().begin(), shape.dims().end() - 2);
  };
  std::vector<Dim> dims = broadcast_shapes(batch(a), batch(b)).dims();
  dims.insert(dims.end(), {a[-2], b[-1]});
  return {{dtype, dims}};
}

Variable matmul_gradient(const DiffContext& context, std::size_t input) {
  const Variable& a = context.inputs[0];
  const Variable& b = context.inputs[1];
  if (input == 0) return matmul(context.upstream(), matrix_transpose(b));
  if (!has_rank(b, 2)) return matmul(matrix_transpose(a), context.upstream());
  // A matrix shared by the batch gets one matmul, not one per example and then their sum.
  const auto rows = [&](const Variable& x) { return has_rank(a, 2) ? x : flatten(x, -1); };
  // The gradient of a transposed matrix is computed in the memory order of the untransposed matrix.
  if (const std::optional<Node> source = b.producer();
      source && source->function->name.ends_with("transpose"))
    return matrix_transpose(matmul(matrix_transpose(rows(context.upstream())), rows(a)));
  return matmul(matrix_transpose(rows(a)), rows(context.upstream()));
}

}  // namespace

void register_linear_algebra_ops(OpRegistry& registry) {
  registry.add({.name = "matmul",
                .min_inputs = 2,
                .costly = true,
                .infer = infer_matmul,
                .do_diff = each_input(matmul_gradient)});
}

Variable matmul(const Input& a, const Input& b) {
  if (has_rank(b, 1)) return squeeze(matmul(a, expand_dims(b, 1)), -1);
  if (has_rank(a, 1)) return squeeze(matmul(expand_dims(a, 0), b), -2);
  return make("matmul", {a, b});
}

Variable linear(const Input& x, const Input& weights, const Input& bias) {
  return matmul(x, weights) + bias;
}
Variable relu_linear(const Input& x, const Input& weights, const Input& bias) {
  return relu(linear(x, weights, bias));
}

}  // namespace gradgraph

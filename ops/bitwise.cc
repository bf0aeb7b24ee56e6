#include "ops/bitwise.h"

#include <cstring>

#include "ops/arithmetic.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

DType to_unsigned_dtype(DType dtype) {
  if (!is_integer(dtype)) fail(ErrorCode::dtype_mismatch, "a rotation takes integers, not ", dtype);
  return find_integer_dtype(size_of(dtype), false).value_or(dtype);
}

}  // namespace

void register_bitwise_ops(OpRegistry& registry) {
  for (const char* name : {"bitwise_and", "bitwise_or", "bitwise_xor", "shift_left", "shift_right"})
    registry.add(elementwise(name, 2, Accepts::integers, no_gradient));
  registry.add(elementwise("bit_count", 1, Accepts::integers, no_gradient));
  registry.add({
      .name = "bit_cast",
      .attributes = {{"dtype", DType::i32}},
      .infer =
          [](const Node& node) {
            const DType dtype = node.attribute<DType>("dtype");
            if (size_of(dtype) != size_of(node.dtype(0)) || is_narrow_float(dtype) ||
                is_narrow_float(node.dtype(0)) || dtype == DType::boolean)
              fail(ErrorCode::dtype_mismatch, "the bits of ", node.dtype(0), " cannot be read as ",
                   dtype);
            return TensorTypes{{dtype, node.shape(0)}};
          },
      .do_diff = no_gradient,
      .kernel =
          [](const KernelCall& call) {
            std::memcpy(call.outputs[0].data, call.inputs[0].data,
                        call.inputs[0].count * size_of(call.inputs[0].dtype));
          },
  });
}

Variable bitwise_and(const Operand& a, const Operand& b) {
  return make("bitwise_and", resolve({&a, &b}));
}
Variable bitwise_or(const Operand& a, const Operand& b) {
  return make("bitwise_or", resolve({&a, &b}));
}
Variable bitwise_xor(const Operand& a, const Operand& b) {
  return make("bitwise_xor", resolve({&a, &b}));
}
Variable bitwise_not(const Input& x) {
  return bitwise_xor(x, x.graph().constant(Tensor::scalar(-1).cast(x.dtype())));
}
Variable shift_left(const Operand& x, const Operand& count) {
  return make("shift_left", resolve({&x, &count}));
}
Variable shift_right(const Operand& x, const Operand& count) {
  return make("shift_right", resolve({&x, &count}));
}

Variable rotate_left(const Operand& x, const Operand& count) {
  const Variables operands = resolve({&x, &count});
  const DType bits = to_unsigned_dtype(operands[0].dtype());
  const std::int64_t width = 8 * size_of(bits);
  const Variable rotation =
      cast(bitwise_and(operands[1], make_scalar_like(operands[0], static_cast<double>(width - 1))),
           bits);
  const Variable word = cast(operands[0], bits);
  return cast(bitwise_or(shift_left(word, rotation), shift_right(word, width - rotation)),
              operands[0].dtype());
}
Variable rotate_right(const Operand& x, const Operand& count) {
  return rotate_left(x, -resolve({&x, &count})[1]);
}

Variable bit_count(const Input& x) { return make("bit_count", {x}); }
Variable bit_hamming_distance(const Operand& a, const Operand& b) {
  return sum(cast(bit_count(bitwise_xor(a, b)), DType::i64));
}

Variable bit_cast(const Input& x, DType dtype) { return make("bit_cast", {x}, {{"dtype", dtype}}); }

}  // namespace gradgraph

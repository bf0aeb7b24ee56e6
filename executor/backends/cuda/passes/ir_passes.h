// The CUDA back end's passes on the IR. Each also rewrites the bodies of control flow.
#pragma once

#include "executor/ir/builder.h"

namespace gradgraph::engine::cuda {

/// Replaces attention by matmuls and a softmax, except where `keeps_fusable` and cuDNN takes it. A
/// matmul with the function `multiply_or_zero` multiplies its terms with that.
void expand_attention(Program& program, bool keeps_fusable);

/// matmul(a, b) + bias -> matmul(a, b, bias), for a vector with one element per column.
void fold_biases(Program& program);

/// Makes large f32 matmuls, convolutions and attention read and write bf16, with casts around them.
/// Weight gradients of matmuls stay f32.
void insert_bf16_casts(Program& program);

inline void rewrite_bodies(Program& program, absl::FunctionRef<void(Program&)> pass) {
  for (Instruction& instruction : program.instructions) {
    if (!instruction.loop) continue;
    Loop loop = *instruction.loop;
    for (Program& body : loop.bodies) pass(body);
    instruction.loop = std::make_shared<const Loop>(std::move(loop));
  }
}

}  // namespace gradgraph::engine::cuda

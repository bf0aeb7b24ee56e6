// The `Primitive::splits` of each primitive but `scan`.
#pragma once

#include "executor/ir/primitive.h"

namespace gradgraph::engine {

Splits get_batch_splits(const Program& program, const Instruction& instruction);
Splits get_reshape_splits(const Program& program, const Instruction& instruction);
Splits get_broadcast_splits(const Program& program, const Instruction& instruction);
Splits get_transpose_splits(const Program& program, const Instruction& instruction);
Splits get_slice_splits(const Program& program, const Instruction& instruction);
Splits get_concat_splits(const Program& program, const Instruction& instruction);
Splits get_elementwise_splits(const Program& program, const Instruction& instruction);
Splits get_arg_reduce_splits(const Program& program, const Instruction& instruction);
Splits get_matmul_splits(const Program& program, const Instruction& instruction);
Splits get_contraction_splits(const Program& program, const Instruction& instruction);
Splits get_gather_splits(const Program& program, const Instruction& instruction);
Splits get_scatter_splits(const Program& program, const Instruction& instruction);
Splits get_one_hot_splits(const Program& program, const Instruction& instruction);
Splits get_check_splits(const Program& program, const Instruction& instruction);
Splits get_attention_splits(const Program& program, const Instruction& instruction);
Splits get_custom_call_splits(const Program& program, const Instruction& instruction);
Splits get_conv_splits(const Program& program, const Instruction& instruction);

}  // namespace gradgraph::engine

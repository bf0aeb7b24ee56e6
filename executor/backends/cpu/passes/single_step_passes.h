// Passes that select instructions to run as one step, outside tile loops.
#pragma once

#include "executor/ir/primitive.h"

namespace gradgraph::engine {

/// A scatter before the commit whose base and result are one parameter's old and new value. It has
/// no splits, so that it can write the parameter's rows and leave the rest untouched.
bool is_in_place_scatter(const Instruction& instruction);

/// `updated_inputs` is as in `CompileOptions`.
void select_in_place_scatters(Program& program, std::span<const std::size_t> updated_inputs);

/// Gathers from a stored bf16 table before the cast, so that no wider copy of the table is made.
void select_bf16_gathers(Program& program);

/// A matmul of one f32 row and a large matrix, which may be f32 or bf16. It has no splits, so
/// that each thread reads a contiguous part of the matrix, in the layout that it is stored in.
extern const Primitive gemv;

/// Replaces one-row matmuls by `gemv`, where the matrix is a constant or an input that the program
/// does not update.
void select_gemvs(Program& program, std::span<const std::size_t> updated_inputs);

}  // namespace gradgraph::engine

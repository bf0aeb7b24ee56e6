// The passes that prepare a program for the CPU's kernels.
#pragma once

#include "executor/runtime/backend.h"

namespace gradgraph::engine {

/// How many of `max_threads` the program can use profitably: all of them, or one.
int choose_program_thread_count(const Program& program, int max_threads);

/// Replaces convolutions with a window of one pixel, and their gradients, by matmuls.
void convert_pointwise_convolutions(Program& program);

/// Groups instructions into loops over tiles that fit a cache, and distributes those over threads.
void tile_program(Program& program, const CompileOptions& options);

/// Peephole fusion of pairs of instructions that one kernel computes.
void fuse_adjacent_instructions(Program& program);

/// Fuses expressions of cheap element-wise functions into chains.
void fuse_chains(Program& program);

}  // namespace gradgraph::engine

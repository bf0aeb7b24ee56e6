// The gradient of a while loop. Not installed.
#pragma once

#include "graph/differential_function.h"

namespace gradgraph {

/// A while node's first carries: the loop condition and the iteration count.
inline constexpr std::size_t while_control_carries = 2;

Variables differentiate_while(const DiffContext& context);

/// Maps (steps to the target state, free slots) to the number of steps before the next checkpoint.
DifferentialFunction make_checkpoint_stride_op();

}  // namespace gradgraph

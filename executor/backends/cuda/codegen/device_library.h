// The device functions that every generated kernel begins with.
#pragma once

#include <string_view>

namespace gradgraph::engine::cuda {

/// Defines op_NAME for each ElementwiseOp, conversions, vector accesses, reductions across threads
/// and scatters. It includes nothing, and also compiles as host C++.
std::string_view get_device_library();

}  // namespace gradgraph::engine::cuda

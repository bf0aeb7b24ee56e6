// NumPy's .npy files.
#pragma once

#include <filesystem>

#include "../../graph/tensor.h"

namespace gradgraph {

/// Reads booleans, integers and floats of up to 64 bits, in any byte order, memory order and format
/// version. Other elements, such as strings, records and pickled objects, are refused.
Tensor load_npy(const std::filesystem::path& path);

/// A read-only view of the file, which may be larger than memory. A `Dataset` reads only each
/// batch's rows. The array must be in C order and the machine's byte order. Saving to the path does
/// not affect the tensor. If another program overwrites the file in place, a `Dataset` throws, but
/// reading elements beyond a truncated file's end raises SIGBUS.
Tensor map_npy(const std::filesystem::path& path);

/// The file is replaced atomically. NumPy has no bf16, so cast that first.
void save_npy(const Tensor& tensor, const std::filesystem::path& path);

}  // namespace gradgraph

// Reading the IDX files of MNIST and Fashion-MNIST.
#pragma once

#include <gradgraph/gradgraph.h>

/// The u8 array in `path` + ".gz", or else in `path` itself.
gradgraph::Tensor read_idx(const std::filesystem::path& path);

// Writing tensors to a safetensors file or to shards, in chunks. Not installed.
#pragma once

#include "weights/safetensors.h"

namespace gradgraph {

struct OutputTensor {
  std::string name;
  Tensor value;
  /// Whether the file gets the transpose of `value`, which is then a matrix.
  bool is_transposed = false;
};

/// `save_safetensors` for tensors with distinct names. Shards are filled in this order.
void write_tensors(const std::vector<OutputTensor>& tensors, const std::filesystem::path& path,
                   const SaveSafetensorsOptions& options);

}  // namespace gradgraph

// Element-wise iteration over two tensors of any dtypes. Not installed.
#pragma once

#include "graph/tensor.h"

namespace gradgraph {

/// Calls `visit` with each pair of elements in order, as doubles. The tensors have equal element
/// counts. They are converted in chunks that fit in the cache.
template <class Visit>
void for_each_pair(const Tensor& a, const Tensor& b, const Visit& visit) {
  constexpr std::int64_t chunk_size = 4096;
  const std::int64_t count = a.element_count();
  for (std::int64_t begin = 0; begin < count; begin += chunk_size) {
    const auto read_chunk = [&](const Tensor& tensor) {
      return tensor.reshaped({count})
          .rows(begin, std::min(begin + chunk_size, count))
          .to_vector<double>();
    };
    const std::vector<double> a_values = read_chunk(a);
    const std::vector<double> b_values = read_chunk(b);
    for (std::size_t i = 0; i < a_values.size(); ++i) visit(a_values[i], b_values[i]);
  }
}

}  // namespace gradgraph

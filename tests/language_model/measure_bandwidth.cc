// Prints the bytes per second that all cores read from memory, with the best number of streams.

#include <gradgraph/gradgraph.h>
#include <omp.h>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <span>

namespace {

/// Each thread reads `StreamCount` sequential streams. The sum counts the elements read.
template <int StreamCount>
double measure_read_rate(std::span<const std::int64_t> ones) {
  // The prime keeps the streams in different cache sets.
  constexpr std::int64_t stream_length = 65521 * 8;
  const std::int64_t block_count = std::ssize(ones) / (StreamCount * stream_length);
  std::int64_t sum = 0;
  const double start = omp_get_wtime();
#pragma omp parallel for reduction(+ : sum)
  for (std::int64_t block = 0; block < block_count; ++block) {
    const std::int64_t* first = ones.data() + block * StreamCount * stream_length;
    for (std::int64_t i = 0; i < stream_length; ++i) {
      for (int stream = 0; stream < StreamCount; ++stream) sum += first[stream * stream_length + i];
    }
  }
  return static_cast<double>(sum) * sizeof(std::int64_t) / (omp_get_wtime() - start);
}

}  // namespace

int main() try {
  // A tensor is in huge pages, as large weights are.
  const auto tensor = gradgraph::Tensor::ones({1 << 26}, gradgraph::DType::i64);
  const std::span<const std::int64_t> ones = tensor.values<std::int64_t>();
  double best_rate = 0;
  for (int round = 0; round < 5; ++round) {
    best_rate = std::max({best_rate, measure_read_rate<1>(ones), measure_read_rate<2>(ones),
                          measure_read_rate<4>(ones), measure_read_rate<8>(ones)});
  }
  std::cout << best_rate << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

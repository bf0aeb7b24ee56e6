// Selects the GPU that a test runs on, and moves test data to and from it.
#pragma once

#include "executor/backends/cuda/runtime/gpu.h"

namespace gradgraph::engine::cuda {

/// GPU 0, or null if the plugin is not built or cannot open it. If the environment variable
/// GRADGRAPH_REQUIRE_GPU is set, it throws instead, so that a run on a GPU cannot pass by skipping.
std::shared_ptr<Gpu> find_real_gpu();

/// The real GPU. Skips the current test if there is none.
std::shared_ptr<Gpu> require_real_gpu();

/// The real GPU if there is one, and otherwise an emulated one.
std::shared_ptr<Gpu> get_test_gpu();

/// The source of a kernel whose `body` reads `operands.p[0]` to `operands.p[operand_count - 1]`.
std::string make_kernel_text(int operand_count, std::string_view body);

template <class T>
std::shared_ptr<std::byte> upload_values(Gpu& gpu, const std::vector<T>& values) {
  std::shared_ptr<std::byte> memory = gpu.allocate(values.size() * sizeof(T));
  const std::unique_ptr<Stream> stream = gpu.create_stream();
  stream->copy(memory.get(), values.data(), values.size() * sizeof(T));
  stream->synchronize();
  return memory;
}

/// Reads `count` values after the work in `stream`.
template <class T>
std::vector<T> download_values(Stream& stream, const std::byte* address, std::size_t count) {
  std::vector<T> values(count);
  stream.copy(values.data(), address, count * sizeof(T));
  stream.synchronize();
  return values;
}

}  // namespace gradgraph::engine::cuda

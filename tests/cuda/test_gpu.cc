#include "tests/cuda/test_gpu.h"

#include <catch2/catch_test_macros.hpp>
#include <cstdlib>

#include "base/fail.h"
#include "tests/cuda/emulated_gpu.h"

namespace gradgraph::engine::cuda {

std::shared_ptr<Gpu> find_real_gpu() {
  try {
#ifdef GRADGRAPH_HAS_CUDA_PLUGIN
    return open_gpu(0);
#else
    fail(ErrorCode::not_found, "the tests were built without GRADGRAPH_CUDA");
#endif
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found || std::getenv("GRADGRAPH_REQUIRE_GPU")) throw;
    return nullptr;
  }
}

std::shared_ptr<Gpu> require_real_gpu() {
  std::shared_ptr<Gpu> gpu = find_real_gpu();
  if (!gpu) SKIP("this test needs a GPU");
  return gpu;
}

std::shared_ptr<Gpu> get_test_gpu() {
  const std::shared_ptr<Gpu> gpu = find_real_gpu();
  return gpu ? gpu : create_emulated_gpu();
}

std::string make_kernel_text(int operand_count, std::string_view body) {
  return absl::StrCat("// end of device library\nstruct Operands { char* p[", operand_count,
                      "]; };\nextern \"C\" __global__ void kernel(Operands operands) {\n", body,
                      "\n}\n");
}

}  // namespace gradgraph::engine::cuda

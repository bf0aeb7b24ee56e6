#include "tests/cuda/test_device.h"

#include "executor/backends/cuda/runtime/cuda_backend.h"
#include "graph/clone_mapping.h"
#include "tests/cuda/emulated_gpu.h"
#include "tests/cuda/test_gpu.h"

gg::Device get_test_device() {
  namespace cuda = gg::engine::cuda;
  static const gg::Device device = [] {
    if (cuda::find_real_gpu()) return gg::Device::cuda();
    constexpr int emulated_index = 1000;
    static gg::engine::Backend* const backend =
        cuda::create_backend(
            cuda::create_emulated_gpu(
                {.name = "emulated GPU", .multiprocessor_count = 132, .has_bf16 = true}))
            .release();
    gg::engine::register_cuda_backend(emulated_index, *backend);
    return gg::Device::cuda(emulated_index);
  }();
  return device;
}

void check_against_cpu(const Variables& fetches, const gg::Feeds& feeds, Tolerance tolerance,
                       gg::ExecutorOptions options) {
  const auto run_copy = [&](const gg::ExecutorOptions& executor_options) {
    const Graph copy = fetches[0].graph().clone();
    Variables copied;
    for (const Variable& fetch : fetches) copied.push_back(map_to_clone(copy, fetch));
    return gg::Executor(copy, executor_options)
        .run(copied, map_to_clone(copy, feeds), {gg::Mode::training});
  };
  options.device = get_test_device();
  const std::vector<Tensor> actual = run_copy(options);
  const std::vector<Tensor> expected = run_copy({.optimize = false});
  for (std::size_t i = 0; i < fetches.size(); ++i) {
    INFO("fetch " << i);
    check_close(actual[i], expected[i], tolerance);
  }
}

// The entry point of the CUDA plugin.

#include "executor/backends/cuda/runtime/cuda_backend.h"

namespace gradgraph::engine::cuda {

extern "C" constexpr CudaPlugin gradgraph_cuda_plugin_1{
    count_gpus, [](int index) { return create_backend(open_gpu(index)); }};

}  // namespace gradgraph::engine::cuda

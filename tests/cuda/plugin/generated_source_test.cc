// That NVRTC compiles what the back end generates. It needs no GPU.

#include "executor/backends/cuda/driver/nvrtc.h"
#include "executor/backends/cuda/runtime/cuda_backend.h"
#include "tests/cuda/emulated_gpu.h"
#include "tests/op_cases/op_graph.h"

namespace gradgraph::engine::cuda {
namespace {

/// Compiles for an H100, and can run nothing.
class CompilingGpu final : public Gpu {
 public:
  const GpuProperties& get_properties() const override { return host_->get_properties(); }
  std::shared_ptr<std::byte> allocate(std::int64_t byte_count) override {
    return host_->allocate(byte_count);
  }
  std::shared_ptr<std::byte> allocate_pinned(std::int64_t byte_count) override {
    return host_->allocate_pinned(byte_count);
  }
  std::unique_ptr<Stream> create_stream() override { return host_->create_stream(); }
  std::optional<LibraryCall> prepare_matmul(const MatmulSpec&) override { return {}; }
  std::optional<LibraryCall> prepare_convolution(const ConvolutionSpec&) override { return {}; }
  std::optional<LibraryCall> prepare_attention(const AttentionSpec&) override { return {}; }

  std::vector<std::unique_ptr<Operation>> compile(std::span<const KernelSource> sources) override {
    for (const KernelSource& source : sources)
      CHECK(compile_to_cubin(source.text, 90).starts_with("\177ELF"));
    kernel_count += sources.size();
    return std::vector<std::unique_ptr<Operation>>(sources.size());
  }

  std::size_t kernel_count = 0;

 private:
  std::shared_ptr<Gpu> host_ = create_emulated_gpu({.name = "H100", .multiprocessor_count = 132});
};

TEST_CASE("cuda: NVRTC compiles the kernels of the op cases") {
  constexpr int index = 1001;
  const auto gpu = std::make_shared<CompilingGpu>();
  static Backend* const backend = create_backend(gpu).release();
  register_cuda_backend(index, *backend);
  const OpTestCases cases = get_all_op_cases();
  // Each dtype gets another sample.
  constexpr std::size_t stride = 12;
  std::size_t first = 0;
  for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::f16}) {
    const Graph graph;
    Variables fetches;
    Feeds feeds;
    for (std::size_t i = first++; i < cases.size(); i += stride) {
      const NameScope scope(graph, std::to_string(i));
      const OpGraph op_graph(cases[i], cases[i].inputs, dtype, Dims::known, graph);
      fetches.push_back(op_graph.output);
      feeds.insert(feeds.end(), op_graph.feeds.begin(), op_graph.feeds.end());
    }
    Executor(graph, {.device = Device::cuda(index)}).plan(fetches, feeds);
  }
  CHECK(gpu->kernel_count >= 4);
}

}  // namespace
}  // namespace gradgraph::engine::cuda

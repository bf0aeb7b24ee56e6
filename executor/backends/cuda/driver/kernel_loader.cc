#include "executor/backends/cuda/driver/kernel_loader.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

#include "base/fail.h"
#include "executor/backends/cuda/driver/nvrtc.h"
#include "executor/backends/cuda/driver/stream.h"

namespace gradgraph::engine::cuda {

struct KernelModule {
  DriverObject<CUmodule> module;
  CUfunction function = nullptr;
  /// The size of `Operands`.
  std::size_t parameter_bytes = 0;
};

namespace {

class Kernel : public Operation {
 public:
  Kernel(std::shared_ptr<const KernelModule> module, const KernelSource& source)
      : module_(std::move(module)),
        block_count_(source.block_count),
        threads_per_block_(source.threads_per_block),
        shared_bytes_(source.shared_bytes) {}

  void enqueue(Stream& stream, std::span<std::byte* const> operands) const override {
    std::byte* const null_operand = nullptr;
    const auto addresses = operands.empty() ? std::span(&null_operand, 1) : operands;
    if (addresses.size_bytes() != module_->parameter_bytes)
      fail(ErrorCode::internal, "the kernel takes ", module_->parameter_bytes / sizeof(void*),
           " operands, got ", operands.size());
    if (block_count_ == 0) return;
    const auto& target = static_cast<DriverStream&>(stream);
    const ContextScope scope(target.get_context());
    void* parameter = static_cast<void*>(const_cast<std::byte**>(addresses.data()));
    GRADGRAPH_CALL_DRIVER(cuLaunchKernel, module_->function, block_count_, 1, 1, threads_per_block_,
                          1, 1, shared_bytes_, target.get_handle(), &parameter, nullptr);
  }

 private:
  std::shared_ptr<const KernelModule> module_;
  unsigned block_count_;
  unsigned threads_per_block_;
  unsigned shared_bytes_;
};

/// Calls `action(i)` for each i below `count`, on up to one thread for each core. It does not use
/// OpenMP, whose thread count is the user's setting for arithmetic on the CPU.
void run_concurrently(std::size_t count, absl::FunctionRef<void(std::size_t)> action) {
  std::atomic<std::size_t> next_index = 0;
  const auto work = [&] {
    for (std::size_t i = next_index++; i < count; i = next_index++) action(i);
  };
  const std::size_t thread_count =
      std::min<std::size_t>(count, std::thread::hardware_concurrency());
  std::vector<std::future<void>> workers;
  for (std::size_t i = 1; i < thread_count; ++i) workers.push_back(std::async(work));
  work();
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace

std::shared_ptr<const KernelModule> KernelLoader::load_module(const std::string& text) {
  const std::string cubin = compile_to_cubin(text, architecture_, disk_cache_);
  const ContextScope scope(context_);
  auto loaded = std::make_shared<KernelModule>();
  CUmodule module = nullptr;
  GRADGRAPH_CALL_DRIVER(cuModuleLoadData, &module, cubin.data());
  loaded->module = {module, {context_, GRADGRAPH_DRIVER(cuModuleUnload)}};
  GRADGRAPH_CALL_DRIVER(cuModuleGetFunction, &loaded->function, module, "kernel");
  std::size_t offset = 0;
  GRADGRAPH_CALL_DRIVER(cuFuncGetParamInfo, loaded->function, 0, &offset, &loaded->parameter_bytes);
  // Without this, a launch may request only 48 KiB.
  GRADGRAPH_CALL_DRIVER(cuFuncSetAttribute, loaded->function,
                        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, max_shared_bytes_);
  return loaded;
}

std::vector<std::unique_ptr<Operation>> KernelLoader::load_kernels(
    std::span<const KernelSource> sources) {
  HashMap<std::string_view, std::shared_ptr<const KernelModule>> modules;
  std::vector<const std::string*> texts;
  for (const KernelSource& source : sources)
    if (modules.try_emplace(source.text).second) texts.push_back(&source.text);
  // The longest sources start first, so that the threads finish at about the same time.
  std::ranges::sort(texts, std::greater(), [](const std::string* text) { return text->size(); });
  run_concurrently(texts.size(), [&](std::size_t i) {
    const std::string& text = *texts[i];
    modules.at(text) = modules_.get_or_create(text, [&] { return load_module(text); });
  });

  std::vector<std::unique_ptr<Operation>> kernels;
  for (const KernelSource& source : sources)
    kernels.push_back(std::make_unique<Kernel>(modules.at(source.text), source));
  return kernels;
}

}  // namespace gradgraph::engine::cuda

// Connects oneDNN's threadpool runtime to our threads.

#include "executor/backends/cpu/kernels/onednn/step.h"
#include "executor/runtime/threads.h"

namespace gradgraph::engine::onednn {
namespace {

class ThreadPoolAdapter final : public dnnl::threadpool_interop::threadpool_iface {
 public:
  int get_num_threads() const override {
    int threads = 1;
    dnnl_threadpool_interop_get_max_concurrency(&threads);
    return threads;
  }

  /// oneDNN then runs its loops serially, without allocating a closure.
  bool get_in_parallel() const override {
    return get_current_part() >= 0 || get_num_threads() == 1;
  }

  void parallel_for(int count, const std::function<void(int, int)>& body) override {
    const int threads = get_num_threads();
    const int part_count = std::min(count, threads);
    run_in_parallel(part_count, [&](int part) {
      set_thread_count(threads);
      for (int index = part; index < count; index += part_count) body(index, count);
    });
  }

  std::uint64_t get_flags() const override { return 0; }
  void wait() override {}
};

}  // namespace

void set_thread_count(int threads) { dnnl_threadpool_interop_set_max_concurrency(threads); }

dnnl::threadpool_interop::threadpool_iface* get_thread_pool() {
  static auto* const adapter = new ThreadPoolAdapter;
  return adapter;
}

}  // namespace gradgraph::engine::onednn

#include "tests/cuda/emulated_gpu.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <functional>
#include <iostream>
#include <map>
#include <mutex>
#include <set>
#include <utility>

#include "base/fail.h"
#include "tests/cuda/emulated_gpu_kernel.h"

namespace gradgraph::engine::cuda {
namespace {

using Task = std::function<void()>;
using Tasks = std::vector<Task>;

void run_tasks(const Tasks& tasks) {
  for (const Task& task : tasks) task();
}

class EmulatedStream;

/// What all emulated GPUs share. Tasks run with `mutex` held.
struct Machine {
  std::mutex mutex;
  std::set<EmulatedStream*> streams;
  /// The size of each allocation of device or pinned memory, by its address.
  std::map<const std::byte*, std::int64_t> allocations;
};

/// It is never destroyed, since static objects may hold device memory.
Machine& get_machine() {
  static auto* const machine = new Machine;
  return *machine;
}

class Recording : public Operation {
 public:
  explicit Recording(Tasks tasks) : tasks_(std::make_shared<Tasks>(std::move(tasks))) {}
  void enqueue(Stream& stream, std::span<std::byte* const> operands) const override;

 private:
  std::shared_ptr<const Tasks> tasks_;
};

class EmulatedStream : public Stream {
 public:
  EmulatedStream() {
    const std::scoped_lock lock(get_machine().mutex);
    get_machine().streams.insert(this);
  }
  ~EmulatedStream() override {
    const std::scoped_lock lock(get_machine().mutex);
    run_pending_tasks();
    get_machine().streams.erase(this);
  }

  void add_task(Task task) {
    const std::scoped_lock lock(get_machine().mutex);
    (captured_ ? *captured_ : pending_).push_back(std::move(task));
  }

  /// The caller holds the machine's mutex. The next `synchronize` reports a fault.
  void run_pending_tasks() noexcept {
    try {
      run_tasks(std::exchange(pending_, {}));
    } catch (...) {
      fault_ = std::current_exception();
    }
  }

  void copy(void* destination, const void* source, std::int64_t byte_count) override {
    if (byte_count > 0) add_task([=] { std::memcpy(destination, source, byte_count); });
  }

  void synchronize() override {
    if (captured_) fail(ErrorCode::internal, "a stream cannot be synchronized during a capture");
    const std::scoped_lock lock(get_machine().mutex);
    run_pending_tasks();
    if (fault_) std::rethrow_exception(std::exchange(fault_, nullptr));
  }

  bool is_idle() override {
    synchronize();
    return true;
  }

  std::unique_ptr<Operation> capture(absl::FunctionRef<void()> enqueue) override {
    if (captured_) fail(ErrorCode::internal, "the stream is already in a capture");
    return std::make_unique<Recording>(record_tasks(enqueue));
  }

  void fork_and_join(int count, absl::FunctionRef<void(int)> enqueue) override {
    if (!captured_) {
      for (int i = 0; i < count; ++i) enqueue(i);
      return;
    }
    std::vector<Tasks> branches;
    for (int i = 0; i < count; ++i) branches.push_back(record_tasks([&] { enqueue(i); }));
    add_task([branches = std::move(branches)]() mutable {
      std::ranges::reverse(branches);
      for (const Tasks& branch : branches) run_tasks(branch);
    });
  }

  double measure(absl::FunctionRef<void()> enqueue) override {
    using Clock = std::chrono::steady_clock;
    synchronize();
    const Clock::time_point start = Clock::now();
    enqueue();
    synchronize();
    return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
  }

 private:
  Tasks record_tasks(absl::FunctionRef<void()> enqueue) {
    Tasks tasks;
    const absl::Cleanup restore = [this, outer = std::exchange(captured_, &tasks)] {
      captured_ = outer;
    };
    enqueue();
    return tasks;
  }

  Tasks pending_;
  Tasks* captured_ = nullptr;
  std::exception_ptr fault_;
};

void Recording::enqueue(Stream& stream, std::span<std::byte* const> /*operands*/) const {
  static_cast<EmulatedStream&>(stream).add_task([tasks = tasks_] { run_tasks(*tasks); });
}

/// An operand that a kernel does not access may be null, or the end of an allocation.
void check_device_address(const std::byte* address, std::size_t operand_index) {
  if (!address) return;
  const auto& allocations = get_machine().allocations;
  const auto next = allocations.upper_bound(address);
  if (next == allocations.begin() || address > std::prev(next)->first + std::prev(next)->second)
    fail(ErrorCode::internal, "kernel operand ", operand_index,
         " is neither device nor pinned memory");
}

class EmulatedKernel : public Operation {
 public:
  EmulatedKernel(const HostKernel& kernel, const LaunchOptions& options)
      : kernel_(kernel), options_(std::make_shared<LaunchOptions>(options)) {}

  void enqueue(Stream& stream, std::span<std::byte* const> operands) const override {
    std::vector<std::byte*> addresses(operands.begin(), operands.end());
    if (addresses.empty()) addresses.push_back(nullptr);
    if (addresses.size() != kernel_.operand_count)
      fail(ErrorCode::internal, "the kernel takes ", kernel_.operand_count, " operands, got ",
           operands.size());
    static_cast<EmulatedStream&>(stream).add_task(
        [kernel = kernel_, options = options_, addresses = std::move(addresses)] {
          for (std::size_t i = 0; i < addresses.size(); ++i) check_device_address(addresses[i], i);
          options->is_reversed = !options->is_reversed;
          run_on_host(kernel, *options, addresses.data());
        });
  }

 private:
  HostKernel kernel_;
  std::shared_ptr<LaunchOptions> options_;
};

/// Also the alignment of allocations.
constexpr std::int64_t guard_bytes = 256;
/// A run of these is a huge number, and differs from the NaN that a stray kernel would copy.
constexpr std::byte guard_byte{0x7e};

std::byte* allocate_guarded(std::int64_t byte_count) {
  auto* const start = static_cast<std::byte*>(
      ::operator new(byte_count + 2 * guard_bytes, std::align_val_t{guard_bytes}));
  std::byte* const address = std::fill_n(start, guard_bytes, guard_byte);
  std::fill_n(std::fill_n(address, byte_count, poison_byte), guard_bytes, guard_byte);
  const std::scoped_lock lock(get_machine().mutex);
  get_machine().allocations.emplace(address, byte_count);
  return address;
}

void release_guarded(std::byte* address, std::int64_t byte_count) {
  const std::scoped_lock lock(get_machine().mutex);
  for (EmulatedStream* stream : get_machine().streams) stream->run_pending_tasks();
  get_machine().allocations.erase(address);
  for (const std::byte* guard : {address - guard_bytes, address + byte_count}) {
    if (std::count(guard, guard + guard_bytes, guard_byte) == guard_bytes) continue;
    std::cerr << "emulated GPU: out-of-bounds write " << (guard < address ? "before" : "after")
              << " an allocation of " << byte_count << " bytes\n";
    std::abort();
  }
  ::operator delete(address - guard_bytes, std::align_val_t{guard_bytes});
}

class EmulatedGpu : public Gpu, public std::enable_shared_from_this<EmulatedGpu> {
 public:
  explicit EmulatedGpu(GpuProperties properties) : properties_(std::move(properties)) {}

  const GpuProperties& get_properties() const override { return properties_; }

  std::shared_ptr<std::byte> allocate(std::int64_t byte_count) override {
    const std::int64_t free_bytes = properties_.memory_bytes - allocated_bytes_;
    if (byte_count > free_bytes)
      fail(ErrorCode::out_of_memory, "out of GPU memory: cannot allocate ", byte_count,
           " bytes on ", properties_.name, ", where ", free_bytes, " of ", properties_.memory_bytes,
           " bytes are free");
    allocated_bytes_ += byte_count;
    return {allocate_guarded(byte_count), [gpu = shared_from_this(), byte_count](std::byte* data) {
              release_guarded(data, byte_count);
              gpu->allocated_bytes_ -= byte_count;
            }};
  }

  std::shared_ptr<std::byte> allocate_pinned(std::int64_t byte_count) override {
    return {allocate_guarded(byte_count),
            [byte_count](std::byte* data) { release_guarded(data, byte_count); }};
  }

  std::unique_ptr<Stream> create_stream() override { return std::make_unique<EmulatedStream>(); }

  std::vector<std::unique_ptr<Operation>> compile(std::span<const KernelSource> sources) override {
    const std::vector<HostKernel> kernels = compile_for_host(sources);
    std::vector<std::unique_ptr<Operation>> operations;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      const KernelSource& source = sources[i];
      check_launch_limits(source, properties_);
      operations.push_back(std::make_unique<EmulatedKernel>(
          kernels[i], LaunchOptions{source.block_count, source.threads_per_block,
                                    source.shared_bytes, kernel_count_++ % 2 == 0}));
    }
    return operations;
  }

  std::optional<LibraryCall> prepare_matmul(const MatmulSpec&) override { return {}; }
  std::optional<LibraryCall> prepare_convolution(const ConvolutionSpec&) override { return {}; }
  std::optional<LibraryCall> prepare_attention(const AttentionSpec&) override { return {}; }

 private:
  GpuProperties properties_;
  std::atomic<std::int64_t> allocated_bytes_ = 0;
  /// Its parity is the order of a kernel's first launch.
  std::atomic<unsigned> kernel_count_ = 0;
};

}  // namespace

std::shared_ptr<Gpu> create_emulated_gpu(GpuProperties properties) {
  return std::make_shared<EmulatedGpu>(std::move(properties));
}

}  // namespace gradgraph::engine::cuda

// The device boundary: what a back end provides, after the common passes.
#pragma once

#include "base/device_memory.h"
#include "executor/executor.h"
#include "executor/ir/program.h"
#include "executor/runtime/plan_memory.h"

namespace gradgraph::engine {

/// The location of a program's input: a feed, or a fixed address on the back end.
struct InputBinding {
  /// An index into the run's feeds, or -1.
  int feed = -1;
  std::byte* address = nullptr;
  /// For a parameter, the version of its last write.
  const std::uint64_t* version = nullptr;
};

struct CompileOptions {
  /// One for each of the program's inputs.
  std::vector<InputBinding> inputs{};
  /// For each of its updates, the index of the input that is overwritten.
  std::vector<std::size_t> updated_inputs{};
  /// Holds the run-invariant values.
  std::shared_ptr<PlanMemory> memory = std::make_shared<PlanMemory>();
  /// The rest are as in ExecutorOptions.
  int threads = 1;
  bool optimize = true;
  bool mixed_precision = false;
  std::int64_t memory_limit = 0;
  bool check_memory = false;
};

/// A compiled program. It is immutable, so threads may run it at once, each in its own workspace.
class Executable {
 public:
  /// The state of one run at a time. The caller owns the arena, which keeps nothing between calls.
  class Workspace {
   public:
    virtual ~Workspace() = default;
    /// Computes the run-invariant values that are stale. It is called before the first run, and
    /// again after a parameter has been changed by anything but this workspace.
    virtual void initialize(std::byte* arena) = 0;
    /// Updates parameters only if every check has passed. `profile` may be null.
    virtual void run(std::byte* arena, ListView<Feed> feeds, ListView<Tensor> results,
                     Profile* profile) = 0;
  };

  struct Footprint {
    std::int64_t arena_bytes = 0;
    std::int64_t invariant_bytes = 0;

    std::int64_t get_total() const { return arena_bytes + invariant_bytes; }
  };

  virtual ~Executable() = default;
  virtual PlanSummary get_summary() const = 0;
  virtual Footprint get_footprint() const = 0;
  /// The executable must outlive it.
  virtual std::unique_ptr<Workspace> create_workspace() const = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;
  /// Null if the back end computes in host memory.
  virtual DeviceMemory* get_device_memory() = 0;
  /// Fusion and lowering belong to the back end, which runs on the host what it has no kernel for.
  virtual std::unique_ptr<Executable> compile(Program program, const CompileOptions& options) = 0;
};

/// It also computes the values that shapes depend on, for every device.
Backend& get_cpu_backend();

/// Runs a program of the CPU back end once, in memory of its own.
void run_once(const Executable& executable, ListView<Feed> feeds, ListView<Tensor> results);

/// The options' device, with the GPU's index filled in from the rank if it names none.
Device resolve_device(const ExecutorOptions& options);
/// Loads the CUDA plugin when it is first needed. Back ends live until the process ends.
Backend& get_backend(const Device& device);
/// Makes `Device::cuda(index)` refer to `backend`. It lets tests emulate a GPU.
void register_cuda_backend(int index, Backend& backend);

/// The plugin exports one as `gradgraph_cuda_plugin_1`, whose suffix is the version of this
/// interface.
struct CudaPlugin {
  int (*count_gpus)();
  std::unique_ptr<Backend> (*create_backend)(int index);
};

}  // namespace gradgraph::engine

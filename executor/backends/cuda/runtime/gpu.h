// What the CUDA back end needs from a GPU. The plugin implements it on the driver and on NVIDIA's
// libraries, and the tests on the host, so nothing else in the back end includes CUDA.
#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "executor/ir/view.h"
#include "ops/geometry.h"

namespace gradgraph::engine::cuda {

class Stream;

/// A prepared kernel, library call or recorded sequence. Threads may enqueue it concurrently.
class Operation {
 public:
  virtual ~Operation() = default;
  /// `operands` are device addresses, and are read before it returns.
  virtual void enqueue(Stream& stream, std::span<std::byte* const> operands) const = 0;
};

/// An in-order queue, used by one thread at a time. A device fault surfaces as an Error.
class Stream {
 public:
  virtual ~Stream() = default;
  /// Enqueues a copy. Each address is device, pinned or ordinary host memory, and is in use until
  /// the stream is synchronized.
  virtual void copy(void* destination, const void* source, std::int64_t byte_count) = 0;
  virtual void synchronize() = 0;
  virtual bool is_idle() = 0;

  /// Records what `enqueue` adds to this stream as a CUDA graph, without running it. The result
  /// takes no operands. The recorded operations and their memory must outlive it.
  virtual std::unique_ptr<Operation> capture(absl::FunctionRef<void()> enqueue) = 0;
  /// Calls `enqueue(i)` for each i below `count`. In a capture they become parallel branches, which
  /// later work joins; otherwise they run in order.
  virtual void fork_and_join(int count, absl::FunctionRef<void(int)> enqueue) = 0;
  /// Enqueues `enqueue`'s work, waits for it, and returns its time on the device in microseconds.
  virtual double measure(absl::FunctionRef<void()> enqueue) = 0;
};

struct KernelSource {
  /// A translation unit without includes. It defines `extern "C" __global__ void kernel(Operands)`,
  /// where `struct Operands { char* p[N]; }` holds max(1, operand count) addresses.
  std::string text;
  std::int64_t block_count = 1;
  int threads_per_block = 32;
  /// Dynamic shared memory, declared as `extern __shared__ __align__(16) char shared_memory[]`.
  int shared_bytes = 0;
};

/// Its last operand is a workspace of `workspace_bytes`, aligned to 256 bytes.
struct LibraryCall {
  std::unique_ptr<Operation> operation;
  /// For plans and profiles, for example "cuBLASLt".
  std::string name;
  std::int64_t workspace_bytes = 0;
};

/// Operands: a, b, [bias], c. Computes c = a * b + bias on views of shape [batch, rows, columns];
/// their `buffer` and `offset` are unused. a and b have one dtype of bf16, f32 and f64, and stride
/// 1 along one matrix axis. Their batch stride may be 0. c is row-major, and is f32 or bf16 if they
/// are bf16. Sums are in f32 or wider, and f32 operands are never rounded to TF32.
struct MatmulSpec {
  View a;
  View b;
  View c;
  /// A dense vector of c's dtype with one element per column.
  bool has_bias = false;
  /// A power of two that divides every operand's address.
  int alignment_bytes = 256;
};

enum class ConvolutionPass : std::uint8_t { forward, input_gradient, weight_gradient };

/// Operands: (input, weights, output), (output gradient, weights, input gradient) or (input, output
/// gradient, weight gradient). All are dense, of one dtype, and aligned to 16 bytes. Images are
/// [batch, spatial..., channels], and weights [output channels, window..., input channels/groups].
struct ConvolutionSpec {
  ConvolutionPass pass;
  DType dtype;
  std::int64_t batch;
  std::int64_t input_channels;
  std::int64_t output_channels;
  std::int64_t groups;
  /// One to three spatial axes.
  std::vector<WindowAxis> axes;
};

/// The operands are bf16 views of shape [batch, time, heads, depth] with stride 1 along the depth,
/// aligned to 16 bytes. Forward: query, key, value, then output and statistics. Gradient: query,
/// key, value, output, output gradient, statistics, then the gradients of query, key and value.
/// The statistics are each row's log-sum-exp, as dense f32 [batch, heads, query time].
struct AttentionSpec {
  bool is_gradient = false;
  /// Query i sees the keys up to i.
  bool is_causal = false;
  double scale = 1;
  /// In the order above, without the statistics.
  std::vector<View> views;
};

struct GpuProperties {
  std::string name;
  int multiprocessor_count = 1;
  /// The most that one block may request.
  int max_shared_bytes = 48 << 10;
  bool has_bf16 = false;
  std::int64_t memory_bytes = std::int64_t{4} << 30;
};

/// Throws unless the GPU can launch `source`. A `block_count` of 0 launches nothing.
void check_launch_limits(const KernelSource& source, const GpuProperties& properties);

/// Every method may be called from any thread, and reports failure with an Error that names the
/// cause. All results are repeatable bit for bit.
class Gpu {
 public:
  virtual ~Gpu() = default;
  virtual const GpuProperties& get_properties() const = 0;

  /// Device memory, aligned to 256 bytes. Throws `out_of_memory` if the device is full.
  /// Releasing it, or pinned memory, waits for the work of every stream.
  virtual std::shared_ptr<std::byte> allocate(std::int64_t byte_count) = 0;
  /// Host memory that kernels can access at the same address.
  virtual std::shared_ptr<std::byte> allocate_pinned(std::int64_t byte_count) = 0;
  virtual std::unique_ptr<Stream> create_stream() = 0;

  /// One operation for each source. Equal texts are compiled once, and the others concurrently.
  virtual std::vector<std::unique_ptr<Operation>> compile(
      std::span<const KernelSource> sources) = 0;

  /// Empty if no library takes the case, in which case the back end generates a kernel.
  virtual std::optional<LibraryCall> prepare_matmul(const MatmulSpec& spec) = 0;
  virtual std::optional<LibraryCall> prepare_convolution(const ConvolutionSpec& spec) = 0;
  virtual std::optional<LibraryCall> prepare_attention(const AttentionSpec& spec) = 0;
};

/// The number of visible GPUs. Throws `not_found` if there is none. Only the plugin defines it.
int count_gpus();

/// The GPU with this CUDA device index, which stays open until the process exits. Only the plugin
/// defines it.
std::shared_ptr<Gpu> open_gpu(int index);

}  // namespace gradgraph::engine::cuda

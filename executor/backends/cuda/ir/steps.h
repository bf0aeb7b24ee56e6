// A lowered program for the GPU: steps on symbolic buffers, before they are fused into kernels.
#pragma once

#include <variant>

#include "base/error.h"
#include "executor/backends/cuda/ir/expression.h"
#include "executor/backends/cuda/runtime/gpu.h"
#include "executor/ir/primitive.h"
#include "executor/runtime/backend.h"

namespace gradgraph::engine::cuda {

enum class BufferKind : std::uint8_t {
  temporary,
  feed,
  result,
  parameter,
  constant,
  /// One int that any failed check sets. Stores to parameters are predicated on it.
  failure_flag,
  /// A CheckRecord in pinned host memory.
  check_record,
  /// The part of a buffer that one iteration of a scan sees.
  loop_slice,
};

struct Buffer {
  BufferKind kind = BufferKind::temporary;
  std::int64_t bytes = 0;
  /// The index of the feed, the result or the check. For a loop slice, the buffer that it lies in.
  int index = 0;
  /// For a parameter.
  std::byte* address = nullptr;
  bool is_updated = false;
  Tensor constant{};
  /// For a loop slice: the loop's id and trip count, and the bytes between iterations.
  int loop = 0;
  std::int64_t iteration_count = 0;
  std::int64_t iteration_stride = 0;
};

/// What to throw if a check fails. With a `suffix`, the offending value stands before that.
struct CheckError {
  ErrorCode code;
  std::string message;
  std::string suffix{};
  bool is_value_unsigned = false;
};

/// A loop nest. All its loads happen before its stores, element by element.
struct Task {
  struct Store {
    View destination;
    Expr value;
  };
  struct Check {
    Expr has_failed;
    /// For the error message.
    Expr value;
    int record;
  };

  /// The output axes, and then the reduced ones. Outside reductions, no view moves along those.
  Sizes shape;
  int output_rank = 0;
  std::vector<Store> stores{};
  std::vector<Check> checks{};
  /// Whether only the updates of parameters need it.
  bool is_update = false;

  bool has_reduction() const { return output_rank < std::ssize(shape); }
  std::int64_t count_outputs() const { return product(absl::MakeSpan(shape).first(output_rank)); }
};

/// Combines `updates` [outer, count, inner] into the rows `indices` of `table` [outer, rows,
/// inner], in the order of the indices. All three are dense.
struct Scatter {
  View table;
  View indices;
  View updates;
  ElementwiseOp op;
  double scale;
};

/// A library call, or an instruction that runs on the host.
struct Call {
  std::string name;
  std::string library;
  std::vector<View> reads;
  std::vector<View> writes;
  /// Exactly one is set.
  std::shared_ptr<const Operation> operation{};
  std::shared_ptr<const Executable> host_executable{};
};

struct Step;
using Steps = std::vector<Step>;

struct ControlFlow {
  /// `scan`, `while_loop` or `conditional`.
  Opcode opcode;
  int id = 0;
  /// For a while loop, an estimate.
  std::int64_t count = 1;
  /// Whether a scan counts its iterations down.
  bool is_reversed = false;
  View condition{};
  /// For a while loop: the check that reports its cancellation.
  int record = -1;
  /// A conditional has two.
  std::vector<Steps> bodies{};
};

struct Step : std::variant<Task, Scatter, Call, ControlFlow> {
  using variant::variant;
};

/// The tables that steps refer to.
struct Resources {
  static constexpr int failure_flag = 0;

  int add_buffer(Buffer buffer);
  /// The buffer that a loop slice lies in, or the buffer itself.
  int get_root(int buffer) const;
  /// A power of two, up to 256, that divides the buffer's address in every iteration.
  std::int64_t get_alignment(int buffer) const;

  std::deque<Buffer> buffers{Buffer{.kind = BufferKind::failure_flag}};
  std::vector<CheckError> checks;
  int loop_count = 0;
};

/// Two accesses to one buffer commute if both are reads, or both are reports of failure.
enum class AccessKind : std::uint8_t { read, write, report };

struct Access {
  /// A root buffer.
  int buffer;
  AccessKind kind;

  bool conflicts_with(const Access& other) const {
    return buffer == other.buffer && (kind != other.kind || kind == AccessKind::write);
  }
  friend auto operator<=>(const Access&, const Access&) = default;
};

/// Sorted and distinct. It includes the bodies of control flow.
std::vector<Access> list_accesses(const Step& step, const Resources& resources);

void visit_nodes(const Task& task, absl::FunctionRef<bool(const Expr&)> visit);
/// Calls `visit` for the step, and for each step in its bodies at any depth.
void visit_steps(const Step& step, absl::FunctionRef<void(const Step&)> visit);

/// The task on another iteration space. Empty if `transform` fails for any view.
std::optional<Task> transform_task(const Task& task, Sizes shape, int output_rank,
                                   ViewTransform transform);

/// Joins adjacent axes wherever all strides allow, and drops those of size 1. The axis
/// `partition_axis`, if not -1, is joined only with inner ones, and receives its new index.
Task coalesce_axes(const Task& task, int& partition_axis);

}  // namespace gradgraph::engine::cuda

// The instruction set, and what holds for each primitive on every device.
#pragma once

#include <functional>
#include <span>

#include "executor/ir/program.h"

namespace gradgraph::engine {

/// The key of a back end's tables. Each but the last is a primitive below.
enum class Opcode : std::uint8_t {
  reshape,
  broadcast,
  transpose,
  slice,
  map,
  reduce,
  arg_reduce,
  matmul,
  contract_leading_axes,
  concat,
  pad_with_zeros,
  gather,
  scatter_add,
  scatter,
  one_hot,
  iota,
  checked_indices,
  checked_divisor,
  require_finite,
  commit,
  fence,
  conv,
  conv_input_gradient,
  conv_weight_gradient,
  pool,
  attention,
  attention_gradient,
  custom_call,
  scan,
  while_loop,
  conditional,
  tile_loop,
  /// A primitive that another library defines, such as a collective. It runs on the host.
  host_callback,
};

/// One way to compute an instruction in independent parts: for each operand, the axis that is
/// split, or `unsplit_axis`. An unsplit output is the reduction of the parts' results.
struct Split {
  absl::InlinedVector<int, 4> inputs;
  absl::InlinedVector<int, 4> outputs;
};
using Splits = absl::InlinedVector<Split, 4>;

/// An instruction whose operands have been assigned buffers.
struct BufferizedInstruction {
  const Instruction& instruction;
  std::span<const View> inputs;
  std::span<const View> outputs;
};

struct HostCallback {
  /// For plans and profiles.
  std::string label;
  std::string library;
  /// Takes the host addresses of the dense inputs, then of the outputs.
  std::function<void(std::byte* const* operands)> run;
};

struct Primitive {
  Opcode opcode;
  std::string_view name;
  /// Set for primitives that only reinterpret a buffer. Empty if the input must be copied.
  std::optional<View> (*view)(const Instruction&, const View& input, const Sizes& shape) = nullptr;
  /// Outermost axis first. Without it, the instruction is never partitioned.
  Splits (*splits)(const Program&, const Instruction&) = nullptr;
  /// Set for compute-bound primitives.
  std::int64_t (*multiply_adds)(const Program&, const Instruction&) = nullptr;
  /// Whether it must run once and in order: no instruction is moved across it.
  bool is_barrier = false;
  /// Set for `Opcode::host_callback`.
  HostCallback (*prepare_callback)(const BufferizedInstruction&) = nullptr;
};

/// The function that reduces the parts of an unsplit output.
ElementwiseOp get_combiner(const Instruction& instruction);

/// Includes the instruction's bodies.
std::int64_t count_multiply_adds(const Program& program, const Instruction& instruction);

/// Applies the attributes of a `slice` or a `pad_with_zeros` to the larger operand.
View apply_slice(const Instruction& instruction, View view, const Sizes& slice_shape);

/// The index of the optional mask among the inputs of `attention` or `attention_gradient`.
std::size_t get_mask_index(const Instruction& instruction);
/// Which optional inputs it has. The key lengths are the last input.
bool has_mask(const Instruction& instruction);
bool has_key_lengths(const Instruction& instruction);

/// The factor of a scatter's updates, or of attention's scores.
double get_scale(const Instruction& instruction);
/// Of `require_finite`. It may be infinite.
double get_magnitude_limit(const Instruction& instruction);

namespace primitives {

// Views of one input. The output's shape is the argument, where no attributes are named.
extern const Primitive reshape;
extern const Primitive broadcast;
extern const Primitive transpose;  ///< Attributes: the order.
extern const Primitive slice;      ///< Attributes: the start and the step of each axis.

/// An element-wise function of inputs that broadcast.
extern const Primitive map;
/// Combines the axes that have size 1 in the output. With two inputs, sums their product, which is
/// `multiply_or_zero` if there is an attribute.
extern const Primitive reduce;
extern const Primitive arg_reduce;  ///< Attributes: the axis.
extern const Primitive matmul;      ///< (a, b, [addend])
/// (a, b, [addend]): the sum, over all axes but the last, of the outer products of a's and b's
/// rows.
extern const Primitive contract_leading_axes;

extern const Primitive concat;          ///< Attributes: the axis.
extern const Primitive pad_with_zeros;  ///< Zeros around its input. Attributes: as for slice.
/// Their indices are i64 and in range. Attributes of the first two: the axis, and for a
/// scatter the bits of a double that scales the updates.
extern const Primitive gather;
extern const Primitive scatter_add;
/// As scatter_add, with the function `multiply`, `maximum`, `minimum` or `copy`.
extern const Primitive scatter;
extern const Primitive one_hot;
/// 0, 1, 2... in row-major order, in i64, u64 or u32. It has no inputs.
extern const Primitive iota;

/// Attributes: the size of the axis, and the minimum index allowed. Returns non-negative indices.
extern const Primitive checked_indices;
extern const Primitive checked_divisor;
/// Fails on NaN and infinity. An optional attribute, the bits of a positive double, makes it also
/// fail on a magnitude of at least that.
extern const Primitive require_finite;
/// A no-op. Parameters are written only after it, and nothing after it can fail.
extern const Primitive commit;
/// A no-op that no tile loop crosses. Its attribute keeps it from being merged with other fences.
extern const Primitive fence;

// Images are [batch, spatial..., channels] and weights [window..., input channels, output
// channels]. Attributes: a packed Window.
extern const Primitive conv;                  ///< (x, weights)
extern const Primitive conv_input_gradient;   ///< (gradient, weights)
extern const Primitive conv_weight_gradient;  ///< (x, gradient)
extern const Primitive pool;

// Operands are [batch, time, heads, depth]. Two optional inputs follow: a mask that is added to the
// scores, and the key lengths, which are i64 [batch or 1, 1, 1, 1] and in range. Attributes:
// whether it is causal, the bits of the scale, and whether it has key lengths.
extern const Primitive attention;
extern const Primitive attention_gradient;

/// The host kernel that an op defines. Attributes: the batch's rank, and how many inputs have those
/// axes.
extern const Primitive custom_call;

extern const Primitive scan;
/// Runs its body while the first carry, a bool, is true. Its count is only an estimate, for the
/// cost model.
extern const Primitive while_loop;
/// Runs the first body if the first input, a bool, is true, and else the second.
extern const Primitive conditional;
/// With an attribute, the tiles run one after another, each on all threads.
extern const Primitive tile_loop;

}  // namespace primitives
}  // namespace gradgraph::engine

// From instructions on values to steps on buffers.
//
// A value stays a formula, and is inlined into its users, until something needs it in memory.
#pragma once

#include "base/hash_map.h"
#include "executor/backends/cuda/ir/steps.h"

namespace gradgraph::engine::cuda {

/// What the lowering of all bodies of one program shares.
struct LoweringContext {
  Gpu& gpu;
  const CompileOptions& options;
  Resources& resources;
  HashMap<const void*, int> constant_buffers{};
};

class Lowering {
 public:
  /// Steps that read the program's inputs from `inputs` and leave its outputs in `destinations`. A
  /// destination may be an input's memory: every read then sees the old value.
  static Steps lower(LoweringContext& context, const Program& program, std::span<const View> inputs,
                     std::span<const View> destinations);

  LoweringContext& get_context() const { return context_; }
  const Value& operator[](ValueId id) const { return program_[id]; }

  const Formula& get_formula(ValueId id);
  /// The value broadcast to `shape`. It is stored first if that would repeat more work than
  /// `max_cost`.
  Expr get_broadcast(ValueId id, const Sizes& shape, int max_cost = 2);
  /// The value in memory, with any strides.
  View get_view(ValueId id);
  View get_dense_view(ValueId id) { return make_dense(get_view(id)); }
  /// Stores the formula unless it is better inlined.
  void define(ValueId id, Formula formula);
  void define(ValueId id, const View& view) { values_[id] = {make_load(view), view.shape}; }

  View allocate(DType dtype, const Sizes& shape);
  View materialize(const Formula& formula);
  /// The view itself, or a dense copy that all callers share.
  View make_dense(const View& view);
  /// `value` has the destination's shape.
  void add_store(const View& destination, Expr value);
  /// Combines the axes that have size 1 in `shape`, which has the operand's rank.
  Formula add_reduction(ElementwiseOp op, const Formula& operand, const Sizes& shape,
                        bool is_matmul = false);
  /// Returns the buffer of a new check's record.
  int add_check_record(CheckError error);
  void add_step(Step step);
  /// Returns false, and adds nothing, if `call` is empty.
  bool add_library_call(std::string name, std::optional<LibraryCall> call, std::vector<View> reads,
                        std::vector<View> writes);

  /// For a scatter, whose table is the instruction's first input.
  void add_scatter(const Instruction& instruction, Scatter scatter);

  /// The output and the statistics of each attention so far, by its inputs and attributes.
  HashMap<std::pair<ValueIds, Sizes>, std::pair<View, View>> attention_results;

 private:
  Lowering(LoweringContext& context, const Program& program)
      : context_(context), program_(program), values_(program.values.size()) {}

  void analyze_uses();
  void find_in_place_scatters(std::span<const View> destinations);
  void lower_view(const Instruction& instruction);
  bool is_worth_inlining(ValueId id, const Formula& formula) const;
  void assign_outputs(std::span<const View> destinations);

  LoweringContext& context_;
  const Program& program_;
  std::vector<Formula> values_;
  /// By value: how many computations read it, directly or through views.
  std::vector<int> reader_counts_;
  /// By value: whether one of those reads it from memory.
  std::vector<bool> needs_memory_;
  HashMap<View, View> dense_copies_;
  /// The results of the scatters that update a destination in place, after all reads of it.
  HashSet<ValueId> in_place_results_;
  std::vector<Scatter> deferred_scatters_;
  bool is_after_commit_ = false;
  Steps steps_;
};

/// Defines the outputs of an instruction that is not a view.
void lower_instruction(Lowering& lowering, const Instruction& instruction);

void lower_matmul(Lowering& lowering, const Instruction& instruction);
void lower_attention(Lowering& lowering, const Instruction& instruction);
void lower_convolution(Lowering& lowering, const Instruction& instruction);
void lower_pool(Lowering& lowering, const Instruction& instruction);
void lower_control_flow(Lowering& lowering, const Instruction& instruction);
/// Runs the instruction on the CPU back end, with bf16 operands widened to f32.
void lower_on_host(Lowering& lowering, const Instruction& instruction);

/// Up to this many multiply-adds, a generated matmul that fuses with its neighbors is faster than a
/// launch of a library kernel.
inline constexpr std::int64_t max_generated_multiply_adds = 1 << 24;

}  // namespace gradgraph::engine::cuda

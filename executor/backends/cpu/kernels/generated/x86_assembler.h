// The AVX2 instructions and the addressing that generated code uses.
#pragma once

#include <optional>
#include <span>

#include "executor/backends/cpu/kernels/generated/dataflow.h"
#include "executor/backends/cpu/kernels/generated/x86_arithmetic.h"
#include "executor/backends/cpu/kernels/kernel.h"

namespace gradgraph::engine::generated {

/// rbx holds the scratch pointer. rax, rcx and the last vector register are temporaries.
class X86Assembler : public Xbyak::CodeGenerator {
 public:
  static constexpr int register_count = 15;

  X86Assembler(DType dtype, std::span<const Stream> streams);

  /// Selects whether the following instructions work on a vector or on its first lane.
  void set_vectorized(bool is_vectorized) { is_vectorized_ = is_vectorized; }
  std::int64_t get_value_bytes() const { return is_vectorized_ ? vector_bytes : element_bytes_; }

  /// Returns an offset that is a multiple of `vector_bytes`.
  std::int64_t allocate_scratch(std::int64_t bytes);
  std::int64_t get_scratch_bytes() const { return scratch_bytes_; }

  /// Keeps the pointers of the first few of `ranked_streams` in registers.
  void emit_prologue(std::span<const int> ranked_streams, bool has_calls);
  void emit_epilogue();
  /// Repeats what `emit_body` emits, `count` times or else as the function's argument says.
  template <class Body>
  void emit_loop(std::optional<std::int64_t> count, const Body& emit_body) {
    const std::int64_t counter = count ? allocate_scratch(sizeof(std::int64_t)) : argument_offset_;
    if (count) {
      mov(rcx, *count);
      mov(qword[rbx + counter], rcx);
    }
    Xbyak::Label start;
    L(start);
    stream_in_rax_ = -1;
    emit_body();
    dec(qword[rbx + counter]);
    jnz(start, T_NEAR);
  }
  void emit_advance(int stream, std::int64_t bytes);

  /// For a constant or a load.
  void emit_load(int destination, const DataflowNode& node);
  void emit_store(const DataflowNode& node, int source);
  void emit_scratch_load(int destination, std::int64_t offset);
  void emit_scratch_store(std::int64_t offset, int source);
  /// Stores the first lane in every lane of a vector.
  void emit_scratch_fill(std::int64_t offset, int source);
  /// For a fused multiply-add, `destination` may be any of the arguments.
  void emit_operation(Operation operation, int destination, std::array<int, 3> arguments);
  /// Applies the map kernel to arrays of `bytes` in the scratch area, of which the last is the
  /// result. It overwrites every vector register.
  void emit_call(ElementwiseOp function, std::span<const std::int64_t> offsets, std::int64_t bytes);

  /// Appends the constants, and makes the code executable and read-only.
  void finish();

 private:
  Xbyak::Xmm get_register(int index) const;
  Xbyak::RegExp get_address(int stream, std::int64_t offset);
  /// In bytes. It is 0 for a scalar.
  std::int64_t get_lane_stride(int stream) const;
  int get_lane_count() const { return static_cast<int>(get_value_bytes() / element_bytes_); }
  bool is_f64() const { return element_bytes_ == sizeof(double); }
  void emit_broadcast(int destination, const Xbyak::Address& source);
  void emit_contiguous_load(int destination, const Xbyak::Address& source);
  void emit_contiguous_store(const Xbyak::Address& destination, int source);
  void emit_bool_load(int destination, const DataflowNode& node);

  DType dtype_;
  std::int64_t element_bytes_;
  /// Valid until `finish`.
  std::span<const Stream> streams_;
  bool is_vectorized_ = false;
  std::int64_t scratch_bytes_ = 0;
  std::int64_t argument_offset_ = 0;
  /// The pointers that a call takes.
  std::int64_t call_operands_offset_ = 0;
  HashMap<int, Xbyak::Reg64> stream_registers_;
  int stream_in_rax_ = -1;
  Xbyak::Label constants_label_;
  std::vector<std::int64_t> constants_;
  HashMap<std::int64_t, int> constant_indices_;
  HashMap<std::pair<ElementwiseOp, std::int64_t>, KernelPtr> kernels_;
};

}  // namespace gradgraph::engine::generated

#ifdef __x86_64__

#include "executor/backends/cpu/kernels/generated/x86_assembler.h"

#include <bit>
#include <utility>

#include "base/memory.h"
#include "executor/backends/cpu/kernels/simd/simd.h"

namespace gradgraph::engine::generated {
namespace {

constexpr int temporary_register = X86Assembler::register_count;
constexpr std::int64_t pointer_bytes = sizeof(void*);

void run_kernel(const Kernel* kernel, Pointers operands) { kernel->run(operands); }

}  // namespace

X86Assembler::X86Assembler(DType dtype, std::span<const Stream> streams)
    : CodeGenerator(Xbyak::DEFAULT_MAX_CODE_SIZE, Xbyak::AutoGrow),
      dtype_(dtype),
      element_bytes_(size_of(dtype)),
      streams_(streams) {
  allocate_scratch(std::ssize(streams) * pointer_bytes);
  argument_offset_ = allocate_scratch(sizeof(std::int64_t));
  call_operands_offset_ = allocate_scratch(max_grid_operands * pointer_bytes);
}

std::int64_t X86Assembler::allocate_scratch(std::int64_t bytes) {
  return std::exchange(scratch_bytes_, scratch_bytes_ + round_up(bytes, vector_bytes));
}

void X86Assembler::emit_prologue(std::span<const int> ranked_streams, bool has_calls) {
  // The seventh push aligns the stack for calls.
  for (const Xbyak::Reg64& saved : {rbx, rbp, r12, r13, r14, r15, rax}) push(saved);
  mov(rbx, rdi);
  mov(qword[rbx + argument_offset_], rsi);
  const std::array registers{rbp, r12, r13, r14, r15, rsi, rdi, rdx, r8, r9, r10, r11};
  constexpr std::size_t callee_saved_count = 5;
  const std::size_t count = has_calls ? callee_saved_count : registers.size();
  stream_registers_.clear();
  stream_in_rax_ = -1;
  for (std::size_t i = 0; i < std::min(count, ranked_streams.size()); ++i) {
    stream_registers_.emplace(ranked_streams[i], registers[i]);
    mov(registers[i], qword[rbx + ranked_streams[i] * pointer_bytes]);
  }
}

void X86Assembler::emit_epilogue() {
  vzeroupper();
  for (const Xbyak::Reg64& saved : {rax, r15, r14, r13, r12, rbp, rbx}) pop(saved);
  ret();
}

void X86Assembler::emit_advance(int stream, std::int64_t bytes) {
  if (bytes == 0) return;
  stream_in_rax_ = -1;
  const auto emit_addition = [&](const Xbyak::Operand& pointer) {
    if (std::in_range<std::int32_t>(bytes)) return add(pointer, static_cast<std::uint32_t>(bytes));
    mov(rcx, bytes);
    add(pointer, rcx);
  };
  const auto found = stream_registers_.find(stream);
  found != stream_registers_.end() ? emit_addition(found->second)
                                   : emit_addition(qword[rbx + stream * pointer_bytes]);
}

Xbyak::Xmm X86Assembler::get_register(int index) const {
  return is_vectorized_ ? Xbyak::Xmm(Xbyak::Operand::YMM, index) : Xbyak::Xmm(index);
}

Xbyak::RegExp X86Assembler::get_address(int stream, std::int64_t offset) {
  const auto found = stream_registers_.find(stream);
  const bool is_in_register = found != stream_registers_.end();
  if (!is_in_register && std::exchange(stream_in_rax_, stream) != stream)
    mov(rax, qword[rbx + stream * pointer_bytes]);
  const Xbyak::Reg64 base = is_in_register ? found->second : rax;
  if (std::in_range<std::int32_t>(offset)) return base + static_cast<std::size_t>(offset);
  mov(rcx, offset);
  return base + rcx;
}

std::int64_t X86Assembler::get_lane_stride(int stream) const {
  if (!is_vectorized_) return 0;
  return streams_[stream].has_fixed_vectors ? element_bytes_ : streams_[stream].strides.back();
}

void X86Assembler::emit_broadcast(int destination, const Xbyak::Address& source) {
  if (!is_vectorized_) return emit_contiguous_load(destination, source);
  const Xbyak::Ymm result(destination);
  is_f64() ? vbroadcastsd(result, source) : vbroadcastss(result, source);
}

void X86Assembler::emit_contiguous_load(int destination, const Xbyak::Address& source) {
  const Xbyak::Xmm result = get_register(destination);
  if (is_vectorized_) return vmovups(result, source);
  is_f64() ? vmovsd(result, source) : vmovss(result, source);
}

void X86Assembler::emit_contiguous_store(const Xbyak::Address& destination, int source) {
  const Xbyak::Xmm value = get_register(source);
  if (is_vectorized_) return vmovups(destination, value);
  is_f64() ? vmovsd(destination, value) : vmovss(destination, value);
}

void X86Assembler::emit_bool_load(int destination, const DataflowNode& node) {
  const Xbyak::Xmm result = get_register(destination);
  const Xbyak::Xmm zero = get_register(temporary_register);
  const std::int64_t stride = get_lane_stride(node.stream);
  vpxor(zero, zero, zero);
  if (stride == 1) {
    const Xbyak::Address source = ptr[get_address(node.stream, node.immediate)];
    is_f64() ? vpmovzxbq(result, source) : vpmovzxbd(result, source);
  } else {
    const Xbyak::Xmm bytes(destination);
    for (int lane = 0; lane < get_lane_count(); ++lane)
      vpinsrb(bytes, lane == 0 ? Xbyak::Xmm(temporary_register) : bytes,
              ptr[get_address(node.stream, node.immediate + lane * stride)], lane);
    is_f64() ? vpmovzxbq(result, bytes) : vpmovzxbd(result, bytes);
  }
  is_f64() ? vpcmpgtq(result, result, zero) : vpcmpgtd(result, result, zero);
}

void X86Assembler::emit_load(int destination, const DataflowNode& node) {
  if (node.operation == Operation::load_bool) return emit_bool_load(destination, node);
  if (node.operation == Operation::constant) {
    const auto [entry, added] = constant_indices_.try_emplace(node.immediate, constants_.size());
    if (added) constants_.push_back(node.immediate);
    return emit_broadcast(destination,
                          ptr[rip + constants_label_ + entry->second * int{sizeof(std::int64_t)}]);
  }
  const std::int64_t stride = get_lane_stride(node.stream);
  const Xbyak::Address first = ptr[get_address(node.stream, node.immediate)];
  if (stride == element_bytes_) return emit_contiguous_load(destination, first);
  emit_broadcast(destination, first);
  const Xbyak::Xmm result = get_register(destination);
  for (int lane = 1; stride != 0 && lane < get_lane_count(); ++lane) {
    emit_broadcast(temporary_register,
                   ptr[get_address(node.stream, node.immediate + lane * stride)]);
    vblendps(result, result, get_register(temporary_register),
             is_f64() ? 3 << (2 * lane) : 1 << lane);
  }
}

void X86Assembler::emit_store(const DataflowNode& node, int source) {
  const std::int64_t stride = get_lane_stride(node.stream);
  const bool is_bool = node.operation == Operation::store_bool;
  if (!is_bool && (!is_vectorized_ || stride == element_bytes_))
    return emit_contiguous_store(ptr[get_address(node.stream, node.immediate)], source);
  if (is_bool) {
    const Xbyak::Xmm flags = get_register(temporary_register);
    vpsrld(flags, get_register(source), 31);
    source = temporary_register;
  }
  const int lanes_per_half = is_f64() ? 2 : 4;
  for (int lane = 0; lane < get_lane_count(); ++lane) {
    if (lane == lanes_per_half) vextractf128(Xbyak::Xmm(temporary_register), Xbyak::Ymm(source), 1);
    const Xbyak::Xmm half(lane < lanes_per_half ? source : temporary_register);
    const int index = lane % lanes_per_half;
    const Xbyak::Address target = ptr[get_address(node.stream, node.immediate + lane * stride)];
    if (is_bool) {
      vpextrb(target, half, index * element_bytes_);
    } else if (is_f64()) {
      index == 0 ? vmovlps(target, half) : vmovhps(target, half);
    } else {
      vextractps(target, half, index);
    }
  }
}

void X86Assembler::emit_scratch_load(int destination, std::int64_t offset) {
  emit_contiguous_load(destination, ptr[rbx + offset]);
}

void X86Assembler::emit_scratch_store(std::int64_t offset, int source) {
  emit_contiguous_store(ptr[rbx + offset], source);
}

void X86Assembler::emit_scratch_fill(std::int64_t offset, int source) {
  const Xbyak::Ymm filled(temporary_register);
  is_f64() ? vbroadcastsd(filled, Xbyak::Xmm(source)) : vbroadcastss(filled, Xbyak::Xmm(source));
  vmovups(ptr[rbx + offset], filled);
}

void X86Assembler::emit_operation(Operation operation, int destination,
                                  std::array<int, 3> arguments) {
  emit_arithmetic(
      *this, operation, dtype_, get_register(destination),
      {get_register(arguments[0]), get_register(arguments[1]), get_register(arguments[2])});
}

void X86Assembler::emit_call(ElementwiseOp function, std::span<const std::int64_t> offsets,
                             std::int64_t bytes) {
  KernelPtr& kernel = kernels_[{function, bytes}];
  if (!kernel) {
    Grid grid{.columns = bytes / element_bytes_};
    grid.column_strides.fill(element_bytes_);
    kernel = simd::find_map(function, dtype_)(grid);
  }
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    lea(rax, ptr[rbx + offsets[i]]);
    mov(qword[rbx + call_operands_offset_ + i * pointer_bytes], rax);
  }
  mov(rdi, std::bit_cast<std::uintptr_t>(kernel.get()));
  lea(rsi, ptr[rbx + call_operands_offset_]);
  mov(rax, std::bit_cast<std::uintptr_t>(&run_kernel));
  vzeroupper();
  call(rax);
  stream_in_rax_ = -1;
}

void X86Assembler::finish() {
  while (getSize() % sizeof(std::int64_t) != 0) int3();
  L(constants_label_);
  for (const std::int64_t bits : constants_) dq(bits);
  readyRE();
}

}  // namespace gradgraph::engine::generated

#endif

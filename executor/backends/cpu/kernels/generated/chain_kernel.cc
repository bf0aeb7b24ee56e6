// Generates a chain's kernel for one grid. A row is a loop over full vectors, followed by narrower
// passes down to one element, so no access is masked and none passes the end of a row.

#include "base/fail.h"
#include "executor/backends/cpu/kernels/generated/vector_program.h"

#ifdef __x86_64__

#include <absl/functional/function_ref.h>
#include <absl/hash/hash.h>
#include <absl/synchronization/mutex.h>
#include <hwy/per_target.h>

#include <bit>

#include "base/hash_map.h"
#include "base/memory.h"
#include "executor/backends/cpu/kernels/generated/x86_arithmetic.h"

namespace gradgraph::engine::generated {
namespace {

using Xbyak::Reg64;
using Xbyak::Xmm;

/// The narrower passes use AVX2, which has only these.
constexpr int register_count = 16;
constexpr int no_register = -1;
constexpr int max_unroll_factor = 4;

bool is_leaf(const VectorInstruction& instruction) { return instruction.operands.empty(); }

class Generator : public Xbyak::CodeGenerator {
 public:
  using Function = void (*)(Pointers operands);

  /// The code starts `padding` bytes into its page.
  Generator(const VectorProgram& program, std::span<const DType> dtypes, const Grid& grid,
            int vector_bytes, std::size_t padding)
      : CodeGenerator(padding + get_max_code_bytes(program), Xbyak::DontSetProtectRWE),
        program_(program),
        dtypes_(dtypes.begin(), dtypes.end()),
        grid_(grid),
        element_bytes_(static_cast<int>(size_of(dtypes.back()))),
        vector_bytes_(vector_bytes),
        last_uses_(program.size()),
        registers_(program.size(), no_register),
        constants_(program.size()) {
    for (int index = 0; index < std::ssize(program); ++index) {
      for (const int operand : program[index].operands) last_uses_[operand] = index;
    }
    setSize(padding);
    emit_constants();
    // A first pass, whose code is discarded, finds the registers that remain for invariant values.
    const std::size_t entry_offset = getSize();
    emit_pass(vector_bytes, 0);
    setSize(entry_offset);
    function_ = getCurr<Function>();
    emit_function();
    setProtectModeRE();
  }

  Function get_function() const { return function_; }

 private:
  static std::size_t get_max_code_bytes(const VectorProgram& program) {
    // Up to three bools are loaded for an instruction. There are 11 passes, and one for invariants.
    constexpr std::size_t max_instruction_bytes = 128;
    return 1024 + program.size() * max_instruction_bytes * 12;
  }

  /// rdi holds the argument and then counts rows, and rax is the column.
  static Reg64 get_pointer(std::size_t operand) {
    using enum Xbyak::Operand::Code;
    static constexpr std::array<int, max_grid_operands> pointers{RSI, RDX, R8,  R9,  R10,
                                                                 R11, RBX, RBP, R12, R13};
    return Reg64(pointers[operand]);
  }
  static constexpr std::size_t first_callee_saved_pointer = 6;

  static Xmm get_vector(int index, int bytes) {
    return bytes > 32 ? Xbyak::Zmm(index) : bytes > 16 ? Xmm(Xbyak::Ymm(index)) : Xmm(index);
  }

  bool is_f32() const { return element_bytes_ == sizeof(float); }

  void emit_constants() {
    L(zero_bytes_);
    for (int i = 0; i < 2; ++i) dq(0);
    for (std::size_t index = 0; index < program_.size(); ++index) {
      if (program_[index].op != Operation::constant) continue;
      const double value = program_[index].constant;
      L(constants_[index]);
      dq(is_f32() ? std::bit_cast<std::uint32_t>(static_cast<float>(value))
                  : std::bit_cast<std::uint64_t>(value));
    }
    align(memory_alignment);
  }

  void emit_function() {
    for (std::size_t i = first_callee_saved_pointer; i < dtypes_.size(); ++i) push(get_pointer(i));
    for (std::size_t i = 0; i < dtypes_.size(); ++i) mov(get_pointer(i), ptr[rdi + 8 * i]);
    Xbyak::Label row_loop;
    mov(rdi, grid_.rows);
    L(row_loop);
    emit_row();
    if (grid_.rows > 1) {
      for (std::size_t i = 0; i < dtypes_.size(); ++i) {
        if (grid_.row_strides[i] == 0) continue;
        mov(rcx, grid_.row_strides[i]);
        add(get_pointer(i), rcx);
      }
      dec(rdi);
      jnz(row_loop, T_NEAR);
    }
    for (std::size_t i = dtypes_.size(); i-- > first_callee_saved_pointer;) pop(get_pointer(i));
    vzeroupper();
    ret();
  }

  void emit_row() {
    for (int index = 0; index < std::ssize(program_); ++index) {
      const VectorInstruction& instruction = program_[index];
      if (!is_invariant(instruction) || used_register_count_ + hoisted_count_ == register_count)
        continue;
      registers_[index] = register_count - ++hoisted_count_;
      emit_load(index, get_vector(registers_[index], vector_bytes_), vector_bytes_, 0);
    }
    const int lane_count = vector_bytes_ / element_bytes_;
    const int unroll_factor = program_.size() <= 16 ? max_unroll_factor : max_unroll_factor / 2;
    const std::int64_t remainder = grid_.columns % (unroll_factor * lane_count);
    xor_(eax, eax);
    if (grid_.columns > remainder) {
      Xbyak::Label column_loop;
      mov(rcx, grid_.columns - remainder);
      L(column_loop);
      for (int i = 0; i < unroll_factor; ++i) emit_pass(vector_bytes_, i * lane_count);
      add(rax, unroll_factor * lane_count);
      cmp(rax, rcx);
      jb(column_loop, T_NEAR);
    }
    for (int column = 0, bytes = vector_bytes_; column < remainder; bytes /= 2) {
      for (; column + bytes / element_bytes_ <= remainder; column += bytes / element_bytes_)
        emit_pass(bytes, column);
    }
  }

  bool is_invariant(const VectorInstruction& instruction) const {
    return instruction.op == Operation::constant ||
           (instruction.op == Operation::load && grid_.column_strides[instruction.input] == 0);
  }

  int allocate_register() {
    const int index = std::countr_one(live_registers_);
    if (index >= register_count) fail(ErrorCode::internal, "a chain has too many live values");
    live_registers_ |= 1U << index;
    used_register_count_ = std::max(used_register_count_, index + 1);
    return index;
  }

  /// Computes `bytes` of the result, from `column` past rax. An input is loaded at each use.
  void emit_pass(int bytes, int column) {
    live_registers_ = 0;
    for (int index = 0; index < std::ssize(program_); ++index) {
      const VectorInstruction& instruction = program_[index];
      if (is_leaf(instruction)) continue;
      std::array<Xmm, 3> operands;
      unsigned dying_registers = 0;
      for (std::size_t i = 0; i < instruction.operands.size(); ++i) {
        const int operand = instruction.operands[i];
        const bool is_loaded = is_leaf(program_[operand]) && registers_[operand] == no_register;
        operands[i] = get_vector(is_loaded ? allocate_register() : registers_[operand], bytes);
        if (is_loaded) emit_load(operand, operands[i], bytes, column);
        if (is_loaded || (!is_leaf(program_[operand]) && last_uses_[operand] == index))
          dying_registers |= 1U << operands[i].getIdx();
      }
      live_registers_ &= ~dying_registers;
      registers_[index] = allocate_register();
      emit_arithmetic(*this, instruction.op, dtypes_.back(), get_vector(registers_[index], bytes),
                      operands);
    }
    const Xmm result = get_vector(registers_.back(), bytes);
    const Xbyak::Address address = get_address(dtypes_.size() - 1, column);
    bytes == 4   ? vmovss(address, result)
    : bytes == 8 ? vmovsd(address, result)
                 : vmovups(address, result);
  }

  Xbyak::Address get_address(std::size_t operand, int column) {
    const auto size = static_cast<int>(size_of(dtypes_[operand]));
    return ptr[get_pointer(operand) + rax * size + column * size];
  }

  void emit_load(int index, const Xmm& to, int bytes, int column) {
    const VectorInstruction& leaf = program_[index];
    if (leaf.op == Operation::constant) return emit_broadcast(to, ptr[rip + constants_[index]]);
    const bool is_broadcast = is_invariant(leaf);
    const Xbyak::Address address =
        is_broadcast ? ptr[get_pointer(leaf.input)] : get_address(leaf.input, column);
    if (dtypes_[leaf.input] != DType::boolean)
      return is_broadcast ? emit_broadcast(to, address) : emit_narrow_load(to, address, bytes);
    const Xmm flags(to.getIdx());
    is_broadcast ? vpbroadcastb(flags, address)
                 : emit_narrow_load(flags, address, bytes / element_bytes_);
    vpcmpgtb(flags, flags, ptr[rip + zero_bytes_]);
    is_f32() ? vpmovsxbd(to, flags) : vpmovsxbq(to, flags);
  }

  /// Reads exactly `bytes`.
  void emit_narrow_load(const Xmm& to, const Xbyak::Address& address, int bytes) {
    switch (bytes) {
      case 1: return vpbroadcastb(to, address);
      case 2: return vpbroadcastw(to, address);
      case 4: return vmovss(to, address);
      case 8: return vmovsd(to, address);
      default: return vmovups(to, address);
    }
  }

  void emit_broadcast(const Xmm& to, const Xbyak::Address& address) {
    is_f32() ? vpbroadcastd(to, address) : vpbroadcastq(to, address);
  }

  VectorProgram program_;
  std::vector<DType> dtypes_;
  Grid grid_;
  int element_bytes_;
  int vector_bytes_;
  /// These three have an entry for each instruction.
  std::vector<int> last_uses_;
  std::vector<int> registers_;
  std::vector<Xbyak::Label> constants_;
  Xbyak::Label zero_bytes_;
  unsigned live_registers_ = 0;
  /// Passes use the lowest registers, and invariant values the highest.
  int used_register_count_ = 0;
  int hoisted_count_ = 0;
  Function function_ = nullptr;
};

/// Owns the code, which the kernels of all plans share.
using SharedCode = std::shared_ptr<const Generator>;

class CodeCache {
 public:
  SharedCode get_or_create(const Sizes& key, absl::FunctionRef<SharedCode()> create) {
    const absl::MutexLock lock(mutex_);
    if (entries_.size() >= sweep_size_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      sweep_size_ = 2 * entries_.size() + 1;
    }
    std::weak_ptr<const Generator>& entry = entries_[key];
    SharedCode code = entry.lock();
    if (!code) entry = code = create();
    return code;
  }

 private:
  absl::Mutex mutex_;
  HashMap<Sizes, std::weak_ptr<const Generator>> entries_;
  std::size_t sweep_size_ = 1;
};

}  // namespace

KernelPtr prepare_chain(const MapChain& chain, std::span<const DType> dtypes,
                        const Grid& grid) try {
  static auto* const cache = new CodeCache;
  const auto vector_bytes = static_cast<int>(hwy::VectorBytes());
  Sizes key = chain.pack();
  key.insert(key.begin(), {vector_bytes, grid.rows, grid.columns, std::ssize(chain.nodes)});
  for (std::size_t i = 0; i < dtypes.size(); ++i) {
    key.insert(key.end(),
               {static_cast<std::int64_t>(dtypes[i]), grid.row_strides[i], grid.column_strides[i]});
  }
  SharedCode code = cache->get_or_create(key, [&] {
    // Each kernel has its own pages. At one offset, all would compete for the same cache sets.
    const std::size_t padding = absl::HashOf(key) % 56 * memory_alignment;
    return std::make_shared<const Generator>(trace_chain(chain), dtypes, grid, vector_bytes,
                                             padding);
  });
  const Generator::Function function = code->get_function();
  return make_kernel(
      [function, owner = std::move(code)](Pointers operands) { function(operands); });
} catch (const Xbyak::Error& error) {
  rethrow_assembler_error(error);
}

}  // namespace gradgraph::engine::generated

#else

namespace gradgraph::engine::generated {

KernelPtr prepare_chain(const MapChain& chain, std::span<const DType>, const Grid&) {
  fail(ErrorCode::internal, "this CPU has no kernel for ", chain.format());
}

}  // namespace gradgraph::engine::generated

#endif

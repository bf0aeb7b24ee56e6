#include "executor/backends/cpu/kernels/generated/map_chain.h"

#ifdef __x86_64__

#include <hwy/per_target.h>

#include "base/fail.h"
#include "executor/backends/cpu/kernels/generated/x86_arithmetic.h"

namespace gradgraph::engine::generated {
namespace {

using Code = Xbyak::CodeGenerator;
using Xbyak::Xmm;

/// The immediate operand of vcmpps.
enum class Predicate : std::uint8_t { equal, less, less_equal, unordered, not_equal };

void emit_comparison(Code& code, Predicate predicate, bool is_f32, const Xmm& to, const Xmm& a,
                     const Xmm& b) {
  const auto bits = static_cast<std::uint8_t>(predicate);
  if (!to.isZMM()) return is_f32 ? code.vcmpps(to, a, b, bits) : code.vcmppd(to, a, b, bits);
  is_f32 ? code.vcmpps(code.k1, a, b, bits) : code.vcmppd(code.k1, a, b, bits);
  is_f32 ? code.vpmovm2d(to, code.k1) : code.vpmovm2q(to, code.k1);
}

/// The instructions overwrite a factor (the form 213) or the addend (231).
void emit_fused_product(Code& code, Operation operation, bool is_f32, const Xmm& to, Xmm a, Xmm b,
                        const Xmm& c) {
  using Emitter = void (Code::*)(const Xmm&, const Xmm&, const Xbyak::Operand&);
  // By the operation, the form, and whether it is f64.
  static constexpr Emitter emitters[3][2][2] = {
      {{&Code::vfmadd213ps, &Code::vfmadd213pd}, {&Code::vfmadd231ps, &Code::vfmadd231pd}},
      {{&Code::vfmsub213ps, &Code::vfmsub213pd}, {&Code::vfmsub231ps, &Code::vfmsub231pd}},
      {{&Code::vfnmadd213ps, &Code::vfnmadd213pd}, {&Code::vfnmadd231ps, &Code::vfnmadd231pd}}};
  const auto& forms =
      emitters[static_cast<int>(operation) - static_cast<int>(Operation::multiply_add)];
  if (to == b) std::swap(a, b);
  if (to == a) return (code.*forms[0][!is_f32])(to, b, c);
  if (to != c) code.vmovaps(to, c);
  (code.*forms[1][!is_f32])(to, a, b);
}

}  // namespace

void emit_arithmetic(Code& code, Operation operation, DType dtype, const Xmm& to,
                     const std::array<Xmm, 3>& operands) {
  const auto& [a, b, c] = operands;
  const bool is_f32 = dtype == DType::f32;
  const auto compare = [&](Predicate predicate) {
    emit_comparison(code, predicate, is_f32, to, operands[0], operands[1]);
  };
  switch (operation) {
    case Operation::copy: return code.vmovaps(to, a);
    case Operation::add: return is_f32 ? code.vaddps(to, a, b) : code.vaddpd(to, a, b);
    case Operation::subtract: return is_f32 ? code.vsubps(to, a, b) : code.vsubpd(to, a, b);
    case Operation::multiply: return is_f32 ? code.vmulps(to, a, b) : code.vmulpd(to, a, b);
    case Operation::divide: return is_f32 ? code.vdivps(to, a, b) : code.vdivpd(to, a, b);
    case Operation::sqrt: return is_f32 ? code.vsqrtps(to, a) : code.vsqrtpd(to, a);
    case Operation::maximum: return is_f32 ? code.vmaxps(to, a, b) : code.vmaxpd(to, a, b);
    case Operation::minimum: return is_f32 ? code.vminps(to, a, b) : code.vminpd(to, a, b);
    case Operation::multiply_add:
    case Operation::multiply_subtract:
    case Operation::negated_multiply_add:
      return emit_fused_product(code, operation, is_f32, to, a, b, c);
    case Operation::bit_and: return code.vandps(to, a, b);
    case Operation::bit_and_not: return code.vandnps(to, a, b);
    case Operation::bit_or: return code.vorps(to, a, b);
    case Operation::bit_xor: return code.vxorps(to, a, b);
    case Operation::equal: return compare(Predicate::equal);
    case Operation::not_equal: return compare(Predicate::not_equal);
    case Operation::less: return compare(Predicate::less);
    case Operation::less_equal: return compare(Predicate::less_equal);
    case Operation::unordered: return compare(Predicate::unordered);
    case Operation::select:
      if (!to.isZMM()) return code.vblendvps(to, c, b, a);
      code.vpmovd2m(code.k1, a);
      return code.vblendmps(to | code.k1, c, b);
    default:
      fail(ErrorCode::internal, "the operation ", static_cast<int>(operation),
           " is not arithmetic");
  }
}

void rethrow_assembler_error(const Xbyak::Error& error) {
  if (error == Xbyak::ERR_CANT_ALLOC || error == Xbyak::ERR_CANT_PROTECT) throw std::bad_alloc();
  fail(ErrorCode::internal, "code generation failed: ", error.what());
}

bool can_generate_code() try {
  static const bool allows_executable_memory =
      Code(Xbyak::DEFAULT_MAX_CODE_SIZE, Xbyak::DontSetProtectRWE)
          .setProtectModeRE(/*throwException=*/false);
  return allows_executable_memory && hwy::VectorBytes() >= 32;
} catch (const Xbyak::Error& error) {
  rethrow_assembler_error(error);
}

}  // namespace gradgraph::engine::generated

#else

bool gradgraph::engine::generated::can_generate_code() { return false; }

#endif

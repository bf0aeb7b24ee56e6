#include "ops/complex.h"

#include "ops/arithmetic.h"
#include "ops/complex_shape.h"
#include "ops/indexing.h"
#include "ops/linear_algebra.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

struct Parts {
  explicit Parts(const Variable& z, int min_rank = 0) {
    require_complex(z, min_rank);
    // A size that is not known yet is checked by the split and the squeeze.
    const Variables halves = split(z, 2, -1);
    real = squeeze(halves[0], -1);
    imaginary = squeeze(halves[1], -1);
  }

  /// Multiplies both by a power of two that brings their squares into range, and returns it.
  Variable rescale() {
    const bool is_wide = real.dtype() == DType::f64;
    const double limit = is_wide ? 0x1p400 : 0x1p40;
    const double factor = is_wide ? 0x1p600 : 0x1p90;
    const Variable magnitude = stop_gradient(abs(real) + abs(imaginary));
    Variable scale = where(magnitude > limit, 1 / factor,
                           where(magnitude < 1 / limit, factor, make_scalar_like(real, 1)));
    real *= scale;
    imaginary *= scale;
    return scale;
  }

  Variable real;
  Variable imaginary;
};

/// The scale factors are beyond the range of f16.
Variable widen(const Variable& z) { return is_narrow_float(z.dtype()) ? cast(z, DType::f32) : z; }

}  // namespace

void require_complex(const Variable& z, int min_rank) {
  if (!is_floating(z.dtype()))
    fail(ErrorCode::dtype_mismatch, "complex values must be floating point, not ", z);
  if (z.shape().has_rank() && (z.shape().rank() <= min_rank || !compatible(z.shape()[-1], 2)))
    fail(ErrorCode::shape_mismatch, "complex values need rank ", min_rank + 1,
         " or more and a last axis of size 2, unlike ", z, ": see make_complex");
}

Variable make_complex(const Operand& real, const Operand& imaginary) {
  const Variables parts = resolve({&real, &imaginary});
  const Variable sum = parts[0] + parts[1];
  if (!is_floating(sum.dtype()))
    fail(ErrorCode::dtype_mismatch, "make_complex takes floating-point values, not ", sum.dtype());
  return stack({broadcast_like(parts[0], sum), broadcast_like(parts[1], sum)}, -1);
}

Variable real_part(const Input& z) { return Parts(z).real; }
Variable imaginary_part(const Input& z) { return Parts(z).imaginary; }

Variable complex_conjugate(const Input& z) {
  const Parts parts(z);
  return make_complex(parts.real, -parts.imaginary);
}

Variable complex_multiply(const Input& a, const Input& b) {
  const Parts x(a);
  const Parts y(b);
  return make_complex(x.real * y.real - x.imaginary * y.imaginary,
                      x.real * y.imaginary + x.imaginary * y.real);
}

Variable complex_divide(const Input& a, const Input& b) {
  Parts divisor(widen(b));
  const Variable scale = divisor.rescale();
  const Variable squared_modulus = square(divisor.real) + square(divisor.imaginary);
  const Variable inverse = make_complex(divisor.real / squared_modulus * scale,
                                        -divisor.imaginary / squared_modulus * scale);
  return cast(complex_multiply(widen(a), inverse), a.dtype());
}

Variable complex_matmul(const Input& a, const Input& b) {
  const Parts x(a, 1);
  const Parts y(b, 1);
  return make_complex(matmul(x.real, y.real) - matmul(x.imaginary, y.imaginary),
                      matmul(x.real, y.imaginary) + matmul(x.imaginary, y.real));
}

Variable complex_exp(const Input& z) {
  const Parts parts(z);
  const Variable modulus = exp(parts.real);
  return make_complex(modulus * cos(parts.imaginary), modulus * sin(parts.imaginary));
}

Variable complex_abs(const Input& z) {
  Parts parts(widen(z));
  const Variable scale = parts.rescale();
  const Variable squared_modulus = square(parts.real) + square(parts.imaginary);
  return cast(where(squared_modulus == 0, 0, sqrt(squared_modulus)) / scale, z.dtype());
}

Variable complex_angle(const Input& z) {
  const Parts parts(z);
  return atan2(parts.imaginary, parts.real);
}

}  // namespace gradgraph

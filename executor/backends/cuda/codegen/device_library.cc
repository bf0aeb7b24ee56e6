#include "executor/backends/cuda/codegen/device_library.h"

namespace gradgraph::engine::cuda {
namespace {

constexpr std::string_view device_library = R"(
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32; typedef unsigned long long u64;
typedef float f32; typedef double f64;
struct f16 { u16 bits; };
struct bf16 { u16 bits; };
#define INLINE __device__ __forceinline__
#define GENERIC template <class T> INLINE
template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;
template <class T> constexpr bool is_float = is_same<T, f32> || is_same<T, f64>;
template <class T> constexpr bool is_signed = T(-1) < T(0);

// Conversions.
template <class To, class From> INLINE To convert(From x) {
  if constexpr (is_same<To, From>) {
    return x;
  } else if constexpr (is_same<From, bf16>) {
    return convert<To>(__uint_as_float(u32(x.bits) << 16));
  } else if constexpr (is_same<From, f16> || is_same<To, f16> || is_same<To, bf16>) {
    f32 wide;
#ifdef __CUDA_ARCH__
    if constexpr (is_same<From, f16>) asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
#else
    if constexpr (is_same<From, f16>) wide = __builtin_bit_cast(_Float16, x);
#endif
    else wide = f32(x);
    if constexpr (is_same<To, f16>) {
      f16 result;
#ifdef __CUDA_ARCH__
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(wide));
#else
      result = __builtin_bit_cast(f16, _Float16(wide));
#endif
      return result;
    } else if constexpr (is_same<To, bf16>) {
      bf16 result;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
      asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(wide));
#else
      const u32 bits = __float_as_uint(wide);
      result.bits = wide != wide ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
#endif
      return result;
    } else {
      return convert<To>(wide);
    }
  } else if constexpr (is_float<From> && !is_float<To> && !is_same<To, bool>) {
    constexpr To low = is_signed<To> ? To(u64(1) << (8 * sizeof(To) - 1)) : To(0);
    constexpr To high = To(~low);
    return x >= From(high) ? high : x <= From(low) ? low : x != x ? To(0) : To(x);
  } else {
    return To(x);
  }
}

// Element-wise functions. Integers wrap, and maxima keep a NaN.
#define DEFINE_ARITHMETIC(name, symbol) GENERIC T op_##name(T a, T b) { \
  if constexpr (is_float<T>) return a symbol b; \
  else if constexpr (sizeof(T) == 8) return T(u64(a) symbol u64(b)); \
  else return T(u32(a) symbol u32(b)); }
DEFINE_ARITHMETIC(add, +) DEFINE_ARITHMETIC(subtract, -) DEFINE_ARITHMETIC(multiply, *)
#define DEFINE_UNARY(name, function) \
  INLINE f32 op_##name(f32 x) { return function##f(x); } \
  INLINE f64 op_##name(f64 x) { return function(x); }
DEFINE_UNARY(exp, exp)
DEFINE_UNARY(expm1, expm1)
DEFINE_UNARY(log, log)
DEFINE_UNARY(log1p, log1p)
DEFINE_UNARY(sin, sin)
DEFINE_UNARY(cos, cos)
DEFINE_UNARY(tanh, tanh)
DEFINE_UNARY(erf, erf)
DEFINE_UNARY(erfc, erfc)
DEFINE_UNARY(erfcx, erfcx)
DEFINE_UNARY(sqrt, sqrt)
DEFINE_UNARY(floor, floor)
DEFINE_UNARY(ceil, ceil)
DEFINE_UNARY(round, rint)
DEFINE_UNARY(abs, fabs)
#define DEFINE_BINARY(name) \
  INLINE f32 op_##name(f32 a, f32 b) { return name##f(a, b); } \
  INLINE f64 op_##name(f64 a, f64 b) { return name(a, b); }
DEFINE_BINARY(pow) DEFINE_BINARY(fmod) DEFINE_BINARY(atan2)
GENERIC T op_multiply_rounded(T a, T b) {
#ifdef __CUDA_ARCH__
  if constexpr (is_same<T, f32>) return __fmul_rn(a, b);
  else if constexpr (is_same<T, f64>) return __dmul_rn(a, b);
  else
#endif
  return op_multiply(a, b);
}
GENERIC T op_multiply_or_zero(T a, T b) { return a == 0 ? T(0) : a * b; }
GENERIC T op_multiply_or_zero_rounded(T a, T b) { return a == 0 ? T(0) : op_multiply_rounded(a, b); }
GENERIC T op_negative(T x) { if constexpr (is_float<T>) return -x; else return op_subtract(T(0), x); }
GENERIC T op_abs(T x) { return x < T(0) ? op_negative(x) : x; }
GENERIC T op_sign(T x) { return x > T(0) ? T(1) : x < T(0) ? T(-1) : x; }
GENERIC T op_divide(T a, T b) {
  if constexpr (is_float<T>) return a / b;
  else return b == 0 ? T(0) : is_signed<T> && b == T(-1) ? op_negative(a) : T(a / b);
}
GENERIC T op_maximum(T a, T b) { return a < b || b != b ? b : a; }
GENERIC T op_minimum(T a, T b) { return b < a || b != b ? b : a; }
GENERIC T op_copy(T, T b) { return b; }
GENERIC bool op_equal(T a, T b) { return a == b; }
GENERIC bool op_not_equal(T a, T b) { return a != b; }
GENERIC bool op_less(T a, T b) { return a < b; }
GENERIC bool op_less_equal(T a, T b) { return a <= b; }
GENERIC T op_where(bool condition, T a, T b) { return condition ? a : b; }
GENERIC T op_bitwise_and(T a, T b) { return T(a & b); }
GENERIC T op_bitwise_or(T a, T b) { return T(a | b); }
GENERIC T op_bitwise_xor(T a, T b) { return T(a ^ b); }
GENERIC T op_bit_count(T x) { return T(__popcll(u64(x) << (64 - 8 * sizeof(T)))); }
GENERIC T op_shift_left(T x, T count) { return u64(count) < 8 * sizeof(T) ? T(u64(x) << count) : T(0); }
GENERIC T op_shift_right(T x, T count) { return u64(count) < 8 * sizeof(T) ? T(x >> count) : x < T(0) ? T(-1) : T(0); }
GENERIC T op_relu(T x) { return x < 0 ? T(0) : x; }
GENERIC T op_relu_gradient(T gradient, T y) { return y != y ? op_multiply_or_zero(gradient, y) : y > 0 ? gradient : T(0); }
GENERIC T op_sigmoid(T x) { return 1 / (1 + op_exp(-x)); }
GENERIC T normal_cdf(T x) { return T(0.5) * op_erfc(x * T(-0.70710678118654752440)); }
GENERIC T op_gelu(T x) { return op_multiply_or_zero(normal_cdf(x), x); }
GENERIC T op_gelu_derivative(T x) {
  return normal_cdf(x) + T(0.39894228040143267794) * op_multiply_or_zero(op_exp(T(-0.5) * x * x), x);
}
GENERIC T op_lgamma(T x) { return T(lgamma(f64(x))); }
// For x >= 0: the Hurwitz zeta function at order + 1, or minus digamma at order 0.
template <class T> __device__ __noinline__ T zeta(T x, int order) {
  const T bernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6, -3617. / 510};
  T sum = 0;
  for (int i = 0; i < 10 + 2 * order; ++i, x += 1) sum += pow(x, T(-1 - order));
  T power = pow(x, T(-order));
  sum += (order == 0 ? -log(x) : power / order) + power / (2 * x);
  T factor = (order + 1) / 2.0;
  for (int k = 1; k <= 8; ++k) {
    power /= x * x;
    sum += power * bernoulli[k - 1] * factor;
    factor *= (order + 2.0 * k) * (order + 2.0 * k + 1) / ((2.0 * k + 1) * (2.0 * k + 2));
  }
  return sum;
}
GENERIC T op_polygamma(T argument, T order_value) {
  const f64 x = argument, fraction = x - floor(x);
  const int order = int(order_value);
  f64 value = __longlong_as_double(order % 2 == 0 ? 0x7FF8000000000000 : 0x7FF0000000000000);
  if (!(x < 0)) value = zeta(x, order);
  else if (fraction != 0) value = zeta(fraction, order) + (order % 2 == 0 ? 1 : -1) * (zeta(1 - x, order) - zeta(1 - fraction, order));
  f64 factor = -1;
  for (int i = 1; i <= order; ++i) factor *= -i;
  return T(value * factor);
}
// Threefry-2x32 with 20 rounds. The top bits become the fraction of a number in [1, 2).
GENERIC auto op_uniform(T low_key, T high_key, T low_counter, T high_counter) {
  const u32 keys[] = {u32(low_key), u32(high_key), u32(low_key) ^ u32(high_key) ^ 0x1BD11BDAu};
  const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  u32 low = u32(low_counter) + keys[0], high = u32(high_counter) + keys[1];
#pragma unroll
  for (int round = 0; round < 20; ++round) {
    low += high;
    high = (high << rotations[round % 8] | high >> (32 - rotations[round % 8])) ^ low;
    if (round % 4 != 3) continue;
    const int number = round / 4 + 1;
    low += keys[number % 3];
    high += keys[(number + 1) % 3] + number;
  }
  if constexpr (sizeof(T) == 4) return __uint_as_float(low >> 9 | 0x3F800000u) - 1;
  else return __longlong_as_double((u64(low) << 32 | high) >> 12 | 0x3FF0000000000000ull) - 1;
}

// Memory.
template <class T, int Count> struct __align__(sizeof(T) * Count < 16 ? sizeof(T) * Count : 16) Vector { T lanes[Count]; };
// For memory that the kernel does not write, so that the load may move across stores and barriers.
GENERIC T load_read_only(const T* address) {
#ifdef __CUDA_ARCH__
  T value;
  const auto load_words = [&](auto word) {
    decltype(word) words[sizeof(T) / sizeof(word)];
#pragma unroll
    for (int i = 0; i < sizeof(T) / sizeof(word); ++i) words[i] = __ldg((const decltype(word)*)address + i);
    memcpy(&value, words, sizeof(T));
  };
  if constexpr (sizeof(T) >= 16) load_words(uint4());
  else if constexpr (sizeof(T) == 8) load_words(uint2());
  else if constexpr (sizeof(T) == 4) load_words(u32());
  else if constexpr (sizeof(T) == 2) load_words(u16());
  else load_words(u8());
  return value;
#else
  return *address;
#endif
}

// Checks. The record is in host memory.
struct CheckRecord { i32 has_failed; i32 is_cancelled; i64 value; };
INLINE void report_failure(char* flag, char* record, i64 value) {
  if (((volatile CheckRecord*)record)->has_failed) return;
  *(volatile i32*)flag = 1;
  ((volatile CheckRecord*)record)->value = value;
  ((volatile CheckRecord*)record)->has_failed = 1;
}
INLINE bool has_failed(char* flag) { return *(volatile i32*)flag != 0; }
// A barrier that broadcasts to all threads whether a while loop ends.
INLINE bool ends_loop(const bool* condition, u32 iteration, char* flag, char* record) {
  bool ends = !*condition;
  if (!ends && threadIdx.x == 0 && iteration % 1024 == 1023) {
    if (((volatile CheckRecord*)record)->is_cancelled) report_failure(flag, record, 0);
    ends = has_failed(flag);
  }
  return __syncthreads_or(ends);
}

// Combines the values of the Lanes threads that are Stride apart, for all of them. Every thread of
// the block calls it. `scratch` has 8 bytes for each.
template <int Stride, int Lanes, class T, class Op> INLINE T reduce_lanes(T value, char* scratch, Op op) {
  constexpr int span = Stride * Lanes;
#pragma unroll
  for (int mask = Stride; mask < span && mask < 32; mask *= 2) {
    if constexpr (sizeof(T) < 4) value = op(value, T(__shfl_xor_sync(~0u, i32(value), mask)));
    else value = op(value, __shfl_xor_sync(~0u, value, mask));
  }
  if constexpr (span > 32) {
    T* values = (T*)scratch;
    __syncthreads();
    values[threadIdx.x] = value;
    __syncthreads();
    values += threadIdx.x / span * span + threadIdx.x % Stride;
    value = values[0];
#pragma unroll
    for (int i = 32; i < span; i += 32) value = op(value, values[i]);
  }
  return value;
}

// A warp owns 32 columns of the rows whose index is its own modulo Owners, and applies their updates
// in order. That needs no atomics, and so is repeatable.
template <class Total, i64 Outer, i64 Rows, i64 Inner, i64 Count, i64 Owners, class T, class Op>
INLINE void scatter_rows(T* table, const i64* indices, const T* updates, i64 warp, i64 warp_count, Op op) {
  constexpr i64 strips = (Inner + 31) / 32;
  const int lane = threadIdx.x % 32;
  for (; warp < Outer * strips * Owners; warp += warp_count) {
    const i64 column = warp % strips * 32 + lane, owner = warp / strips % Owners, outer = warp / strips / Owners;
    T* const rows = table + outer * Rows * Inner + column;
    i64 current = -1;
    Total total{};
    for (i64 first = 0; first < Count; first += 256) {
      i64 batch[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) batch[i] = first + 32 * i + lane < Count ? indices[first + 32 * i + lane] : -1;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        for (u32 matches = __ballot_sync(~0u, batch[i] >= 0 && (Rows >> 32 ? batch[i] % Owners : u32(batch[i]) % u32(Owners)) == owner); matches != 0; matches &= matches - 1) {
          const int source = __ffs(matches) - 1;
          const i64 row = __shfl_sync(~0u, batch[i], source);
          if (column >= Inner) continue;
          const T update = updates[(outer * Count + first + 32 * i + source) * Inner + column];
          if (row != current) {
            if (current >= 0) rows[current * Inner] = T(total);
            total = rows[(current = row) * Inner];
          }
          total = op(total, Total(update));
        }
      }
    }
    if (current >= 0) rows[current * Inner] = T(total);
  }
}
// end of device library
)";

}  // namespace

std::string_view get_device_library() { return device_library; }

}  // namespace gradgraph::engine::cuda

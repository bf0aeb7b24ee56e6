// The CUDA built-ins that generated kernels use, as host C++ for the emulated GPU.
#pragma once

#include <cstdint>
#include <string_view>

namespace gradgraph::engine::cuda {

/// What a thread waits for. The shim passes these values as integers.
enum class Collective : std::uint8_t { barrier = 0, shuffle = 1, ballot = 2 };

/// The layout of the shim's variable `emulator`.
struct ShimState {
  unsigned thread_index;
  unsigned block_index;
  char* shared_memory;
  std::uint64_t (*wait)(Collective collective, std::uint64_t value, int source_lane);
  bool has_misaligned_access;
};

/// It includes nothing, so that it parses in a few milliseconds.
inline constexpr std::string_view host_shim = R"shim(
#define EXPORT extern "C" __attribute__((visibility("default")))
#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))

struct ShimIndex { unsigned x; };
struct ShimState {
  ShimIndex thread_index;
  ShimIndex block_index;
  char* shared_base;
  unsigned long (*wait)(unsigned char collective, unsigned long value, int source_lane);
  bool has_misaligned_access;
};
EXPORT ShimState emulator;
ShimState emulator;
#define threadIdx emulator.thread_index
#define blockIdx emulator.block_index
#define shared_memory emulator.shared_base

// The handler that -fsanitize=alignment calls. On a GPU such an access is a fault.
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) {
  emulator.has_misaligned_access = true;
}

inline void __syncthreads() { emulator.wait(0, 0, 0); }
inline int __syncthreads_or(int predicate) { return emulator.wait(0, predicate != 0, 0); }
inline unsigned __ballot_sync(unsigned, int predicate) {
  return emulator.wait(2, predicate != 0, 0);
}
inline void __syncwarp(unsigned = ~0u) { emulator.wait(2, 0, 0); }
template <class T>
T __shfl_sync(unsigned, T value, int lane, int width = 32) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8);
  unsigned long bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = emulator.wait(1, bits, (threadIdx.x % 32 & -width) + (lane & (width - 1)));
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask) {
  return __shfl_sync(mask, value, threadIdx.x ^ lane_mask);
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int atomicMin(int* address, int value) {
  const int old = *address;
  if (value < old) *address = value;
  return old;
}
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }
inline double __longlong_as_double(long long x) { return __builtin_bit_cast(double, x); }
template <class T>
T __ldg(const T* address) { return *address; }

#define UNARY(name) \
  extern "C" double name(double) noexcept; \
  extern "C" float name##f(float) noexcept; \
  inline float name(float x) { return name##f(x); }
#define BINARY(name) \
  extern "C" double name(double, double) noexcept; \
  extern "C" float name##f(float, float) noexcept; \
  inline float name(float x, float y) { return name##f(x, y); }
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tanh) UNARY(erf)
UNARY(erfc) UNARY(lgamma) UNARY(sqrt) UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(rint)
BINARY(pow) BINARY(fmod) BINARY(atan2) BINARY(copysign)
#undef UNARY
#undef BINARY

// The C library has no erfcx. From 100 on, the asymptotic series is exact to rounding.
inline double erfcx(double x) {
  if (x < 100) return __builtin_expl((long double)x * x) * __builtin_erfcl(x);
  const double t = 0.5 / x / x;
  return (1 - t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t)))) * 0.56418958354775628695 / x;
}
inline float erfcxf(float x) { return erfcx((double)x); }
inline float erfcx(float x) { return erfcxf(x); }
)shim";

}  // namespace gradgraph::engine::cuda

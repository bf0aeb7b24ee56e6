// Running plain loops with wider vectors than the build's baseline. Not installed.
#pragma once

namespace gradgraph {

#ifdef __x86_64__
template <class Body>
[[gnu::target("avx2,fma"), gnu::flatten]] void run_with_avx2(const Body& body) {
  body();
}
#endif

/// Calls `body`, which is compiled a second time for AVX2 together with all that it calls.
template <class Body>
void run_vectorized(const Body& body) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return run_with_avx2(body);
#endif
  body();
}

}  // namespace gradgraph

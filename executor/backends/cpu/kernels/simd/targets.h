// The instruction sets that kernels are compiled for: AVX-512, AVX2, NEON and the baseline.
// Include this before Highway. The others would add build time and little speed, and SVE's vectors
// cannot be held in arrays.
#pragma once

/// A source may ask for more.
#ifndef GRADGRAPH_MORE_TARGETS
#define GRADGRAPH_MORE_TARGETS 0
#endif

#define HWY_DISABLED_TARGETS                                                                      \
  (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR | \
     GRADGRAPH_MORE_TARGETS))

// A libcuda.so.1 that reports CUDA 12.4, and has no other function.

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int cuDriverGetVersion(int* version) {
  *version = 12040;
  return 0;
}

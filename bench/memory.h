// The one way that the benchmarks measure memory.
#pragma once

#include <fstream>
#include <string>

namespace bench {

/// getrusage would count the parent's memory from before exec.
inline double read_status_mb(std::string_view field) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != field) {
  }
  double kilobytes = 0;
  status >> kilobytes;
  return kilobytes / 1024;
}

inline double rss_mb() { return read_status_mb("VmRSS:"); }
inline double peak_rss_mb() { return read_status_mb("VmHWM:"); }

}  // namespace bench

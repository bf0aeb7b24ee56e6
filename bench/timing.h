// How the benchmarks measure time. The peers' steps are timed the same way.
#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace bench {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// The median of seven rounds, after one round of warm-up.
template <class Action>
double measure_seconds_per_call(const Action& action, double round_seconds = 0.2) {
  std::vector<double> rounds(8);
  for (double& round : rounds) {
    const Stopwatch watch;
    int calls = 0;
    for (; watch.seconds() < round_seconds; ++calls) action();
    round = watch.seconds() / calls;
  }
  return median({rounds.begin() + 1, rounds.end()});
}

}  // namespace bench

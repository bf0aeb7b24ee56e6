// The timing of each step of one run.
#pragma once

#include <string>
#include <vector>

namespace gradgraph {

struct Profile {
  struct Step {
    std::string name;
    std::string kernel;
    /// The type of what it writes.
    std::string result;
    /// How many loops enclose it. A loop's steps follow it.
    int depth = 0;
  };

  /// One execution of a step.
  struct Event {
    std::size_t step;
    int thread;
    double start_us;
    double duration_us;
  };

  /// One line per step, with its calls, time and percentage of the run on the calling thread.
  std::string table() const;
  /// JSON for chrome://tracing and Perfetto, with every thread.
  std::string chrome_trace() const;

  std::vector<Step> steps;
  std::vector<Event> events;
};

}  // namespace gradgraph

// The scientific jobs. jobs.py has the same programs in JAX.
#pragma once

#include <gradgraph/gradgraph.h>

#include <functional>
#include <map>
#include <string>

namespace bench {

/// A graph, and the f64 values that its placeholders are fed.
struct JobInputs {
  /// A new placeholder, fed with pseudo-random values in (-scale, scale).
  gradgraph::Variable add_input(const gradgraph::Shape& shape, double scale = 1);
  /// A new i64 placeholder, fed with pseudo-random values in [0, limit).
  gradgraph::Variable add_indices(std::int64_t count, std::int64_t limit);

  gradgraph::Graph graph;
  std::vector<gradgraph::Feed> feeds;
};

/// Each job returns the values that are timed and compared.
std::map<std::string, std::function<gradgraph::Variables(JobInputs&)>> make_science_jobs();

}  // namespace bench

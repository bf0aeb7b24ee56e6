// The models of peers/workloads.py, written as a user would write them.
#pragma once

#include <gradgraph/gradgraph.h>

#include <map>

namespace bench {

using Arrays = std::map<std::string, gradgraph::Tensor>;

struct Problem {
  Arrays params;
  Arrays batch;
  Arrays settings;
};

struct Training {
  gradgraph::Trainer trainer;
  gradgraph::Feeds feeds;
};

/// Reads a directory that `bench/compare --save` wrote, and transposes dense weights to [in, out].
Problem read_problem(const std::filesystem::path& directory);

/// Builds the named workload in a new graph. Every size comes from the problem's arrays.
Training build_workload(const std::string& name, Problem problem,
                        const gradgraph::ExecutorOptions& options = {});

}  // namespace bench

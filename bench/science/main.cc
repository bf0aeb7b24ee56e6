// Times one scientific job, or prints its profile. bench/science/compare runs it beside JAX.

#include <fstream>
#include <iostream>

#include "../timing.h"
#include "jobs.h"

namespace gg = gradgraph;

namespace bench {
namespace {

/// In [0, 1). jobs.py computes the same sequence.
std::vector<double> make_uniform_values(std::int64_t count, std::uint64_t seed) {
  std::vector<double> values;
  for (std::uint64_t i = 1; std::ssize(values) < count; ++i) {
    std::uint64_t bits = (i + (seed << 32U)) * 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 31U)) * 0xBF58476D1CE4E5B9U;
    values.push_back(static_cast<double>(bits >> 11U) * 0x1p-53);
  }
  return values;
}

gg::Variable add_feed(JobInputs& inputs, const gg::Tensor& value) {
  const gg::Variable placeholder = inputs.graph.placeholder(
      "input" + std::to_string(inputs.feeds.size()), value.dtype(), value.shape());
  inputs.feeds.push_back({placeholder, value});
  return placeholder;
}

}  // namespace

gg::Variable JobInputs::add_input(const gg::Shape& shape, double scale) {
  std::vector<double> values =
      make_uniform_values(gg::Tensor::zeros(shape).element_count(), feeds.size());
  for (double& value : values) value = (2 * value - 1) * scale;
  return add_feed(*this, gg::Tensor::from(values, shape));
}

gg::Variable JobInputs::add_indices(std::int64_t count, std::int64_t limit) {
  std::vector<std::int64_t> indices;
  for (const double value : make_uniform_values(count, feeds.size()))
    indices.push_back(static_cast<std::int64_t>(value * static_cast<double>(limit)));
  return add_feed(*this, gg::Tensor::from(indices));
}

}  // namespace bench

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: gradgraph_science_bench JOB (RESULT_FILE | --profile)\n";
    return 2;
  }
  bench::JobInputs inputs;
  const gg::Variables fetches = bench::make_science_jobs().at(argv[1])(inputs);
  const gg::Executor executor(inputs.graph);
  const std::vector<gg::Tensor> results = executor.run(fetches, inputs.feeds);
  if (std::string_view(argv[2]) == "--profile") {
    executor.run(fetches, inputs.feeds);
    std::cout << executor.profile(fetches, inputs.feeds).table();
    return 0;
  }
  std::ofstream file(argv[2], std::ios::binary);
  for (const gg::Tensor& result : results)
    file.write(static_cast<const char*>(result.data()), result.byte_count());
  const auto run_job = [&] { executor.run(fetches, inputs.feeds); };
  std::cout << 1e6 * bench::measure_seconds_per_call(run_job, /*round_seconds=*/0.05) << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

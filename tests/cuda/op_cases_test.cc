// Every op test case and random graphs on the GPU, against the CPU's f64 results.
// GRADGRAPH_SEEDS="FIRST COUNT" chooses the random graphs.

#include <iostream>
#include <sstream>

#include "tests/cuda/test_device.h"
#include "tests/op_cases/op_graph.h"
#include "tests/random/check_graph.h"

namespace {

/// One plan holds this many cases, since each plan starts a compiler.
constexpr std::size_t cases_per_plan = 12;

/// For each case, its output and then its gradients.
std::vector<std::vector<Tensor>> run_cases(std::span<const OpTestCase> cases, DType float_type,
                                           const gg::ExecutorOptions& options) {
  const Graph graph;
  Variables fetches;
  gg::Feeds feeds;
  std::vector<std::vector<Tensor>> results;
  for (const OpTestCase& op_case : cases) {
    const gg::NameScope scope(graph, std::to_string(results.size()));
    OpGraph op_graph(op_case, op_case.inputs, float_type, Dims::known, graph);
    const Variables own = op_graph.results();
    fetches.insert(fetches.end(), own.begin(), own.end());
    feeds.insert(feeds.end(), op_graph.feeds.begin(), op_graph.feeds.end());
    results.emplace_back(own.size());
  }
  const std::vector<Tensor> values = gg::Executor(graph, options).run(fetches, feeds);
  auto value = values.begin();
  for (std::vector<Tensor>& own : results) {
    for (Tensor& result : own) result = *value++;
  }
  return results;
}

/// The tolerances are those of the same comparison on the CPU.
void check_op_cases(DType float_type) {
  const OpTestCases all = get_all_op_cases();
  for (std::size_t first = 0; first < all.size(); first += cases_per_plan) {
    const auto cases = std::span(all).subspan(first, std::min(cases_per_plan, all.size() - first));
    INFO("in the plan that begins with case " << first << ", " << cases[0].op);
    const auto expected = run_cases(cases, DType::f64, {.optimize = false});
    std::vector<std::vector<Tensor>> actual;
    CHECK_NOTHROW(actual = run_cases(cases, float_type, {.device = get_test_device()}));
    for (std::size_t i = 0; i < actual.size(); ++i) {
      double largest = 1;
      for (const double value : expected[i][0].to_vector<double>())
        largest = std::max(largest, std::abs(value));
      const Tolerance tolerance =
          float_type == DType::f64
              ? Tolerance{.relative = 1e-11, .absolute = 1e-14, .fraction_of_max = 1e-13}
              : Tolerance{.relative = 1e-5, .absolute = 1e-7, .fraction_of_max = 1e-6 * largest};
      for (std::size_t j = 0; j < actual[i].size(); ++j) {
        INFO(cases[i].op << ", result " << j);
        check_close(actual[i][j], expected[i][j], tolerance);
      }
    }
  }
}

}  // namespace

TEST_CASE("cuda: ops and their gradients are right in f64") { check_op_cases(DType::f64); }

TEST_CASE("cuda: ops and their gradients are right in f32") { check_op_cases(DType::f32); }

TEST_CASE("cuda: random graphs are right") {
  using namespace gg::random_graphs;
  const char* seed_range = std::getenv("GRADGRAPH_SEEDS");
  std::uint64_t first = 0;
  std::uint64_t count = 0;
  REQUIRE(std::istringstream(seed_range != nullptr ? seed_range : "0 200") >> first >> count);
  std::uint64_t passed_count = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    GraphSpec spec = GraphSpec::make_from_seed(seed);
    spec.device = get_test_device();
    const CheckResult result = check_graph(spec);
    passed_count += result.verdict == Verdict::passed ? 1 : 0;
    if (result.verdict != Verdict::failed) continue;
    // Shrinking compiles hundreds of plans, so it is done only for a seed that is run alone.
    FAIL_CHECK("seed " << seed << ": "
                       << (count == 1 ? describe_failure(shrink_spec(spec)) : result.description));
  }
  std::cout << passed_count << " of " << count << " right\n";
  if (count >= 100) CHECK(passed_count > count * 3 / 4);
}

// GRADGRAPH_SEEDS="FIRST COUNT" chooses the graphs. ONEDNN_MAX_CPU_ISA=AVX2 also limits our
// kernels.

#include <hwy/targets.h>

#include <iostream>
#include <set>
#include <sstream>

#include "check_graph.h"

using namespace gradgraph::random_graphs;

TEST_CASE("random graphs are right") {
  const char* seed_range = std::getenv("GRADGRAPH_SEEDS");
  std::uint64_t first = 0;
  std::uint64_t count = 0;
  REQUIRE(std::istringstream(seed_range != nullptr ? seed_range : "0 3000") >> first >> count);
  const char* instructions = std::getenv("ONEDNN_MAX_CPU_ISA");
  if (instructions != nullptr && instructions == std::string_view("AVX2"))
    hwy::DisableTargets(HWY_AVX2 - 1);

  std::array<std::uint64_t, 5> verdicts{};
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    CAPTURE(seed);
    const GraphSpec spec = GraphSpec::make_from_seed(seed);
    const Verdict verdict = check_graph(spec).verdict;
    ++verdicts.at(static_cast<std::size_t>(verdict));
    if (verdict == Verdict::failed)
      FAIL_CHECK("seed " << seed << ": " << describe_failure(shrink_spec(spec)));
  }
  std::cout << verdicts[0] << " right, " << verdicts[1] << " ill-conditioned, " << verdicts[2]
            << " not smooth, " << verdicts[3] << " refused, " << verdicts[4] << " wrong\n";
  if (count >= 1000) CHECK(verdicts[0] > count * 3 / 4);
}

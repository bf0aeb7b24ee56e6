// Ops with injected bugs, which the random graphs must find. The script plant-faults injects bugs
// into the library itself.

#include <malloc.h>

#include "check_graph.h"

using namespace gradgraph::random_graphs;

namespace {

using Copy = void (*)(std::span<const std::byte> from, std::byte* to);

void copy_all(std::span<const std::byte> from, std::byte* to) { std::ranges::copy(from, to); }

/// Registers an identity op with the kernel `copy` and the gradient factor `slope`. The first graph
/// that fails must shrink to that op and at most one more step.
void check_bug_is_found(const std::string& name, Copy copy, double slope,
                        const std::string& phrase) {
  gg::op_registry().add(
      {.name = name,
       .infer = [](const gg::Node& node) { return gg::TensorTypes{node.inputs[0].type()}; },
       .do_diff =
           [=](const gg::DiffContext& context) { return Variables{context.upstream() * slope}; },
       .kernel =
           [=](const gg::KernelCall& call) {
             const gg::Array& input = call.inputs[0];
             copy({static_cast<const std::byte*>(input.data), input.count * size_of(input.dtype)},
                  static_cast<std::byte*>(call.outputs[0].data));
           }});
  Steps steps = get_elementwise_steps();
  steps.emplace_back(
      [&](RandomGraph&, const Variable& x) { return gg::call_op(name, {x})[0] + 0.5; });
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const GraphSpec spec = GraphSpec::make_from_seed(seed);
    if (spec.steps.size() < 6 || check_graph(spec, steps).verdict != Verdict::failed) continue;
    const GraphSpec shrunk = shrink_spec(spec, steps);
    const std::string text = describe_failure(shrunk, steps);
    INFO(text);
    CHECK(shrunk.steps.size() <= 2);
    CHECK(text.find(name) != std::string::npos);
    CHECK(text.find(phrase) != std::string::npos);
    return;
  }
  FAIL("no graph exposed " << name);
}

}  // namespace

TEST_CASE("random graphs find a gradient that is off by a thousandth") {
  check_bug_is_found("test_steep", copy_all, 1.001, "finite differences");
}

TEST_CASE("random graphs find a kernel that writes a byte too many") {
  const Copy overrun = [](std::span<const std::byte> from, std::byte* to) {
    copy_all(from, to);
    // The extra byte lies within the buffer's last cache line.
    if (from.size() % 64 != 0) to[from.size()] = std::byte{1};
  };
  check_bug_is_found("test_overrun", overrun, 1, "wrote past a buffer");
}

TEST_CASE("random graphs find a kernel that leaves an element unwritten") {
  const Copy unfinished = [](std::span<const std::byte> from, std::byte* to) {
    copy_all(from.first(from.size() - std::min<std::size_t>(from.size(), 8)), to);
  };
  // The reference run reads that element from the heap, where an earlier run may have left NaN.
  mallopt(M_PERTURB, 0xC0);
  check_bug_is_found("test_unfinished", unfinished, 1, "nan");
  mallopt(M_PERTURB, 0);
}

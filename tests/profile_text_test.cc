// A user's op name stays text in a profile.

#include "support.h"

TEST_CASE("a Chrome trace escapes the name of a user's op") {
  const gg::DifferentialFunction copy{
      .name = "a \"b\"\\\n",
      .infer = [](const gg::Node& node) { return gg::TensorTypes{node.inputs[0].type()}; },
      .kernel =
          [](const gg::KernelCall& call) { call.output<float>()[0] = call.input<float>(0)[0]; }};
  FedGraph fed;
  const Variables fetches = gg::add_node(copy, {fed.feed(f32({1}))});
  const gg::Profile profile = gg::Executor(fed.graph).profile(fetches, fed.feeds);
  CAPTURE(profile.chrome_trace());
  CHECK(profile.chrome_trace().find(R"(a \u0022b\u0022\u005c\u000a)") != std::string::npos);
  CHECK(profile.table().find("\\x0a") != std::string::npos);
}

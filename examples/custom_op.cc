// Defines an op with a kernel of its own, trains through it, and saves and loads the graph.

#include <gradgraph/gradgraph.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace gg = gradgraph;

namespace {

/// The Bessel function of the first kind, whose derivative is (J[n - 1] - J[n + 1]) / 2.
gg::Variable bessel(const gg::Variable& x, std::int64_t order) {
  return gg::call_op("bessel", {x}, {{"order", order}})[0];
}

void register_bessel() {
  gg::op_registry().add({
      .name = "bessel",
      .attributes = {{"order", 0}},
      .infer = [](const gg::Node& node) { return gg::TensorTypes{node.inputs[0].type()}; },
      .do_diff =
          [](const gg::DiffContext& context) {
            const gg::Variable& x = context.inputs[0];
            const auto order = context.attribute<std::int64_t>("order");
            return gg::Variables{context.upstream() *
                                 (bessel(x, order - 1) - bessel(x, order + 1)) / 2};
          },
      .kernel = gg::for_floats([]<class T>(const gg::KernelCall& call, T) {
        const auto order = static_cast<int>(call.attribute<std::int64_t>("order"));
        std::ranges::transform(call.input<T>(0), call.output<T>().begin(),
                               [=](T x) { return static_cast<T>(jn(order, x)); });
      }),
      .type = gg::OpType::float_transform,
  });
}

}  // namespace

int main() try {
  register_bessel();

  // Descends to the first zero of J0, which is 2.404826.
  gg::Graph graph;
  const gg::Variable x = graph.parameter("x", gg::Tensor::scalar(1.0));
  gg::Trainer trainer(gg::square(bessel(x, 0)), gg::Sgd{.learning_rate = 1});
  for (int step = 0; step < 50; ++step) trainer.step({});

  gg::save(graph, "bessel.gg");
  const auto zero = gg::load("bessel.gg")["x"].value().item<double>();
  std::printf("J0(%.6f) = 0\n", zero);
  return std::abs(zero - 2.404826) < 1e-6 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

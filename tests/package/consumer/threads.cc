// Checks that our kernels and oneDNN's give right results on two threads, and share those threads.

#include <gradgraph/gradgraph.h>

#include <iostream>

namespace gg = gradgraph;

int main() try {
  constexpr int channels = 32;
  constexpr int images = 16;
  constexpr int side = 64;
  gg::Graph graph;
  const gg::Variable x = graph.placeholder("x", gg::DType::f32, {images, channels, side, side});
  const gg::Variable w = graph.parameter("w", gg::Tensor::ones({channels, channels, 2, 2}));
  const gg::Variable total = gg::sum(gg::sqrt(gg::conv(x, w, {.stride = 2})));
  const gg::Variables fetches{total, gg::gradients(total, {w})[0]};
  const gg::Feeds feeds{{x, gg::Tensor::full(x.shape(), 2)}};
  const gg::Executor executor(graph, {.threads = 2});
  const std::vector<gg::Tensor> results = executor.run(fetches, feeds);

  // Each window sums to 256, where the root is 16 and its slope 1/32. All of it is exact in f32.
  constexpr int windows = images * side * side / 4;
  const bool is_correct = results[0].item<int>() == 16 * windows * channels &&
                          std::ranges::all_of(results[1].values<float>(),
                                              [](float slope) { return slope * 16 == windows; });
  const bool uses_onednn = executor.plan(fetches, feeds).text.find("oneDNN") != std::string::npos;
  const auto threads = std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  std::cout << "right: " << is_correct << ", oneDNN: " << uses_onednn << ", threads: " << threads
            << '\n';
  return is_correct && uses_onednn && threads == 2 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

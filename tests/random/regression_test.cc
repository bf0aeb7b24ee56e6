// Minimal regression tests for the bugs that the random graphs have found.

#include <numbers>

#include "../support.h"

TEST_CASE("a loop that reads nothing still runs inside another body") {
  FedGraph fed;
  const Variable x = fed.feed(f64({1, 2}));
  // Only the stack is used, so the carry is dropped, and with it the scan's last input.
  const auto powers = [&](const Variable& start) {
    const auto step = [](const Variables& carries, const Variables&) {
      return gg::ScanResult{carries, {gg::exp(carries[0].graph().constant(Tensor::scalar(1.0)))}};
    };
    return gg::scan(step, {start}, {}, {.length = 2}).outputs[0] * start;
  };
  const auto once = [&](const Variables& carries, const Variables&) {
    return gg::ScanResult{{powers(carries[0])}};
  };
  for (const Variable& y : {powers(x),
                            gg::cond(
                                gg::sum(x) > 0, [&] { return powers(x); }, [&] { return -x; }),
                            gg::scan(once, {x}, {}, {.length = 1}).carries[0]}) {
    check_close(gg::Executor(fed.graph, {.check_memory = true}).run({y}, fed.feeds)[0],
                f64({std::numbers::e, 2 * std::numbers::e}));
  }
}

TEST_CASE("a strided 1x1 convolution of few channels has the right gradient for its weights") {
  for (const int channels : {1, 4, 8, 15, 16, 17}) {
    FedGraph fed;
    const Variable w = fed.feed(Tensor::ones({16, channels, 1, 1}));
    const Variable y = gg::conv(fed.feed(Tensor::ones({8, channels, 128, 128})), w, {.stride = 2});
    for (const bool optimize : {true, false}) {
      const gg::Executor executor(fed.graph,
                                  {.threads = 2, .optimize = optimize, .check_memory = true});
      check_close(executor.run(gg::gradients(y, {w}), fed.feeds)[0],
                  Tensor::full(w.shape(), 8 * 64 * 64));
    }
  }
}

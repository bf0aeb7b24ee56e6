// The library works while static objects are being destroyed.

#include <unistd.h>

#include <cstdlib>

#include "support.h"

namespace {

/// One SGD step through oneDNN's convolution and matmul, and a sort. Returns whether it is correct.
bool train_and_check(std::int64_t size) {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {4, 16, size, size});
  const Variable w = graph.parameter("w", Tensor::ones({16, 16, 5, 5}));
  const Variable m = graph.parameter("m", Tensor::ones({32 * size, 32 * size}));
  const Variable loss =
      gg::sum(gg::conv(x, w.named("alias"), {.stride = 2})) + gg::mean(gg::matmul(m, m));
  gg::Trainer(loss, gg::Sgd{.learning_rate = 1}).step({{x, Tensor::ones(x.shape())}});
  const std::int64_t windows = (size - 5) / 2 + 1;
  const Graph loaded = save_and_load(graph);
  return gg::eval(gg::max(gg::sort(gg::reshape(loaded["w"], {-1})))).item<std::int64_t>() ==
         1 - 4 * windows * windows;
}

constexpr int success_status = 42;

struct TrainingAtExit {
  ~TrainingAtExit() {
    if (!is_enabled) return;
    try {
      _exit(train_and_check(9) && train_and_check(11) ? success_status : 1);
    } catch (...) {
      _exit(2);
    }
  }
  bool is_enabled = false;
} training_at_exit;

}  // namespace

TEST_CASE("train now and at exit", "[.]") { training_at_exit.is_enabled = train_and_check(9); }

TEST_CASE("training works in the destructor of a global object") {
  const std::string command = "timeout 120 '" +
                              std::filesystem::read_symlink("/proc/self/exe").string() +
                              "' 'train now and at exit' >/dev/null";
  const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
  CHECK((WIFEXITED(status) && WEXITSTATUS(status) == success_status));
}

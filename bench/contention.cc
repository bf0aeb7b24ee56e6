// Times jobs alone, beside a busy process, and beside a copy of themselves in a forked child.

#include <absl/strings/str_format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <functional>
#include <iostream>

#include "deep_models.h"
#include "timing.h"

namespace {

namespace gg = gradgraph;
using gg::DType;
using gg::Tensor;
using gg::Variable;
using Job = std::function<void()>;

double time_beside(const Job& job, const Job& competitor) {
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (;;) competitor();
  }
  const double seconds = bench::measure_seconds_per_call(job);
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  return seconds;
}

void report(std::string_view name, const Job& job) {
  const double alone = bench::measure_seconds_per_call(job);
  const double beside_busy = time_beside(job, [] { bench::Stopwatch().seconds(); });
  absl::PrintF("%-22s %8.2f ms alone, %.2fx beside a busy process, %.2fx beside a copy\n", name,
               alone * 1e3, beside_busy / alone, time_beside(job, job) / alone);
}

void time_training(int width) {
  const Variable ids = gg::Graph().placeholder("ids", DType::i64, {4, 32});
  gg::Trainer trainer(bench::transformer_loss(ids, ids, 4, width), gg::Adam{});
  const gg::Feeds feeds{{ids, Tensor::zeros(ids.shape(), DType::i64)}};
  report("training at width " + std::to_string(width), [&] { trainer.step(feeds); });
}

void time_run(std::string_view name, const Variable& input, const Variable& output) {
  const gg::Executor executor(input.graph());
  const gg::Feeds feeds{{input, Tensor::ones(input.shape())}};
  report(name, [&] { executor.run({output}, feeds); });
}

/// Sixteen bottleneck blocks of ResNet-50's third stage, on one image.
void time_inference() {
  const Variable image = gg::Graph().placeholder("image", DType::f32, {1, 1024, 14, 14});
  Variable x = image;
  for (int block = 0; block < 16; ++block) {
    const std::string name = std::to_string(block);
    Variable y = gg::relu(gg::layers::conv(name + "/reduce", x, 256, {.window = 1}));
    y = gg::relu(gg::layers::conv(name + "/mix", y, 256, {.window = 3, .padding = 1}));
    x = gg::relu(x + gg::layers::conv(name + "/expand", y, 1024, {.window = 1}));
  }
  time_run("CNN inference", image, x);
}

void time_stencil() {
  const Variable initial = gg::Graph().placeholder("initial", DType::f32, {256, 256});
  Variable x = initial;
  for (int step = 0; step < 100; ++step)
    x = 0.25 * (gg::roll(x, 1, 0) + gg::roll(x, -1, 0) + gg::roll(x, 1, 1) + gg::roll(x, -1, 1));
  time_run("stencil", initial, x);
}

}  // namespace

int main() try {
  for (const int width : {64, 384}) time_training(width);
  time_inference();
  time_stencil();
} catch (const std::exception& error) {
  std::cerr << "gradgraph_contention_bench: " << error.what() << '\n';
  return 1;
}

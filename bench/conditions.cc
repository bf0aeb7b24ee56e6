// Times the first step of deep graphs, and measures memory and time when shapes change.

#include <absl/strings/str_format.h>

#include <iostream>
#include <map>

#include "deep_models.h"
#include "memory.h"
#include "timing.h"

namespace {

namespace gg = gradgraph;
using gg::DType;
using gg::Tensor;
using gg::Variable;

void time_first_step(std::string_view name, int size, const Variable& loss,
                     const gg::Feeds& feeds) {
  gg::Trainer trainer(loss, gg::Adam{}, {.executor = {.threads = 1}});
  const bench::Stopwatch watch;
  trainer.step(feeds);
  absl::PrintF("%s %d: first step %.3f s\n", name, size, watch.seconds());
}

void time_transformer(int depth) {
  const Variable ids = gg::Graph().placeholder("ids", DType::i64, {2, 16});
  time_first_step("transformer", depth, bench::transformer_loss(ids, ids, depth, 32),
                  {{ids, Tensor::zeros({2, 16}, DType::i64)}});
}

void time_unrolled_rnn(int step_count) {
  gg::Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {step_count, 32, 64});
  const Variable weights = graph.parameter("w", {64, 64}, gg::init::xavier());
  Variable hidden = gg::select(x, 0, 0);
  for (int step = 1; step < step_count; ++step)
    hidden = gg::tanh(gg::matmul(hidden, weights) + gg::select(x, 0, step));
  time_first_step("rnn", step_count, gg::mean(gg::square(hidden)), {{x, Tensor::ones(x.shape())}});
}

void time_dense_concats(int depth) {
  const Variable x = gg::Graph().placeholder("x", DType::f32, {64, 16});
  gg::Variables features{x};
  for (int layer = 0; layer < depth; ++layer)
    features.push_back(
        gg::relu(gg::layers::dense(std::to_string(layer), gg::concat(features, 1), 16)));
  time_first_step("concats", depth, gg::mean(gg::square(features.back())),
                  {{x, Tensor::ones(x.shape())}});
}

/// Trains four transformer layers of width 384 on this many sequence lengths, up to 128.
void time_changing_lengths(int length_count) {
  const Variable ids = gg::Graph().placeholder("ids", DType::i64, {8, "time"});
  gg::Trainer trainer(bench::transformer_loss(ids, ids, 4, 384), gg::Adam{});
  std::vector<double> ratios;
  for (int i = 0; i < length_count; ++i) {
    const gg::Feeds feeds{{ids, Tensor::zeros({8, 128 - i * 37 % 64}, DType::i64)}};
    const auto time_step = [&] {
      const bench::Stopwatch watch;
      trainer.step(feeds);
      return watch.seconds();
    };
    const double first = time_step();
    ratios.push_back(first / time_step());
  }
  absl::PrintF("lengths %d: peak %.0f MB; a step on a new length takes %.2f times a repeated one\n",
               length_count, bench::peak_rss_mb(), bench::median(ratios));
}

/// Trains the same layers on sequences that end in this percentage of padding.
void time_padding(int percentage) {
  constexpr int length = 128;
  constexpr int ignored_target = -100;
  gg::Graph graph;
  const Variable ids = graph.placeholder("ids", DType::i64, {8, length});
  const Variable targets = graph.placeholder("targets", DType::i64, {8, length});
  gg::Trainer trainer(bench::transformer_loss(ids, targets, 4, 768, ignored_target), gg::Adam{});
  std::vector<std::int64_t> tokens;
  std::vector<std::int64_t> labels;
  for (int i = 0; i < 8 * length; ++i) {
    tokens.push_back(i * 37 % 64);
    labels.push_back(i % length * 100 < length * (100 - percentage) ? i % 64 : ignored_target);
  }
  const gg::Feeds feeds{{ids, Tensor::from(tokens, ids.shape())},
                        {targets, Tensor::from(labels, ids.shape())}};
  absl::PrintF("padding %d: %.0f ms a step\n", percentage,
               1e3 * bench::measure_seconds_per_call([&] { trainer.step(feeds); }));
}

/// Runs a CNN at this many batch sizes, from 32 down.
void measure_changing_batches(int size_count) {
  const Variable images = gg::Graph().placeholder("images", DType::f32, {"batch", 3, 32, 32});
  Variable x = images;
  for (const int channels : {64, 128, 256, 512, 511})
    x = gg::relu(
        gg::layers::conv(std::to_string(channels), x, channels,
                         {.window = 3, .stride = channels % 128 == 0 ? 2 : 1, .padding = 1}));
  const gg::Executor executor(x.graph());
  for (int i = 0; i < size_count; ++i)
    executor.run({x}, {{images, Tensor::ones({32 - i % 32, 3, 32, 32})}});
  absl::PrintF("batches %d: peak %.0f MB\n", size_count, bench::peak_rss_mb());
}

}  // namespace

int main(int count, char** arguments) try {
  const std::map<std::string_view, void (*)(int)> cases{
      {"transformer", time_transformer}, {"rnn", time_unrolled_rnn},
      {"concats", time_dense_concats},   {"lengths", time_changing_lengths},
      {"padding", time_padding},         {"batches", measure_changing_batches}};
  if (count < 3 || !cases.contains(arguments[1])) {
    std::cerr << "usage: gradgraph_conditions_bench "
                 "transformer|rnn|concats|lengths|padding|batches SIZE...\n";
    return 2;
  }
  for (int i = 2; i < count; ++i) cases.at(arguments[1])(std::stoi(arguments[i]));
} catch (const std::exception& error) {
  std::cerr << "gradgraph_conditions_bench: " << error.what() << '\n';
  return 1;
}

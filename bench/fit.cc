// Measures what `fit` costs over the bare step, and whether its memory grows.

#include <absl/strings/str_format.h>

#include <iostream>

#include "memory.h"
#include "timing.h"
#include "workloads.h"

namespace {

namespace gg = gradgraph;
using bench::median;

constexpr std::string_view usage = R"(usage: gradgraph_fit_bench WORKLOAD DIRECTORY [--memory]

DIRECTORY is as for gradgraph_bench, and the workload must have its examples along the first axis.
Compares a step of fit, with shuffling and the progress bar, with the bare step on one batch.
--memory prints the resident memory after 10,000 and after 110,000 steps of fit instead.
)";

constexpr std::int64_t min_example_count = 60'000;

/// Concatenates `copies` copies of the workload's batch.
gg::Feeds repeat_batch(gg::Feeds feeds, std::int64_t copies) {
  for (gg::Feed& feed : feeds) {
    const gg::Variable batch = gg::Graph().constant(feed.value);
    feed.value = gg::eval(gg::concat(gg::Variables(copies, batch)));
  }
  return feeds;
}

class Comparison {
 public:
  explicit Comparison(bench::Training training)
      : training_(std::move(training)),
        batch_size_(training_.feeds[0].value.shape()[0].size()),
        batches_((min_example_count + batch_size_ - 1) / batch_size_),
        data_(repeat_batch(training_.feeds, batches_)) {}

  /// The two alternate, so that a change in the machine's speed affects both.
  void print_times() {
    constexpr int max_round_count = 15;
    constexpr double time_limit_seconds = 30;
    constexpr double min_round_seconds = 0.3;
    time_fit(1);
    const int epochs = 1 + static_cast<int>(min_round_seconds / time_fit(1));
    const auto steps = static_cast<double>(epochs * batches_);
    std::vector<double> bare;
    std::vector<double> fit;
    std::vector<double> ratios;
    const bench::Stopwatch watch;
    for (int round = 0; round < max_round_count && watch.seconds() < time_limit_seconds; ++round) {
      bare.push_back(time_bare_steps(epochs * batches_) / steps);
      fit.push_back(time_fit(epochs) / steps);
      ratios.push_back(fit.back() / bare.back());
    }
    const auto [min_ratio, max_ratio] = std::ranges::minmax(ratios);
    absl::PrintF("bare step %.2f us, in fit %.2f us, median ratio %.3f (from %.3f to %.3f)\n",
                 median(bare) * 1e6, median(fit) * 1e6, median(ratios), min_ratio, max_ratio);
  }

  void print_memory() {
    for (const std::int64_t steps : {10'000, 100'000}) {
      time_fit(static_cast<int>((steps + batches_ - 1) / batches_));
      absl::PrintF("resident memory after %d steps: %.2f MB\n", training_.trainer.steps_done(),
                   bench::rss_mb());
    }
  }

 private:
  double time_bare_steps(std::int64_t steps) {
    const bench::Stopwatch watch;
    for (std::int64_t step = 0; step < steps; ++step) training_.trainer.step(training_.feeds);
    return watch.seconds();
  }

  double time_fit(int epochs) {
    const bench::Stopwatch watch;
    training_.trainer.fit(
        data_, {.epochs = epochs, .batch_size = batch_size_, .progress = gg::Progress::bar});
    return watch.seconds();
  }

  bench::Training training_;
  std::int64_t batch_size_;
  std::int64_t batches_;
  gg::Dataset data_;
};

}  // namespace

int main(int count, char** arguments) try {
  const bool measures_memory = count == 4 && std::string_view(arguments[3]) == "--memory";
  if (count != 3 && !measures_memory) {
    std::cerr << usage;
    return 2;
  }
  Comparison comparison(bench::build_workload(arguments[1], bench::read_problem(arguments[2])));
  measures_memory ? comparison.print_memory() : comparison.print_times();
} catch (const std::exception& error) {
  std::cerr << "gradgraph_fit_bench: " << error.what() << '\n';
  return 1;
}

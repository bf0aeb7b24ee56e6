// Under mpirun, times a workload's step on all ranks against the same step on rank 0 alone. Each
// rank has one thread.

#include <absl/strings/str_format.h>
#include <gradgraph/distributed.h>

#include <cmath>
#include <iostream>

#include "timing.h"
#include "workloads.h"

namespace {

namespace gg = gradgraph;
using bench::median;

/// All ranks must take the same number of steps, so a round is not a length of time.
constexpr int steps_per_round = 10;
constexpr int rounds = 15;

double measure_seconds_per_step(gg::Trainer& trainer, const gg::Feeds& feeds) {
  trainer.step(feeds);
  const bench::Stopwatch watch;
  for (int i = 0; i < steps_per_round; ++i) trainer.step(feeds);
  return watch.seconds() / steps_per_round;
}

void run(const std::string& workload, const std::filesystem::path& directory,
         std::string_view flag) {
  const std::shared_ptr<gg::Ranks> ranks = gg::mpi_world();
  const auto build = [&](const std::shared_ptr<gg::Ranks>& process_group) {
    bench::Training training = bench::build_workload(workload, bench::read_problem(directory));
    training.trainer = gg::Trainer::resume(training.feeds[0].placeholder.graph(), {},
                                           {.threads = 1, .ranks = process_group});
    return training;
  };
  bench::Training shared = build(ranks);
  if (!flag.empty()) {
    measure_seconds_per_step(shared.trainer, shared.feeds);
    const std::string text = flag == "--plan" ? shared.trainer.plan(shared.feeds).text
                                              : shared.trainer.profile(shared.feeds).table();
    if (ranks->rank() == 0) std::cout << text;
    return;
  }
  bench::Training single_process = build(nullptr);
  for (int i = 0; i < 3; ++i) {
    const double expected = single_process.trainer.step(single_process.feeds);
    if (std::abs(shared.trainer.step(shared.feeds) / expected - 1) > 1e-4)
      throw std::runtime_error("the ranks' loss is not that of one process");
  }
  std::vector<double> one;
  std::vector<double> all;
  for (int round = 0; round < rounds; ++round) {
    if (ranks->rank() == 0)
      one.push_back(measure_seconds_per_step(single_process.trainer, single_process.feeds));
    all.push_back(measure_seconds_per_step(shared.trainer, shared.feeds));
  }
  if (ranks->rank() != 0) return;
  absl::PrintF("%s: %.0f us on one rank, %.0f us on %d: %.2fx\n", workload, median(one) * 1e6,
               median(all) * 1e6, ranks->count(), median(one) / median(all));
}

}  // namespace

int main(int count, char** arguments) try {
  const std::string_view flag = count == 4 ? arguments[3] : "";
  if (count != 3 && flag != "--plan" && flag != "--profile") {
    std::cerr
        << "usage: mpirun -n 2 gradgraph_ranks_bench WORKLOAD DIRECTORY [--plan | --profile]\n";
    return 2;
  }
  run(arguments[1], arguments[2], flag);
} catch (const std::exception& error) {
  std::cerr << "gradgraph_ranks_bench: " << error.what() << '\n';
  return 1;
}

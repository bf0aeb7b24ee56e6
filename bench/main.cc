// Times one workload's training step, and prints the measurements as a line of JSON.

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <hwy/targets.h>

#include <iostream>

#include "memory.h"
#include "timing.h"
#include "workloads.h"

namespace {

namespace gg = gradgraph;

constexpr std::string_view usage =
    R"(usage: gradgraph_bench WORKLOAD DIRECTORY [--plan | --profile | --trace]

DIRECTORY holds params/, batch/ and settings/, as `bench/compare --save` writes them. A flag prints
the step's plan, its profile or its Chrome trace instead of the measurements.
ONEDNN_MAX_CPU_ISA=AVX2 holds both oneDNN and Highway to AVX2.
)";

void run(const std::string& workload, const std::filesystem::path& directory,
         std::string_view flag) {
  bench::Problem problem = bench::read_problem(directory);
  const auto setting = [&](const std::string& name) {
    return problem.settings.contains(name) ? problem.settings[name].item<std::int64_t>() : 0;
  };
  const gg::ExecutorOptions options{
      .mixed_precision = setting("mixed_precision") != 0,
      .memory_limit = setting("memory_limit"),
      .device = setting("cuda") != 0 ? gg::Device::cuda() : gg::Device::cpu()};
  const bench::Stopwatch watch;
  bench::Training training = bench::build_workload(workload, std::move(problem), options);
  for (gg::Feed& feed : training.feeds) feed.value = feed.value.to(options.device);
  const auto step = [&] { return training.trainer.step(training.feeds); };
  std::vector<double> losses{step()};
  const double first_step = watch.seconds();
  while (losses.size() < 4) losses.push_back(step());
  if (flag == "--plan") {
    std::cout << training.trainer.plan(training.feeds).text;
    return;
  }

  const double seconds = bench::measure_seconds_per_call(step);
  if (!flag.empty()) {
    const gg::Profile profile = training.trainer.profile(training.feeds);
    std::cout << (flag == "--trace" ? profile.chrome_trace() : profile.table());
    return;
  }
  const gg::PlanSummary plan = training.trainer.plan(training.feeds);
  absl::PrintF(
      R"({"step_us": %.3f, "first_step_ms": %.2f, "losses": [%s], "peak_rss_mb": %.1f, "arena_bytes": %d, "peak_live_bytes": %d, "device": "%s"})"
      "\n",
      seconds * 1e6, first_step * 1e3,
      absl::StrJoin(
          losses, ", ",
          [](std::string* text, double loss) { absl::StrAppendFormat(text, "%.17g", loss); }),
      bench::peak_rss_mb(), plan.arena_bytes, plan.peak_live_bytes,
      options.device.is_cuda() ? "cuda" : "cpu");
}

}  // namespace

int main(int count, char** arguments) try {
  const std::string_view flag = count == 4 ? arguments[3] : "";
  if (count != 3 && flag != "--plan" && flag != "--profile" && flag != "--trace") {
    std::cerr << usage;
    return 2;
  }
  if (const char* limit = std::getenv("ONEDNN_MAX_CPU_ISA");
      limit != nullptr && std::string_view(limit) == "AVX2")
    hwy::DisableTargets(HWY_AVX2 - 1);
  run(arguments[1], arguments[2], flag);
} catch (const std::exception& error) {
  std::cerr << "gradgraph_bench: " << error.what() << '\n';
  return 1;
}

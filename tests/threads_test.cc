// Parallel loops: under contention, after fork, and for many cores.

#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cfenv>
#include <thread>

#include "bench/deep_models.h"
#include "executor/backends/cpu/runtime/cpu_quota.h"
#include "executor/runtime/threads.h"
#include "support.h"

using gg::engine::run_in_parallel;

namespace {

std::int64_t plan_arena_bytes(const Variable& loss, const Variable& ids,
                              const gg::ExecutorOptions& options) {
  return gg::Executor(loss.graph(), options)
      .plan(gg::gradients(loss, gg::weights_of(loss.graph())),
            {{ids, Tensor::zeros(ids.shape(), DType::i64)}}, {gg::Mode::training})
      .arena_bytes;
}

}  // namespace

TEST_CASE("a parallel loop runs each part once, whether its workers spin or sleep",
          "[concurrency]") {
  std::array<int, 9> counts{};
  std::array<int, 9> expected{};
  for (int round = 0; round < 3000; ++round) {
    const int part_count = 1 + round * 5 % 9;
    run_in_parallel(part_count,
                    [&](int part) { run_in_parallel(2, [&](int) { ++counts[part]; }); });
    for (int part = 0; part < part_count; ++part) expected[part] += 2;
    if (round % 500 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  CHECK(counts == expected);
}

TEST_CASE("a parallel loop rethrows the exception of its lowest part", "[concurrency]") {
  for (int first = 0; first < 5; ++first) {
    const auto throw_from_first = [&](int part) {
      if (part >= first) throw std::runtime_error(std::to_string(part));
    };
    CHECK_THROWS_WITH(run_in_parallel(5, throw_from_first), std::to_string(first));
  }
  CHECK_NOTHROW(run_in_parallel(5, [](int) {}));
}

TEST_CASE("workers have the caller's rounding mode, and a caller that slept keeps its affinity") {
  cpu_set_t before{};
  cpu_set_t after{};
  sched_getaffinity(0, sizeof before, &before);
  for (const int expected : {FE_TONEAREST, FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(expected);
    std::atomic<int> worker_mode = -1;
    // Part 0 keeps the caller from stealing part 1, which then outlasts the caller's spinning.
    run_in_parallel(2, [&](int part) {
      while (part == 0 && worker_mode == -1) std::this_thread::yield();
      if (part == 0) return;
      worker_mode = std::fegetround();
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    });
    CHECK(worker_mode == expected);
  }
  sched_getaffinity(0, sizeof after, &after);
  CHECK(CPU_EQUAL(&before, &after));
}

TEST_CASE("the CPU quota is the lowest of the cgroup's and its ancestors'") {
  const TemporaryDirectory root;
  const auto write = [&](const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root / name).parent_path());
    write_file(root / name, text);
  };
  const auto read_quota = [&](const std::string& memberships) {
    write("cgroup", memberships);
    return gg::engine::read_cpu_quota(root / "cgroup", root / "mount");
  };
  write("mount/pod/cpu.max", "250000 100000\n");
  write("mount/pod/job/cpu.max", "max 100000\n");
  write("mount/pod/small/cpu.max", "50000 100000\n");
  CHECK(read_quota("0::/\n") == std::nullopt);
  CHECK(read_quota("0::/pod/job\n") == 3);
  CHECK(read_quota("0::/pod/small\n") == 1);

  write("mount/cpu/cpu.cfs_period_us", "100000\n");
  write("mount/cpu/cpu.cfs_quota_us", "-1\n");
  CHECK(read_quota("4:cpu,cpuacct:/\n") == std::nullopt);
  write("mount/cpu/cpu.cfs_quota_us", "400000\n");
  CHECK(read_quota("5:cpuset:/pod/small\n4:cpu,cpuacct:/docker/0123\n") == 4);
}

TEST_CASE("threads that share one core compute the same bits") {
  FedGraph fed;
  const Variable image = fed.feed(make_random_tensor({12, 16, 20, 20}, 1, DType::f32));
  const Variable features = gg::layers::conv("conv", image, 400, {.window = 5, .stride = 2});
  const Variable loss = gg::mean(gg::square(gg::layers::dense("dense", gg::flatten(features), 64)));
  const Variables fetches = gg::gradients(loss, fed.graph.parameters());
  const gg::Executor executor(fed.graph, {.threads = 4});
  const std::vector<Tensor> expected = executor.run(fetches, fed.feeds);
  std::vector<Tensor> actual;
  std::thread([&] {
    cpu_set_t mask{};
    CPU_SET(sched_getcpu(), &mask);
    sched_setaffinity(0, sizeof mask, &mask);
    actual = executor.run(fetches, fed.feeds);
  }).join();
  for (std::size_t i = 0; i < expected.size(); ++i) check_close(actual[i], expected[i], {0});
}

TEST_CASE("the threads' partial gradients do not multiply the arena") {
  const Variable ids = Graph().placeholder("ids", DType::i64, {64, 128});
  const Variable loss = bench::transformer_loss(ids, ids, 12, 128);
  // With a sequence for each thread, all activations are live at once, as they are without tiles.
  // Partial results may add a quarter. A copy of all gradients for each thread would add 70%.
  CHECK(plan_arena_bytes(loss, ids, {.threads = 64}) <
        plan_arena_bytes(loss, ids, {.threads = 1, .optimize = false}) * 5 / 4);
}

TEST_CASE("ignored labels do not keep the backward pass out of the forward pass's tiles") {
  const Variable ids = Graph().placeholder("ids", DType::i64, {64, 128});
  const Variable loss = bench::transformer_loss(ids, ids, 4, 128, /*ignore_index=*/-100);
  // A tile of a few of the 64 sequences needs a small fraction of all activations.
  CHECK(plan_arena_bytes(loss, ids, {.threads = 2}) <
        plan_arena_bytes(loss, ids, {.threads = 1, .optimize = false}) / 4);
}

TEST_CASE("a transposing copy divides any number of rows among the threads") {
  for (const auto& [rows, columns] : {std::pair{3, 50'021}, {50'021, 3}, {401, 409}}) {
    FedGraph fed;
    const Tensor input = make_random_tensor({rows, columns}, 1);
    Numbers expected;
    for (int i = 0; i < rows * columns; ++i)
      expected.push_back(input.values<double>()[i % rows * columns + i / rows]);
    const Variable y = gg::transpose(fed.feed(input));
    check_close(
        gg::Executor(fed.graph, {.threads = 7, .check_memory = true}).run({y}, fed.feeds)[0],
        f64(expected, gg::Shape{columns, rows}), {0});
  }
}

TEST_CASE("a threaded plan runs in a child after fork, and in the parent again") {
  FedGraph fed;
  const Variable x = fed.feed(Tensor::ones({512, 512}));
  const Variable y = gg::mean(gg::matmul(x, x) + x);
  const gg::Executor executor(fed.graph, {.threads = 2});
  const auto is_correct = [&] { return executor.run({y}, fed.feeds)[0].item<float>() == 513; };
  REQUIRE(executor.plan({y}, fed.feeds).text.find("2 threads") != std::string::npos);
  REQUIRE(is_correct());
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // Turns a hang into a failure.
    _exit(is_correct() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(is_correct());
}

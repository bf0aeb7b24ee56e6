// Every rank of one mpirun runs these, in order. What is expected comes from the same problem in
// one process.

#include <gradgraph/distributed.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <sstream>

#include "models.h"

namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinRel;

/// A few dozen roundings of f32.
constexpr double relative_tolerance = 1e-5;

gg::Momentum make_optimizer() { return {.learning_rate = 0.02}; }

gg::TrainerOptions make_distributed_options() { return {.executor = {.ranks = gg::mpi_world()}}; }
bool is_last_rank() { return gg::mpi_world()->rank() == gg::mpi_world()->count() - 1; }
Problem images(std::int64_t count = 14) { return get_problems().at("images")(count); }

gg::History fit(const Problem& problem, const gg::TrainerOptions& options,
                gg::FitOptions fit_options = {}) {
  fit_options.batch_size = 7;
  fit_options.metrics = problem.metrics;
  if (fit_options.log == nullptr) fit_options.progress = gg::Progress::silent;
  return gg::Trainer(problem.loss, make_optimizer(), options).fit(problem.data, fit_options);
}

std::string serialize_graph(const gg::Graph& graph) {
  std::ostringstream bytes;
  gg::save(graph, bytes);
  return bytes.str();
}

void check_histories(const gg::History& actual, const gg::History& expected) {
  REQUIRE(actual.losses.size() == expected.losses.size());
  for (std::size_t epoch = 0; epoch < expected.losses.size(); ++epoch) {
    CHECK_THAT(actual.losses[epoch], WithinRel(expected.losses[epoch], relative_tolerance));
    for (const auto& [name, values] : expected.curves)
      CHECK_THAT(actual[name][epoch], WithinRel(values[epoch], relative_tolerance));
  }
}

}  // namespace

TEST_CASE("ranks train as one process does, and stay bit-identical", "[ranks]") {
  REQUIRE(gg::mpi_world()->count() > 1);
  // Last batches of 1 and 2 leave ranks without examples.
  const int count = GENERATE(15, 16);
  const bool optimize = GENERATE(true, false);
  for (const auto& [name, build] : get_problems()) {
    CAPTURE(name, count, optimize);
    const Problem single_process = build(count);
    const Problem distributed_run = build(count);
    gg::TrainerOptions options = make_distributed_options();
    options.executor.optimize = optimize;
    check_histories(
        fit(distributed_run, options, {.epochs = 2, .validation = distributed_run.data}),
        fit(single_process, {}, {.epochs = 2, .validation = single_process.data}));
    CHECK(get_max_difference(distributed_run.graph, single_process.graph) < relative_tolerance);
    // A new trainer compares the ranks' graphs.
    CHECK_NOTHROW(gg::Trainer::resume(distributed_run.graph, {}, options.executor));
  }
}

TEST_CASE("clipping, accumulation and regularizers act on the whole batch", "[ranks]") {
  const Problem single_process = images(23);
  const Problem distributed_run = images(23);
  gg::TrainerOptions options{.regularization = {.l2 = 0.1}, .clip_norm = 0.5, .accumulate = 2};
  fit(single_process, options, {.epochs = 2});
  options.executor = {.threads = 2, .ranks = gg::mpi_world()};
  fit(distributed_run, options, {.epochs = 2});
  CHECK(get_max_difference(distributed_run.graph, single_process.graph) < relative_tolerance);
}

TEST_CASE("a memory limit repeats no collective, and gives identical bits", "[ranks]") {
  const auto step = [](std::int64_t limit) {
    gg::Graph graph;
    const gg::Variable images = graph.placeholder("images", gg::DType::f32, {6, 8, 32, 32});
    gg::Variable x = images;
    for (int i = 0; i < 10; ++i) {
      const std::string name = std::to_string(i);
      x = gg::tanh(gg::layers::batch_norm("norm" + name, gg::layers::conv("conv" + name, x, 16)));
    }
    gg::TrainerOptions options = make_distributed_options();
    options.executor.memory_limit = limit;
    gg::Trainer trainer(gg::mean(x), make_optimizer(), options);
    const gg::Feeds feeds{{images, gg::init::normal()(images.type(), 1)}};
    trainer.step(feeds);
    return std::pair(trainer.plan(feeds).arena_bytes, serialize_graph(graph));
  };
  const auto [unlimited_bytes, expected] = step(0);
  CHECK((step(unlimited_bytes * 2 / 3).second == expected));
}

TEST_CASE("each example gets its own dropout mask", "[ranks]") {
  const auto mask = [](const gg::ExecutorOptions& options) {
    gg::Graph graph;
    const gg::Variable x = graph.placeholder("x", gg::DType::f32, {5, 64});
    return gg::Executor(graph, options)
        .run({gg::dropout(x, 0.5)}, {{x, gg::Tensor::ones({5, 64})}}, {gg::Mode::training})[0]
        .to_vector<float>();
  };
  CHECK(mask(make_distributed_options().executor) == mask({}));
}

TEST_CASE("a rank computes only its shard, and gathers only where examples mix", "[ranks]") {
  for (const auto& [name, build] : get_problems()) {
    const Problem problem = build(66);
    const std::string plan = gg::Trainer(problem.loss, make_optimizer(), make_distributed_options())
                                 .plan(problem.data)
                                 .text;
    CAPTURE(name, plan);
    CHECK((plan.find("gathers") != std::string::npos) == problem.gathers);
    if (!problem.gathers) CHECK_THAT(plan, !ContainsSubstring("[66"));
  }
}

TEST_CASE("sequences may have time as their first axis", "[ranks]") {
  const auto train = [](const gg::TrainerOptions& options) {
    gg::Graph graph;
    const gg::Variable x = graph.placeholder("x", gg::DType::f32, {4, 6, 3});
    const gg::Variable y = graph.placeholder("y", gg::DType::f32, {6, 5});
    const auto weights = [&](const char* name, const gg::Shape& shape) {
      return graph.parameter(name, shape, gg::init::xavier());
    };
    const gg::Variable last = gg::lstm(x, weights("in", {3, 20}), weights("hidden", {5, 20}),
                                       graph.parameter("bias", gg::Tensor::zeros({20})))
                                  .hidden;
    const gg::Feeds feeds{
        {x, gg::eval(gg::random_normal({gg::Graph(), {4, 6, 3}, gg::DType::f32}))},
        {y, gg::Tensor::ones({6, 5})}};
    gg::Trainer trainer(gg::mean_squared_error(last, y), make_optimizer(), options);
    CHECK_THAT(trainer.plan(feeds).text, !ContainsSubstring("gathers"));
    trainer.step(feeds);
    return graph;
  };
  CHECK(get_max_difference(train(make_distributed_options()), train({})) < relative_tolerance);
}

TEST_CASE("buckets are sent during the backward pass, and are awaited after it", "[ranks]") {
  const Problem problem = get_problems().at("wide")(12);
  const std::string plan = gg::Trainer(problem.loss, make_optimizer(), make_distributed_options())
                               .plan(problem.data)
                               .text;
  CAPTURE(plan);
  CHECK_THAT(plan, ContainsSubstring("#2 sums"));
  CHECK(plan.find("#1 sums") < plan.rfind("matmul"));
  CHECK(plan.rfind("matmul") < plan.find("await_exchange"));
}

TEST_CASE("a saved run resumes on any number of ranks", "[ranks]") {
  const Problem uninterrupted = images(23);
  fit(uninterrupted, {}, {.epochs = 2});
  const bool starts_distributed = GENERATE(true, false);
  const gg::TrainerOptions none;
  const Problem problem = images(23);
  const gg::Listener stop{.after_batch = [&](gg::FitStatus& status) {
    if (status.batch == 2 && status.rank == (starts_distributed ? 1 : 0)) status.stop();
  }};
  CHECK(fit(problem, starts_distributed ? make_distributed_options() : none, {.listeners = {stop}})
            .losses.empty());

  std::istringstream file(serialize_graph(problem.graph));
  const gg::Graph graph = gg::load(file);
  gg::Feeds data;
  for (const auto& [input, value] : problem.data) data.push_back({graph[input.name()], value});
  fit({graph, graph["loss"], data, {graph["accuracy"]}},
      starts_distributed ? none : make_distributed_options(), {.until_epoch = 2});
  CHECK(get_max_difference(graph, uninterrupted.graph) < relative_tolerance);
}

TEST_CASE("all ranks stop early together, and only rank 0 shows progress", "[ranks]") {
  std::ostringstream log;
  const gg::EarlyStopping early_stopping{.patience = 2, .least_improvement = 100};
  CHECK(fit(images(), make_distributed_options(),
            {.epochs = 9, .early_stopping = early_stopping, .log = &log})
            .losses.size() == 3);
  CHECK(log.str().empty() == (gg::mpi_world()->rank() != 0));
}

TEST_CASE("a bad example in one rank's shard fails the step on all, and changes nothing",
          "[ranks]") {
  const Problem problem = images();
  gg::Trainer trainer(problem.loss, make_optimizer(), make_distributed_options());
  const std::string before = serialize_graph(problem.graph);
  gg::Feeds bad = problem.data;
  bad[1].value = bad[1].value.clone();
  bad[1].value.mutable_values<std::int64_t>().back() = 17;
  CHECK_THROWS_WITH(trainer.step(bad), ContainsSubstring("index 17 is outside"));
  bad = problem.data;
  bad[0].value = bad[0].value.clone();
  bad[0].value.mutable_values<float>().back() = std::nanf("");
  CHECK_THROWS_WITH(trainer.step(bad), ContainsSubstring("A NaN was in what was fed to x"));
  CHECK(serialize_graph(problem.graph) == before);

  const Problem single_process = images();
  CHECK_THAT(trainer.step(problem.data),
             WithinRel(gg::Trainer(single_process.loss, make_optimizer()).step(single_process.data),
                       relative_tolerance));
}

TEST_CASE("a listener that throws on one rank ends the fit on all", "[ranks]") {
  const gg::Listener thrower{.after_epoch = [](gg::FitStatus& status) {
    if (status.rank == 0) throw std::runtime_error("the disk is full");
  }};
  CHECK_THROWS_WITH(
      fit(images(), make_distributed_options(), {.epochs = 3, .listeners = {thrower}}),
      ContainsSubstring("the disk is full"));
}

TEST_CASE("ranks that differ are refused", "[ranks]") {
  Problem problem = images();
  gg::FitOptions fit_options;
  std::string expected = "differ in their graphs";
  SECTION("in an op") {
    problem.loss = is_last_rank() ? gg::abs(problem.loss) : gg::exp(problem.loss);
  }
  SECTION("in a weight") {
    const gg::Variable weight = problem.graph.parameters()[0];
    if (is_last_rank()) weight.set_value(gg::Tensor::ones(weight.shape()));
  }
  SECTION("in the epochs") {
    fit_options.epochs = is_last_rank() ? 2 : 1;
    expected = "differ in the options of their fits";
  }
  SECTION("in the data") {
    if (is_last_rank()) problem.data[0].value = gg::Tensor::ones(problem.data[0].value.shape());
    expected = "the same full batch";
  }
  CHECK_THROWS_WITH(fit(problem, make_distributed_options(), fit_options),
                    ContainsSubstring(expected));
}

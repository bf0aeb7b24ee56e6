// Batch sources on ranks. Every rank of one mpirun runs these, and what is expected comes from the
// same source in one process.

#include <gradgraph/distributed.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <random>

#include "models.h"

namespace {

using Catch::Matchers::ContainsSubstring;

constexpr std::int64_t example_count = 45;
constexpr double padding_value = -1;
/// Far above the rounding of f64, and far below the effect of one wrong element.
constexpr double tolerance = 1e-12;

gg::ExecutorOptions make_distributed_options() { return {.ranks = gg::mpi_world()}; }
std::int64_t get_owner(std::int64_t example) { return example % gg::mpi_world()->count(); }

/// A model whose loss depends on every element of its ragged input, padding included.
struct RaggedModel {
  /// Each example is a matrix of its own size, padded to the largest of the request. With
  /// `shares_random_engine`, it also depends on the examples before it in the request.
  gg::Feeds read_batch(const gg::BatchRequest& request, bool shares_random_engine) {
    const auto get_height = [](std::int64_t example) { return 1 + example % 2; };
    const auto get_width = [](std::int64_t example) { return 1 + example / 16; };
    const std::int64_t row_count = std::ssize(request.examples);
    const std::int64_t height = get_height(std::ranges::max(request.examples, {}, get_height));
    const std::int64_t width = get_width(std::ranges::max(request.examples));
    gg::Tensor values =
        gg::Tensor::full({row_count, height, width, 2}, padding_value, gg::DType::f64);
    std::mt19937_64 engine(request.seed);
    for (std::int64_t row = 0; row < row_count; ++row) {
      const std::int64_t example = requested.emplace_back(request.examples[row]);
      if (!shares_random_engine) engine.seed(request.seed + example);
      for (std::int64_t i = 0; i < get_height(example); ++i) {
        for (std::int64_t j = 0; j < 2 * get_width(example); ++j) {
          values.mutable_values<double>()[(row * height + i) * width * 2 + j] =
              std::generate_canonical<double, 53>(engine);
        }
      }
    }
    return {
        {x, values}, {y, gg::Tensor::from(request.examples)}, {scale, gg::Tensor::scalar(0.01)}};
  }

  gg::Dataset make_dataset(const gg::SourceOptions& options) {
    return {example_count,
            [this, shares_random_engine = !options.owner](const gg::BatchRequest& request) {
              return read_batch(request, shares_random_engine);
            },
            options};
  }

  gg::History fit(const gg::Dataset& data, const gg::ExecutorOptions& executor,
                  gg::FitOptions options = {}) const {
    options.batch_size = 7;
    options.progress = gg::Progress::silent;
    return gg::Trainer(loss, gg::Sgd{0.05}, {.executor = executor}).fit(data, options);
  }

  gg::Graph graph;
  gg::Variable x = graph.placeholder("x", gg::DType::f64, {"batch", "height", "width", 2});
  gg::Variable y = graph.placeholder("y", gg::DType::i64, {"batch"});
  gg::Variable scale = graph.placeholder("scale", gg::DType::f64, gg::Shape{});
  gg::Variable weight = graph.parameter("weight", gg::Tensor::from({0.5, -0.25}));
  gg::Variable prediction = gg::mean(gg::cumsum(gg::cumsum(x * weight, 1), 2), {1, 2, 3});
  gg::Variable loss = gg::mean_squared_error(prediction, gg::cast(y, gg::DType::f64) * scale);
  std::vector<std::int64_t> requested;
};

void check_close(const std::vector<double>& actual, const std::vector<double>& expected) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < expected.size(); ++i)
    CHECK(std::abs(actual[i] - expected[i]) < tolerance);
}

void check_weights(const RaggedModel& actual, const RaggedModel& expected) {
  check_close(actual.weight.value().to_vector<double>(),
              expected.weight.value().to_vector<double>());
}

std::size_t sum_over_ranks(std::size_t count) {
  std::size_t total = 0;
  for (const std::string_view text :
       gg::mpi_world()->all_gather([&] { return std::to_string(count); }))
    total += std::stoul(std::string(text));
  return total;
}

gg::SourceOptions make_owner_options() {
  return {
      .owner = [count = gg::mpi_world()->count()](std::int64_t example) { return example % count; },
      .padding = {{"x", padding_value}}};
}

}  // namespace

TEST_CASE("each example of a source is read on one rank, with the results of one process",
          "[ranks]") {
  const bool has_owner = GENERATE(false, true);
  gg::SourceOptions options = has_owner ? make_owner_options() : gg::SourceOptions{};
  options.prefetch = GENERATE(0, 2);
  CAPTURE(has_owner, options.prefetch);
  const auto train = [&](RaggedModel& model, const gg::ExecutorOptions& executor) {
    const auto [data, validation] = model.make_dataset(options).split(0.2);
    return model.fit(data, executor, {.epochs = 2, .validation = validation});
  };
  RaggedModel expected;
  RaggedModel actual;
  const gg::History expected_history = train(expected, {});
  const gg::History history = train(actual, make_distributed_options());
  check_weights(actual, expected);
  check_close(history.losses, expected_history.losses);
  check_close(history["validation_loss"], expected_history["validation_loss"]);

  CHECK(sum_over_ranks(actual.requested.size()) == expected.requested.size());
  CHECK(actual.requested.size() < expected.requested.size() * 2 / 3);
  if (!has_owner) return;
  for (const std::int64_t example : actual.requested)
    CHECK(get_owner(example) == gg::mpi_world()->rank());
}

TEST_CASE("predict on ranks returns all rows of a source in order", "[ranks]") {
  RaggedModel model;
  const gg::Dataset data =
      model.make_dataset(GENERATE(false, true) ? make_owner_options() : gg::SourceOptions{});
  // The last batch has one example, so some ranks own nothing of it.
  check_close(gg::predict(model.prediction, data,
                          {.batch_size = 11, .executor = make_distributed_options()})
                  .to_vector<double>(),
              gg::predict(model.prediction, data, {.batch_size = 11}).to_vector<double>());
}

TEST_CASE("an epoch over a source resumes between ranks and one process", "[ranks]") {
  const gg::SourceOptions options =
      GENERATE(false, true) ? make_owner_options() : gg::SourceOptions{};
  RaggedModel expected;
  expected.fit(expected.make_dataset(options), {});
  RaggedModel actual;
  const gg::Dataset data = actual.make_dataset(options);
  const gg::Listener stop{.after_batch = [](gg::FitStatus& status) { status.stop(); }};
  actual.fit(data, make_distributed_options(), {.listeners = {stop}});
  actual.fit(data, {}, {.listeners = {stop}});
  actual.fit(data, make_distributed_options());
  check_weights(actual, expected);
}

TEST_CASE("a replicated source is read in full on every rank", "[ranks]") {
  RaggedModel expected;
  expected.fit(expected.make_dataset({}), {});
  RaggedModel actual;
  actual.fit(actual.make_dataset({.replicated = true}), make_distributed_options());
  check_weights(actual, expected);
  CHECK(actual.requested == expected.requested);
  CHECK_THROWS_WITH(actual.make_dataset({.owner = get_owner, .replicated = true}),
                    ContainsSubstring("cannot both"));
}

TEST_CASE("an exception from a source ends the fit on all ranks at its batch", "[ranks]") {
  RaggedModel model;
  const gg::Dataset data(example_count,
                         [&](const gg::BatchRequest& request) {
                           if (request.examples[0] == 35) throw std::runtime_error("bad file");
                           return model.read_batch(request, true);
                         },
                         {.prefetch = GENERATE(0, 2)});
  CHECK_THROWS_WITH(model.fit(data, make_distributed_options(), {.shuffle = false}),
                    ContainsSubstring("bad file"));
  CHECK(gg::Trainer::resume(model.graph).steps_done() == 5);
}

TEST_CASE("parts that do not form a batch are refused on all ranks", "[ranks]") {
  RaggedModel model;
  const int rank = gg::mpi_world()->rank();
  gg::SourceOptions options = make_owner_options();
  std::function<void(gg::Feeds&)> modify = [](gg::Feeds&) {};
  std::string expected;
  SECTION("ragged shapes without a padding value") {
    options.padding.clear();
    expected = "give its padding value";
  }
  SECTION("an owner that is no rank") {
    options.owner = [](std::int64_t) { return 9; };
    expected = "is 9, which is outside";
  }
  SECTION("owners that differ between the ranks") {
    options.owner = [=](std::int64_t) { return rank; };
    expected = "ranks own example";
  }
  SECTION("a scalar that differs") {
    modify = [=](gg::Feeds& feeds) { feeds[2].value = gg::Tensor::scalar<double>(rank); };
    expected = "the scalar 'scale'";
  }
  SECTION("a missing feed") {
    if (rank == 0) modify = [](gg::Feeds& feeds) { feeds.pop_back(); };
    expected = "'scale' on only some of the ranks";
  }
  SECTION("another dtype") {
    if (rank == 0)
      modify = [](gg::Feeds& feeds) { feeds[1].value = feeds[1].value.cast(gg::DType::i32); };
    expected = "'y' with i32";
  }
  SECTION("too few rows") {
    modify = [](gg::Feeds& feeds) { feeds[1].value = feeds[1].value.rows(0, 1); };
    expected = "one row per example";
  }
  SECTION("a placeholder of another graph") {
    modify = [](gg::Feeds& feeds) { feeds[0].placeholder = RaggedModel().x; };
    expected = "not a placeholder of the graph";
  }
  const auto read_batch = [&](const gg::BatchRequest& request) {
    gg::Feeds feeds = model.read_batch(request, false);
    modify(feeds);
    return feeds;
  };
  CHECK_THROWS_WITH(model.fit({example_count, read_batch, options}, make_distributed_options()),
                    ContainsSubstring(expected));
}

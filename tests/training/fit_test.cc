// Data sets, fit, checkpoints and the search for a NaN.

#include <set>
#include <source_location>

#include "references.h"

using gg::ErrorCode;
using gg::Progress;

namespace {

/// The loss is the batch's mean of "x" plus "w", so each step of `trainer` lowers "w" by 1.
struct Counter {
  gg::Dataset data(const Numbers& values) const { return {{x, f32(values)}}; }
  double steps() const { return -w.value().item<double>(); }

  Graph graph;
  Variable x = graph.placeholder("x", DType::f32, {"batch"});
  Variable w = graph.parameter("w", f32({0}));
  Variable loss = gg::mean(x + w);
  gg::Trainer trainer{loss, gg::Sgd{1}};
};

/// The examples that a source is asked for in two epochs.
gg::Integers record_requested_examples(const gg::FitOptions& options,
                                       const gg::SourceOptions& source = {}) {
  Counter counter;
  gg::Integers seen;
  std::set<std::uint64_t> seeds;
  const auto load = [&](const gg::BatchRequest& request) {
    seen.insert(seen.end(), request.examples.begin(), request.examples.end());
    if (!seeds.insert(request.seed).second) throw std::logic_error("a seed came twice");
    return gg::Feeds{{counter.x, Tensor::zeros({request.examples.size()})}};
  };
  counter.trainer.fit({10, load, source}, options);
  return seen;
}

std::string get_next_line_location(std::source_location here = std::source_location::current()) {
  return "fit_test.cc:" + std::to_string(here.line() + 1);
}

}  // namespace

TEST_CASE("each epoch sees every example once, in a seeded order") {
  gg::FitOptions options{.epochs = 2, .batch_size = 4, .progress = Progress::silent};
  const gg::Integers all{0, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  const gg::Integers shuffled = record_requested_examples(options);
  REQUIRE(shuffled.size() == 20);
  const gg::Integers first(shuffled.begin(), shuffled.begin() + 10);
  const gg::Integers second(shuffled.begin() + 10, shuffled.end());
  CHECK(std::ranges::is_permutation(first, all));
  CHECK(std::ranges::is_permutation(second, all));
  CHECK((first != all && first != second));
  CHECK(record_requested_examples(options, {.prefetch = 2}) == shuffled);
  options.shuffle = false;
  options.drop_last = true;
  CHECK(record_requested_examples(options) ==
        gg::Integers{0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7});
}

TEST_CASE("fit trains on the short last batch and weights it by its size") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch"});
  const Variable w = graph.parameter("w", f32({0}));
  gg::Trainer trainer(gg::mean(x + w - gg::stop_gradient(w)), gg::Sgd{.learning_rate = 1});
  for (const bool shuffle : {false, true}) {
    CHECK(trainer
              .fit({{x, f32({1, 1, 1, 1, 11})}}, {.epochs = 2, .batch_size = 2, .shuffle = shuffle})
              .losses == Numbers{3, 3});
  }
  check_close(w.value(), f64({-12}));
}

TEST_CASE("fit keeps examples and labels together, and repeats exactly") {
  const auto fit_weights = [] {
    Graph graph;
    const Variable x = graph.placeholder("x", DType::f32, {"batch", 2});
    const Variable y = graph.placeholder("y", DType::f32, {"batch"});
    const Variable w = graph.parameter("w", Tensor::zeros({2}));
    const Tensor inputs = make_random_tensor({203, 2}, 1, DType::f32);
    const Tensor targets = gg::eval(gg::matmul(x, graph.constant(f32({2, -3}))), {{x, inputs}});
    gg::Trainer(gg::mean_squared_error(gg::matmul(x, w), y), gg::Sgd{.learning_rate = 0.5})
        .fit({{x, inputs}, {y, targets}}, {.epochs = 2});
    return w.value();
  };
  check_close(fit_weights(), f64({2, -3}), {.relative = 0.03});
  check_close(fit_weights(), fit_weights(), {.relative = 0});
}

TEST_CASE("rows of every width are gathered intact, also after splits") {
  for (const std::int64_t width : {0, 1, 2, 3, 8, 64, 100, 20'000}) {
    Graph graph;
    const Variable x = graph.placeholder("x", DType::u8, {"batch", width});
    const Variable id = graph.placeholder("id", DType::i64, {"batch"});
    const Variable gain = graph.placeholder("gain", DType::i64, {});
    Tensor rows = Tensor::uninitialized({10, width}, DType::u8);
    for (std::uint8_t next = 0; std::uint8_t& byte : rows.mutable_values<std::uint8_t>())
      byte = next = (next + 1) % 251;
    const gg::Dataset data{
        {x, rows}, {id, i64({0, 1, 2, 3, 4, 5, 6, 7, 8, 9})}, {gain, i64({1}, gg::Shape{})}};
    const auto [rest, test] = data.split(0.2);
    const auto [train, validation] = rest.split(0.25);
    CHECK(train.size() == 6);
    std::set<int> seen;
    for (const gg::Dataset& part : {train, validation, test}) {
      const std::vector<Tensor> found = gg::predict_all({x, id * gain}, part, {.batch_size = 4});
      check_close(found[0], gg::eval(gg::gather(graph.constant(rows), id), {{id, found[1]}}));
      check_close(part.first(99)[0].value, found[0]);
      for (const int number : found[1].to_vector<int>()) seen.insert(number);
    }
    CHECK(seen.size() == 10);
  }
}

TEST_CASE("an error from a source ends the fit at its batch", "[concurrency]") {
  for (const int prefetch : {0, 3}) {
    Counter counter;
    bool is_broken = true;
    const auto load = [&](const gg::BatchRequest& request) {
      if (is_broken && request.examples[0] == 2) throw std::domain_error("unreadable");
      return gg::Feeds{{counter.x, Tensor::zeros({1})}};
    };
    const gg::Dataset data(5, load, {prefetch});
    const gg::FitOptions options{.batch_size = 1, .shuffle = false, .progress = Progress::silent};
    CHECK_THROWS_AS(counter.trainer.fit(data, options), std::domain_error);
    CHECK(counter.steps() == 2);
    is_broken = false;
    CHECK(counter.trainer.fit(data, options).losses == Numbers{-2});
    CHECK(counter.steps() == 5);
  }
}

TEST_CASE("the history holds losses and metrics, over all fits") {
  Counter counter;
  const Variable mode =
      (gg::mean(counter.x) * gg::if_training(counter.w * 0 + 1, -1)).named("mode");
  counter.trainer.fit(counter.data({2, 4}), {.progress = Progress::silent});
  Numbers events;
  const auto record_event = [&](const gg::FitStatus& status) {
    events.insert(events.end(),
                  {static_cast<double>(10 * status.epoch + status.batch), status.loss});
  };
  const gg::History second = counter.trainer.fit(
      counter.data({1, 1, 4}),
      {.batch_size = 2,
       .shuffle = false,
       .validation = counter.data({1, 1, 1, 1, 11}),
       .metrics = {mode},
       .listeners = {{.after_batch = record_event, .after_epoch = record_event}},
       .progress = Progress::silent});
  check_numbers(events, {21, 0, 22, 2, 22, 2.0 / 3});
  CHECK(second.first_epoch == 2);
  CHECK(second["mode"] == Numbers{2});
  CHECK(second["validation_mode"] == Numbers{-3});
  const gg::History all = gg::Trainer::resume(save_and_load(counter.graph)).history();
  check_numbers(all["loss"], {3, 2.0 / 3});
  check_numbers(all["validation_loss"], {not_a_number, 0});
  check_error(ErrorCode::not_found, {"'accuracy'", "validation_mode"}, [&] { all["accuracy"]; });

  // Graphs with histories of different lengths still exchange their weights.
  Counter other;
  other.graph.copy_parameters_from(counter.graph);
  CHECK(other.steps() == 3);
}

TEST_CASE("early stopping restores the best weights") {
  const auto fit_with_early_stopping = [](gg::EarlyStopping rule, int epochs) {
    Counter counter;
    // On the validation data it is 4, 1, 0, 1, 4, ... after epochs 1, 2, 3, ...
    const Variable gap = gg::mean(gg::square(counter.x + counter.w)).named("gap");
    const gg::History history =
        counter.trainer.fit(counter.data({0}), {.epochs = epochs,
                                                .validation = counter.data({3}),
                                                .metrics = {gap},
                                                .early_stopping = rule,
                                                .progress = Progress::silent});
    return Numbers{static_cast<double>(history.losses.size()),
                   static_cast<double>(history.best_epoch.value_or(0)), counter.steps()};
  };
  const gg::Goal minimize = gg::Goal::minimize;
  CHECK(fit_with_early_stopping({2, "validation_gap", minimize}, 99) == Numbers{5, 3, 3});
  CHECK(fit_with_early_stopping({2, "validation_gap", minimize}, 4) == Numbers{4, 3, 3});
  CHECK(fit_with_early_stopping({2, "validation_gap", minimize, 0, false}, 99) == Numbers{5, 3, 5});
  CHECK(fit_with_early_stopping({2, "validation_gap", minimize, 1}, 99) == Numbers{4, 2, 2});
  CHECK(fit_with_early_stopping({2, "validation_gap", gg::Goal::maximize}, 99) == Numbers{3, 1, 1});
  CHECK(fit_with_early_stopping({}, 6) == Numbers{6, 6, 6});
  check_error(ErrorCode::invalid_argument, {"needs a goal"},
              [&] { fit_with_early_stopping({2, "gap"}, 1); });
  check_error(ErrorCode::not_found, {"'gpa'", "validation_gap"},
              [&] { fit_with_early_stopping({2, "gpa"}, 1); });
}

TEST_CASE("progress is a line per epoch, a bar, or nothing") {
  const auto capture_progress = [](Progress progress) {
    Counter counter;
    std::ostringstream log;
    counter.trainer.fit(counter.data({1, 1}), {.epochs = 2,
                                               .batch_size = 1,
                                               .metrics = {gg::mean(counter.x).named("a\x1b\nb")},
                                               .progress = progress,
                                               .log = &log});
    return log.str();
  };
  const std::string lines = capture_progress(Progress::automatic);
  CHECK(lines.starts_with(R"(epoch 1/2  loss 0.5000  a\x1b\x0ab 1.000  )"));
  CHECK(contains_phrase(lines, " samples/s\nepoch 2/2  loss -1.500  "));
  CHECK(std::ranges::count_if(lines, [](char c) { return c < ' '; }) == 2);
  const std::string bar = capture_progress(Progress::bar);
  CHECK(bar.starts_with("\repoch 1/2 [="));
  CHECK(contains_phrase(bar, "]  50%  loss 1.000  "));
  CHECK(contains_phrase(bar, " left"));
  CHECK(capture_progress(Progress::silent).empty());
}

TEST_CASE("checkpoints keep the last few, and do not modify other files") {
  const TemporaryDirectory directory;
  CHECK_FALSE(gg::latest_checkpoint(directory / "run"));
  const gg::Listener checkpoint_listener = gg::checkpoints(directory / "run", {.keep = 2});
  for (const char* name : {"checkpoint-1.gg", "checkpoint-000041.gg", "best.gg"})
    write_file(directory / "run" / name, "");
  Counter counter;
  counter.trainer.fit(
      counter.data({1}),
      {.epochs = 3, .listeners = {checkpoint_listener}, .progress = Progress::silent});
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(directory / "run"))
    names.insert(entry.path().filename());
  CHECK(names == std::set<std::string>{"best.gg", "checkpoint-1.gg", "checkpoint-000043.gg",
                                       "checkpoint-000044.gg"});
  check_error(ErrorCode::io, {"best.gg"}, [&] { gg::checkpoints(directory / "run" / "best.gg"); });
}

TEST_CASE("a NaN stops the fit, keeps the last good weights and names its origin") {
  Counter counter;
  const Variable& x = counter.x;
  // Neither of these is the origin, though both come first and are not finite.
  const Variable dropped = gg::where(x > 100, gg::log(-x), 0);
  const Variable masked = gg::exp(x + -inf);
  const std::string line = get_next_line_location();
  const Variable root = gg::sqrt(x + counter.w).named("root");
  const Variable loss = counter.loss + gg::stop_gradient(gg::sum(dropped + masked + 2 * root));
  gg::Trainer trainer(loss, gg::Sgd{1});
  check_error(ErrorCode::not_finite,
              {"epoch 2, batch 2", "the loss", "A NaN first came from sqrt(", "'root'", line}, [&] {
                trainer.fit(counter.data({2.5, 2.5}),
                            {.epochs = 5, .batch_size = 1, .progress = Progress::silent});
              });
  CHECK(counter.steps() == 3);

  check_error(ErrorCode::not_finite, {"A NaN was in what was fed to x", "first reached"},
              [&] { trainer.step({{x, f32({not_a_number})}}); });
  check_error(ErrorCode::not_finite,
              {"gradient of 'w'", "An infinity first came from", line, "backward pass"},
              [&] { gg::Trainer(gg::sum(root), gg::Sgd{}).step({{x, f32({3})}}); });
  const Variable huge = gg::exp(x * counter.w);
  check_error(ErrorCode::not_finite, {"An infinity first came from exp("},
              [&] { gg::Trainer(gg::sum(huge - huge), gg::Sgd{}).step({{x, f32({-99})}}); });
  CHECK(counter.steps() == 3);

  // The search sees the draws of the failed step, and does not advance the draw counter.
  gg::Trainer dropout_trainer(counter.loss + gg::sum(gg::log(gg::dropout(x, 0.5))), gg::Sgd{0});
  for (int round = 0; round < 5; ++round) {
    std::string before;
    check_error(ErrorCode::not_finite, {"first came from log("}, [&] {
      for (int step = 0; step < 99; ++step) {
        before = serialize_graph(counter.graph);
        dropout_trainer.step({{x, f32({1})}});
      }
    });
    CHECK((serialize_graph(counter.graph) == before));
    gg::eval(gg::random_normal(x), {{x, f32({1})}});
  }
}

TEST_CASE("invalid data is reported, and no update is partially applied") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 1});
  const Variable y = graph.placeholder("y", DType::i64, {"batch"});
  const Variable loss = gg::softmax_cross_entropy(gg::layers::dense("head", x, 3), y);
  gg::Trainer trainer(loss, gg::Adam{});
  const gg::Dataset data{{x, Tensor::ones({3, 1})}, {y, i64({0, 1, 3})}};
  std::string last_good;
  const auto save_bytes = [&](gg::FitStatus&) { last_good = serialize_graph(graph); };
  check_error(ErrorCode::out_of_range, {"epoch 1, batch 3", "index 3 is outside [0, 3)"}, [&] {
    trainer.fit(data,
                {.batch_size = 1, .shuffle = false, .listeners = {{.after_batch = save_bytes}}});
  });
  check_error(ErrorCode::not_found, {"y: i64[batch]", "not fed"},
              [&] { trainer.fit(data, {.validation = {{x, Tensor::ones({3, 1})}}}); });
  check_error(ErrorCode::invalid_argument, {"needs a name"},
              [&] { gg::Trainer::resume(graph).fit(data, {.metrics = {loss}}); });
  check_error(ErrorCode::shape_mismatch, {"the metric", "one number"},
              [&] { trainer.fit(data, {.metrics = {x}}); });
  check_error(ErrorCode::invalid_argument, {"drop_last"},
              [&] { trainer.fit(data, {.drop_last = true}); });
  check_error(ErrorCode::invalid_argument, {"not both"},
              [&] { trainer.fit(data, {.epochs = 2, .until_epoch = 3}); });
  check_error(ErrorCode::invalid_argument, {"no examples"}, [&] { trainer.fit({}); });
  check_error(ErrorCode::invalid_argument, {"one part empty"}, [&] { data.split(0.01); });
  check_error(ErrorCode::shape_mismatch, {"a row for each"},
              [&] { gg::predict(loss, data.first(2)); });
  CHECK_FALSE(trainer.rehearse(data.first(2)).events.empty());
  CHECK((serialize_graph(graph) == last_good));
}

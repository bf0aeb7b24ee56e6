// A run's state belongs to its loss, its parameters and its data.

#include "references.h"

using gg::ErrorCode;
namespace layers = gg::layers;

namespace {

constexpr gg::Progress silent = gg::Progress::silent;

double get_value(const Variable& parameter) { return parameter.value().item<double>(); }

/// The loss is the mean of (w - y)^2, so that each step of SGD at 0.25 halves w's distance to y.
Graph make_quadratic_graph() {
  Graph graph;
  const Variable y = graph.placeholder("y", DType::f32, {"batch"});
  gg::mean(gg::square(graph.parameter("w", f32({0})) - y)).named("loss");
  return graph;
}

gg::Dataset make_targets(const Graph& graph, const Numbers& values, bool is_source = false) {
  gg::Dataset tensors{{graph["y"], f32(values)}};
  if (!is_source) return tensors;
  return {tensors.size(), [=](const gg::BatchRequest& request) { return tensors.batch(request); }};
}

/// Returns the number of epochs.
std::size_t fit_with_early_stopping(const Graph& graph, const Numbers& training,
                                    const Numbers& validation, bool is_source,
                                    std::vector<gg::Listener> listeners = {}) {
  return gg::Trainer(graph["loss"], gg::Sgd{0.25})
      .fit(make_targets(graph, training, is_source),
           {.epochs = 99,
            .validation = make_targets(graph, validation, is_source),
            .early_stopping = gg::EarlyStopping{},
            .listeners = std::move(listeners),
            .progress = silent})
      .losses.size();
}

/// y = scale * (x - mean) / sqrt(variance) + offset, and a head on it.
struct NormalizedModel {
  explicit NormalizedModel(DType dtype = DType::f32)
      : x(graph.placeholder("x", dtype, {"batch", 1})),
        features(layers::batch_norm("norm", x, {.epsilon = 0})),
        loss(gg::mean(features * graph.parameter("head", f32({1}).cast(dtype))).named("loss")) {}

  gg::Feeds make_feeds(const Numbers& values) const {
    return {{x, f32(values, {{values.size(), 1}}).cast(x.dtype())}};
  }
  Numbers get_statistics() const {
    return {get_value(graph["norm/mean"]), get_value(graph["norm/variance"])};
  }

  Graph graph;
  Variable x;
  Variable features;
  Variable loss;
};

}  // namespace

TEST_CASE("a best value counts only for the data that it was measured on") {
  for (const bool is_source : {false, true}) {
    // w is 4, 6, 7, 7.5 and 7.75 after each epoch, and the second is the best.
    std::vector<Graph> checkpoints;
    const auto save = [&](gg::FitStatus& status) {
      checkpoints.push_back(save_and_load(status.graph));
    };
    CHECK(fit_with_early_stopping(make_quadratic_graph(), {8}, {5.5}, is_source,
                                  {{.after_epoch = save}}) == 5);

    const Graph resumed = checkpoints[2].clone();
    CHECK(fit_with_early_stopping(resumed, {8}, {5.5}, is_source) == 2);
    CHECK(get_value(resumed["w"]) == 6);
    const Graph finished = checkpoints[4].clone();
    CHECK(fit_with_early_stopping(finished, {8}, {5.5}, is_source) == 0);
    CHECK(get_value(finished["w"]) == 6);

    // From 7.75, w is 2.875, 0.4375, -0.78125, ... No new loss is below the old best of 0.25.
    const Graph other = checkpoints[4].clone();
    CHECK(fit_with_early_stopping(other, {-2}, {0, -2}, is_source) == 6);
    CHECK(get_value(other["w"]) == -0.78125);
    const Graph other_validation = checkpoints[4].clone();
    CHECK(fit_with_early_stopping(other_validation, {8}, {2}, is_source) == 4);
    CHECK(get_value(other_validation["w"]) == 7.875);
  }
}

TEST_CASE("an unfinished epoch continues only on the same data") {
  for (const double next_target : {1, 2}) {
    const Graph graph = make_quadratic_graph();
    gg::Trainer trainer(graph["loss"], gg::Sgd{0});
    trainer.fit(make_targets(graph, {1, 1, 1}),
                {.batch_size = 1,
                 .listeners = {{.after_batch = &gg::FitStatus::stop}},
                 .progress = silent});
    const gg::History history = trainer.fit(make_targets(graph, Numbers(3, next_target)),
                                            {.batch_size = 1, .progress = silent});
    CHECK(trainer.steps_done() == (next_target == 1 ? 3 : 4));
    CHECK(history.losses == Numbers{next_target * next_target});
  }
}

TEST_CASE("another loss or set of parameters starts its own run") {
  Graph graph = make_quadratic_graph();
  const auto make_optimizer = [] { return gg::Adam{gg::schedule::cosine(0.125, 5)}; };
  const gg::FitOptions five_epochs{.until_epoch = 5, .progress = silent};
  gg::Trainer(graph["loss"], make_optimizer()).fit(make_targets(graph, {8}), five_epochs);
  graph = save_and_load(graph);
  const Variable head = graph.parameter("head", f32({1}));
  const Variable head_loss = gg::mean(head * graph["w"] * graph["y"]);

  // Adam's first step moves each parameter by the rate.
  const double pretrained = get_value(graph["w"]);
  gg::Trainer fine_tuner(head_loss, make_optimizer());
  fine_tuner.step({{graph["y"], f32({1})}});
  check_numbers({get_value(head), get_value(graph["w"])}, {0.875, pretrained - 0.125});
  CHECK(fine_tuner.fit(make_targets(graph, {1}), five_epochs).losses.size() == 5);
  CHECK(gg::Trainer(head_loss, make_optimizer(), {.parameters = {head}}).steps_done() == 0);
  CHECK(gg::Trainer(2 * graph["loss"], make_optimizer()).steps_done() == 0);

  // An equal loss continues, even if it is built again, and becomes the run to resume.
  CHECK(gg::Trainer(gg::mean(head * graph["w"] * graph["y"]), gg::Adam{}).steps_done() == 6);
  CHECK(gg::Trainer(graph["loss"].named("alias"), make_optimizer()).steps_done() == 5);
  CHECK(gg::Trainer::resume(save_and_load(graph)).steps_done() == 5);
  gg::Trainer(head_loss, gg::Adam{});
  CHECK(gg::Trainer::resume(save_and_load(graph)).steps_done() == 6);
}

TEST_CASE(
    "a run keeps its state through freezing, also when a listener unfreezes before a checkpoint") {
  const auto make_graph = [] {
    Graph graph;
    const Variable y = graph.placeholder("y", DType::f32, {"batch"});
    gg::mean(y * (graph.parameter("a", f32({0})) + graph.parameter("b", f32({0})))).named("loss");
    gg::freeze({graph["b"]});
    return graph;
  };
  std::vector<Graph> checkpoints;
  const auto fit = [&](const Graph& graph) {
    const auto toggle = [](gg::FitStatus& status) {
      (status.epoch == 2 ? gg::freeze : gg::unfreeze)({status.graph["b"]});
    };
    const auto save = [&](gg::FitStatus& status) {
      checkpoints.push_back(save_and_load(status.graph));
    };
    gg::Trainer(graph["loss"], gg::Momentum{1, 0.5})
        .fit(make_targets(graph, {1}),
             {.until_epoch = 4,
              .listeners = {{.after_epoch = toggle}, {.after_epoch = save}},
              .progress = silent});
    check_numbers({get_value(graph["a"]), get_value(graph["b"])},
                  {-1 - 1.5 - 1.75 - 1.875, -1 - 1.5});
    return serialize_graph(graph);
  };
  const std::string expected = fit(make_graph());
  for (const Graph& checkpoint : std::vector(checkpoints)) CHECK((fit(checkpoint) == expected));
}

TEST_CASE("replaced steps do not accumulate in a file") {
  Graph graph = NormalizedModel().graph;
  std::vector<gg::Trainer> trainers;
  const auto add_trainer = [&](int index) {
    trainers.emplace_back(graph["loss"], gg::Adam{0.001 * index},
                          gg::TrainerOptions{.clip_norm = index});
  };
  add_trainer(1);
  const std::size_t first_size = serialize_graph(graph).size();
  for (int index = 2; index <= 200; ++index) add_trainer(index);
  // Only the digits in the names of unnamed variables may differ.
  CHECK(serialize_graph(graph).size() < first_size + first_size / 20);

  // Each trainer still has its own rate. The head's gradient is the offset, 1.
  graph["norm/offset"].set_value(f32({1}));
  trainers[9].step({{graph["x"], f32({1, 3}, {{2, 1}})}});
  check_close(graph["head"].value(), f64({0.99}));

  for (int index = 1; index <= 20; ++index) {
    graph = save_and_load(graph);
    add_trainer(index);
  }
  CHECK(serialize_graph(graph).size() < first_size + first_size / 20);
  CHECK(gg::Trainer::resume(save_and_load(graph)).steps_done() == 1);
}

TEST_CASE("a batch norm that is not trained uses and keeps its statistics") {
  for (const bool freezes : {true, false}) {
    const NormalizedModel model;
    const Variable head = model.graph["head"];
    if (freezes) gg::freeze(gg::weights_of(model.graph, "norm"));
    gg::Trainer trainer(model.loss, gg::Sgd{0.25},
                        {.parameters = freezes ? Variables() : Variables{head}});
    const gg::Feeds batch = model.make_feeds({10, 14});
    const gg::History history = trainer.fit(
        batch, {.metrics = {gg::max(model.features).named("peak")}, .progress = silent});
    check_numbers({history.losses[0], history["peak"][0], get_value(head)}, {12, 14, -2});
    const Graph loaded = save_and_load(model.graph);
    gg::Trainer::resume(loaded).fit({{loaded["x"], batch[0].value}},
                                    {.metrics = {loaded["peak"]}, .progress = silent});
    check_value(loaded["norm"], batch[0].value, {{loaded["x"], batch[0].value}});
    if (!freezes) continue;

    gg::unfreeze(gg::weights_of(model.graph, "norm"));
    CHECK(trainer.step(batch) == 0);
    check_numbers(model.get_statistics(), {1.2, 0.9 + 0.8});
  }
}

TEST_CASE("a trained batch norm after a frozen one is updated once per step") {
  const NormalizedModel model;
  gg::freeze(gg::weights_of(model.graph, "norm"));
  const Variable output = layers::batch_norm("second", model.features, {.epsilon = 0});
  const gg::History history =
      gg::Trainer(gg::mean(output), gg::Sgd{0})
          .fit(model.make_feeds({10, 14}),
               {.metrics = {gg::max(output).named("peak")}, .progress = silent});
  check_numbers({history["peak"][0], get_value(model.graph["second/mean"])}, {1, 1.2});
}

TEST_CASE("a frozen batch norm keeps statistics that are tracked as an effect, as in an import") {
  const NormalizedModel model;
  const Graph& graph = model.graph;
  const Variable output =
      gg::with_effects(gg::batch_norm(model.x, graph["norm/scale"], graph["norm/offset"]),
                       {gg::track_average(graph["norm/mean"], gg::mean(model.x, 0), 0.5)});
  gg::Trainer trainer(gg::mean(output * graph["head"]), gg::Sgd{0});
  const gg::FitOptions options{.metrics = {gg::max(output).named("peak")}, .progress = silent};
  trainer.fit(model.make_feeds({10, 14}), options);
  gg::freeze(gg::weights_of(graph, "norm"));
  trainer.fit(model.make_feeds({10, 14}), options);
  CHECK(get_value(graph["norm/mean"]) == 6);
}

TEST_CASE("a batch norm refuses to train on one value per channel") {
  const NormalizedModel model;
  gg::Trainer trainer(model.loss, gg::Sgd{0});
  const auto check_refused = [&](const std::function<void()>& action) {
    check_error(ErrorCode::not_finite, {"more than one value per channel"}, action);
    check_numbers(model.get_statistics(), {0, 1});
  };
  check_refused([&] { trainer.step(model.make_feeds({3})); });
  check_refused(
      [&] { trainer.fit(model.make_feeds({3, 4}), {.batch_size = 1, .progress = silent}); });
  check_refused([&] { gg::eval(model.features, model.make_feeds({3}), {gg::Mode::training}); });
  const Variable stateless =
      gg::batch_norm(model.x, model.graph["norm/scale"], model.graph["norm/offset"]);
  check_refused([&] { gg::Trainer(gg::sum(stateless), gg::Sgd{}).step(model.make_feeds({3})); });
  check_value(model.features, f64({3}, {{1, 1}}), model.make_feeds({3}));
}

TEST_CASE("a last batch of one example joins the one before it if a batch norm needs that") {
  for (const int prefetch : {-1, 0, 2}) {
    const NormalizedModel model;
    const gg::Dataset tensors = model.make_feeds({1, 3, 4, 6, 8});
    const auto source = [&](const gg::BatchRequest& request) { return tensors.batch(request); };
    gg::Trainer trainer(model.loss, gg::Sgd{0});
    trainer.fit(prefetch < 0 ? tensors : gg::Dataset(5, source, {prefetch}),
                {.batch_size = 2, .shuffle = false, .progress = silent});
    // The batches have the means 2 and 6, and the variances 2 and 4.
    check_numbers(model.get_statistics(), {0.9 * 0.2 + 0.6, 0.9 * 1.1 + 0.4});
    CHECK(trainer.steps_done() == 2);
  }
}

TEST_CASE("a batch norm's statistics stay finite, and converge in f16 and bf16") {
  for (const auto& [dtype, magnitude] : {std::pair(DType::f32, 1e20), {DType::f16, 1e4}}) {
    const NormalizedModel model(dtype);
    check_error(ErrorCode::not_finite, {"nothing was changed"},
                [&] { gg::Trainer(model.loss, gg::Sgd{}).step(model.make_feeds({magnitude, 0})); });
    check_numbers(model.get_statistics(), {0, 1});
  }
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const NormalizedModel model(dtype);
    gg::Trainer trainer(model.loss, gg::Sgd{0});
    for (int step = 0; step < 100; ++step) trainer.step(model.make_feeds({100, 104}));
    CHECK(model.get_statistics() == Numbers{102, 8});
  }
}

TEST_CASE("a run of version 0.1.0 resumes in the middle of an epoch and of an accumulation") {
  // Saved after the third of the batches 1, ..., 8, with the loss mean(x * (w + v)).
  for (const bool resumes : {true, false}) {
    const Graph graph = gg::load(training_file("accumulating_from_0.1.0.gg"));
    const gg::TrainerOptions options{
        .accumulate = 2,
        .groups = {{.parameters = {graph["v"]}, .optimizer = gg::Momentum{1, 0.5}}}};
    gg::Trainer trainer =
        resumes ? gg::Trainer::resume(graph) : gg::Trainer(graph["loss"], gg::Sgd{1}, options);
    const gg::History history =
        trainer.fit({{graph["x"], f32({1, 2, 3, 4, 5, 6, 7, 8})}},
                    {.batch_size = 1, .shuffle = false, .progress = silent});
    // The gradients are 1.5, 3.5, 5.5 and 7.5.
    check_numbers({get_value(graph["w"]), get_value(graph["v"]), history.losses[0]},
                  {-18, -1.5 - 4.25 - 7.625 - 11.3125, -(3 * 7 + 10.75 * 11 + 23.875 * 15) / 8});
  }
}

TEST_CASE("a best value of version 0.1.0 is kept only for the same data") {
  // Saved after epoch 3 of the first fit of "a best value counts only ...", with w = 7.
  const Graph resumed = gg::load(training_file("early_stopping_from_0.1.0.gg"));
  const Graph other = resumed.clone();
  CHECK(fit_with_early_stopping(resumed, {8}, {5.5}, false) == 2);
  CHECK(get_value(resumed["w"]) == 6);
  CHECK(fit_with_early_stopping(other, {-2}, {0, -2}, false) == 6);
  CHECK(get_value(other["w"]) == -0.875);
}

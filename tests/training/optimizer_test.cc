// Optimizers, schedules and the trainer's options.

#include "references.h"

using gg::ErrorCode;
namespace schedule = gg::schedule;

namespace {

/// The problem of `record_trajectory` in references.py.
Graph make_trajectory_graph(DType dtype = DType::f64) {
  Graph graph;
  const Variable a = graph.parameter("a", f64({1, -2}).cast(dtype));
  const Variable b = graph.parameter("b", f64({0.5}).cast(dtype));
  const Variable step = graph.placeholder("step", dtype, {});
  (gg::sum(gg::square(a * b - gg::sin(step))) * (1 + 20 / (step * step)) / 8).named("loss");
  return graph;
}

gg::Feeds make_step_feeds(const Graph& graph, int step) {
  return {{graph["step"], Tensor::full({}, step, graph["step"].dtype())}};
}

/// Every fifth step, the run moves to a loaded graph, whose trainer is not told the optimizer.
Numbers compute_trajectory(Graph graph, const gg::Optimizer& optimizer,
                           const gg::TrainerOptions& options = {}) {
  gg::Trainer trainer(graph["loss"], optimizer, options);
  Numbers seen;
  for (int step = 1; step <= 20; ++step) {
    trainer.step(make_step_feeds(graph, step));
    if (step % 5 != 0) continue;
    for (const char* name : {"a", "b"})
      std::ranges::copy(graph[name].value().to_vector<double>(), std::back_inserter(seen));
    graph = save_and_load(graph);
    trainer = gg::Trainer::resume(graph);
  }
  return seen;
}

void check_trajectory(const std::string& name, const gg::Optimizer& optimizer,
                      const gg::TrainerOptions& options = {}, double tolerance = 1e-10) {
  check_reference(compute_trajectory(make_trajectory_graph(), optimizer, options),
                  "trajectory/" + name, {.relative = tolerance});
  check_reference(compute_trajectory(make_trajectory_graph(DType::f32), optimizer, options),
                  "trajectory/" + name, {.relative = 1e-5, .absolute = 1e-5});
}

Numbers get_first_rates(const gg::Schedule& rates, int count = 12) {
  Numbers values;
  for (int step = 0; step < count; ++step) values.push_back(rates.at(step));
  return values;
}

/// The example of docs/optimizers.md.
struct Lion {
  static constexpr std::string_view name = "lion";
  gg::Schedule learning_rate = 1e-4;

  Variable operator()(gg::Update& update) const {
    Variable direction;
    update.advance("mean", [&](const Variable& mean) {
      direction = gg::sign(0.9 * mean + 0.1 * update.gradient);
      return 0.99 * mean + 0.01 * update.gradient;
    });
    return update.value - update.rate(learning_rate) * direction;
  }
};

}  // namespace

TEST_CASE("optimizers follow independent implementations") {
  check_trajectory("sgd", gg::Sgd{0.05});
  check_trajectory("momentum", gg::Momentum{0.05});
  check_trajectory("nesterov", gg::Nesterov{0.05});
  check_trajectory("adam", gg::Adam{});
  check_trajectory("adam_tuned", gg::Adam{0.1, 0.7, 0.8, 0.01});
  check_trajectory("adamw", gg::AdamW{});
  check_trajectory("adamw_tuned", gg::AdamW{.learning_rate = 0.1, .weight_decay = 0.3});
  check_trajectory("amsgrad", gg::AmsGrad{0.1, 0.9, 0.8, 0.01});
  check_trajectory("adamax", gg::AdaMax{});
  check_trajectory("adamax_tuned", gg::AdaMax{0.1, 0.7, 0.8, 0.01});
  check_trajectory("nadam", gg::Nadam{});
  check_trajectory("nadam_tuned",
                   gg::Nadam{.learning_rate = 0.1, .epsilon = 0.01, .momentum_decay = 0.5});
  check_trajectory("adabelief", gg::AdaBelief{.learning_rate = 0.1, .epsilon = 1e-3});
  check_trajectory("adagrad", gg::AdaGrad{});
  check_trajectory("adadelta", gg::AdaDelta{});
  check_trajectory("rmsprop", gg::RmsProp{});
  check_trajectory("noop", gg::NoOp{}, {.clip_value = 0.2});
}

TEST_CASE("regularization, clipping, accumulation and groups follow PyTorch") {
  check_trajectory("l1", gg::Sgd{0.05}, {.regularization = {.l1 = 0.3}});
  check_trajectory("l2", gg::Adam{0.1}, {.regularization = {.l2 = 0.3}});
  check_trajectory("adamw_tuned", gg::Adam{0.1}, {.regularization = {.weight_decay = 0.3}});
  check_trajectory("adamw_tuned", gg::Adam{0.1},
                   {.regularization = {.weight_decay = 0.03, .decay_follows_rate = false}});
  check_trajectory("clip_value", gg::Sgd{0.05}, {.clip_value = 0.2});
  // PyTorch adds 1e-6 to the norm.
  check_trajectory("clip_norm", gg::Sgd{0.05}, {.regularization = {.l2 = 0.1}, .clip_norm = 0.5},
                   1e-5);
  check_trajectory("accumulate", gg::Adam{0.1}, {.clip_norm = 0.5, .accumulate = 3}, 1e-5);
  check_trajectory("scheduled",
                   gg::AdamW{.learning_rate = schedule::cosine(0.1, 20), .weight_decay = 0.3});

  for (const bool has_own_optimizer : {false, true}) {
    const Graph graph = make_trajectory_graph();
    gg::ParameterGroup group{{graph["b"]}, {}, gg::Regularization{.l2 = 0.3}, 0.2};
    if (has_own_optimizer) group.optimizer = gg::AdamW{.learning_rate = 0.1, .weight_decay = 0};
    check_reference(compute_trajectory(graph, gg::Adam{0.1}, {.groups = {group}}),
                    "trajectory/groups");
  }
}

TEST_CASE("schedules follow PyTorch and their formulas") {
  check_reference(get_first_rates(schedule::step(0.1, 0.5, 3)), "schedule/step");
  check_reference(get_first_rates(schedule::exponential(0.1, 0.9)), "schedule/exponential");
  check_reference(get_first_rates(schedule::polynomial(0.1, 8, 1.5)), "schedule/polynomial");
  check_reference(get_first_rates(schedule::cosine(0.1, 11, 0.01)), "schedule/cosine");
  check_reference(get_first_rates(schedule::piecewise({{0, 0.1}, {2, 0.05}, {7, 0.025}})),
                  "schedule/piecewise");
  check_reference(get_first_rates(schedule::cycle(0.1, 0.5, 8)), "schedule/cycle");
  check_reference(get_first_rates(schedule::warm_up(4, 0.1)), "schedule/warm_up");
  check_numbers(get_first_rates(0.25, 2), {0.25, 0.25});
  check_numbers(get_first_rates(schedule::inverse(36, 1, 2), 3), {36, 9, 4});
  check_numbers(get_first_rates(schedule::sigmoid(4, -std::log(3), 1), 3), {3, 2, 1});
  check_numbers(get_first_rates(schedule::cosine(1, 2), 4), {1, 0.5, 0, 0});
  check_numbers(get_first_rates(schedule::cycle(1, 3, 7, {.annealing_length = 3}), 9),
                {1, 2, 3, 2, 1, 0.1, 0.01, 1, 2});
  CHECK(schedule::by_epoch(schedule::exponential(1, 0.5)).at(1000, 2) == 0.25);
}

TEST_CASE("a schedule counts a trainer's own steps or epochs, until it restarts") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch"});
  const Variable a = graph.parameter("a", f32({0}));
  const Variable b = graph.parameter("b", f32({0}));
  const gg::Schedule halving = schedule::exponential(1, 0.5);
  gg::Trainer by_step(gg::sum(a * x), gg::Sgd{halving});
  gg::Trainer by_epoch(gg::sum(b * x), gg::Sgd{schedule::by_epoch(halving)});
  const auto fit_both = [&](int epochs) {
    for (gg::Trainer* trainer : {&by_step, &by_epoch}) {
      trainer->fit({{x, f32({-1, -1})}},
                   {.epochs = epochs, .batch_size = 1, .progress = gg::Progress::silent});
    }
  };
  fit_both(2);
  check_value(gg::concat({a, b}), f64({1.875, 3}));
  CHECK(by_step.steps_done() == 4);
  CHECK(by_step.history()["learning_rate"] == Numbers{0.75, 0.1875});
  by_step.restart();
  by_epoch.restart();
  CHECK(by_step.history().losses.empty());
  fit_both(1);
  check_value(gg::concat({a, b}), f64({1.875 + 1.5, 5}));
}

TEST_CASE("two trainers on one graph keep their own state") {
  // The game min over g, max over d of g * d.
  Graph graph;
  const Variable g = graph.parameter("g", f64({1}));
  const Variable d = graph.parameter("d", f64({2}));
  gg::Trainer(g * d, gg::Momentum{0.5, 0.5}, {.parameters = {g}, .name = "generator"}).step();
  gg::Trainer(1 - g * d - d, gg::Momentum{0.5, 0.5}, {.parameters = {d}, .name = "critic"}).step();
  check_value(gg::concat({g, d}), f64({0, 2.5}));
  const Graph loaded = save_and_load(graph);
  gg::Trainer::resume(loaded, "generator").step();  // The velocity is 1 + 2.5.
  gg::Trainer::resume(loaded, "critic").step();     // And here -0.5 + 0.75.
  check_value(gg::concat({loaded["g"], loaded["d"]}), f64({-1.75, 2.375}));
  check_error(ErrorCode::not_found, {"no trainer named 'judge'"},
              [&] { gg::Trainer::resume(loaded, "judge"); });
  gg::Trainer generator = gg::Trainer::resume(loaded, "generator");
  gg::freeze({loaded["g"]});
  check_error(ErrorCode::invalid_argument, {"frozen"}, [&] { generator.step(); });
}

TEST_CASE("several losses add up, and a user's optimizer and rate work like any") {
  Graph graph;
  const Variable w = graph.parameter("w", f32({1, 1}));
  const Variable unused = graph.parameter("unused", f32({1}));
  const Variable g = graph.placeholder("g", DType::f32, {2});
  const Variable rate = graph.state("rate", Tensor::scalar(0.25F));
  gg::Trainer trainer(gg::sum(w * g), Lion{rate},
                      {.extra_losses = {gg::sum(w)}, .regularization = {.weight_decay = 1}});
  CHECK(trainer.step({{g, f32({99, -2})}}) == 99);
  check_close(w.value(), f64({0.5, 1}));
  rate.set_value(Tensor::scalar(0.5F));
  trainer.step({{g, f32({-2, 0})}});  // The first element's mean outweighs its gradient.
  check_value(gg::concat({w, unused}), f64({-0.25, 0, 1}));

  rate.set_value(Tensor::scalar(-0.5F));
  const std::string before = serialize_graph(graph);
  check_error(ErrorCode::not_finite, {"learning rate is negative"},
              [&] { trainer.step({{g, f32({1, 1})}}); });
  CHECK(serialize_graph(graph) == before);
}

TEST_CASE("a file from version 0.1 resumes from its optimizer's state") {
  // w began at 1, and has had Adam's steps at 0.1 for the gradients 1 and 3.
  const Graph graph = gg::load(training_file("adam_from_0.1.gg"));
  gg::Trainer trainer(graph["loss"], gg::Adam{0.1});
  trainer.fit({{graph["g"], f32({-2})}}, {.progress = gg::Progress::silent});
  check_close(graph["w"].value(), f64({0.782431509}));
  CHECK(trainer.steps_done() == 3);
}

TEST_CASE("invalid settings are reported, and add nothing to the graph") {
  const Graph graph = make_trajectory_graph();
  const std::string before = serialize_graph(graph);
  const auto check_refused = [&](const std::string& phrase, const gg::Optimizer& optimizer,
                                 const gg::TrainerOptions& options = {}) {
    check_error(ErrorCode::invalid_argument, {phrase},
                [&] { gg::Trainer(graph["loss"], optimizer, options); });
  };
  for (const gg::Optimizer& optimizer :
       std::vector<gg::Optimizer>{gg::Sgd{-1}, gg::Momentum{-1}, gg::Nesterov{-1}, gg::AdamW{-1},
                                  gg::AmsGrad{-1}, gg::AdaMax{-1}, gg::Nadam{-1}, gg::AdaBelief{-1},
                                  gg::AdaGrad{-1}, gg::AdaDelta{-1}, gg::RmsProp{-1}, Lion{-1}}) {
    check_refused("the learning rate must be at least 0 and finite, not -1", optimizer);
  }
  check_refused("not nan", gg::Sgd{not_a_number});
  check_refused("beta2", gg::Adam{.beta2 = 1});
  check_refused("l2", gg::Sgd{}, {.regularization = {.l2 = -1}});
  check_refused("clip_norm", gg::Sgd{}, {.clip_norm = 0});
  check_refused("accumulate", gg::Sgd{}, {.accumulate = 0});
  check_refused("'a/b'", gg::Sgd{}, {.name = "a/b"});
  check_refused("two groups", gg::Sgd{}, {.groups = {{{graph["a"]}}, {{graph["a"]}}}});
  CHECK(serialize_graph(graph) == before);
  check_error(ErrorCode::invalid_argument, {"learning rate"}, [] { schedule::cosine(-1, 10); });
  check_error(ErrorCode::invalid_argument, {"length"}, [] { schedule::cosine(1, 0); });
  check_error(ErrorCode::invalid_argument, {"step 0"}, [] { schedule::piecewise({{1, 0.1}}); });
}

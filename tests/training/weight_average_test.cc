// The moving average of the weights against its closed form.

#include "../support.h"

namespace {

using gg::ErrorCode;

constexpr double decay = 0.75;

/// Under `Sgd{1}`, each batch subtracts its mean from `w`, and each update subtracts 1 from `b`.
struct Model {
  explicit Model(DType dtype = DType::f64)
      : x(graph.placeholder("x", dtype, {"batch"})),
        w(graph.parameter("w", Tensor::full({}, 8, dtype))),
        b(graph.parameter("b", Tensor::full({}, 4, dtype))),
        loss(gg::mean(w * x + b).named("loss")) {}

  gg::Feeds make_feeds(double value) const { return {{x, Tensor::full({1}, value, x.dtype())}}; }

  Graph graph;
  Variable x, w, b, loss;
};

/// Of the weights after each update: decay^(n-1) w_1 + (1 - decay) sum(decay^(n-k) w_k, k > 1).
double compute_average(const Numbers& weights) {
  double average = 0;
  for (std::size_t k = 0; k < weights.size(); ++k)
    average += (k == 0 ? 1 : 1 - decay) * std::pow(decay, weights.size() - 1 - k) * weights[k];
  return average;
}

double read_average(const gg::Trainer& trainer, const Variable& parameter) {
  const gg::EmaScope scope(trainer);
  return gg::eval(parameter * 1).item<double>();
}

TEST_CASE("the moving average counts updates, not accumulated or failed batches") {
  const Model model;
  gg::Trainer trainer(model.loss, gg::Sgd{1}, {.accumulate = 2, .ema_decay = decay});
  CHECK(read_average(trainer, model.w) == 8);
  for (const double value : {1, 3, 0, 2, -4, -2, 5}) {
    trainer.step(model.make_feeds(value));
    check_error(ErrorCode::not_finite, {}, [&] { trainer.step(model.make_feeds(not_a_number)); });
  }
  CHECK(std::abs(read_average(trainer, model.w) - compute_average({6, 5, 8})) < 1e-12);
  CHECK(read_average(trainer, model.b) == compute_average({3, 2, 1}));
  CHECK(model.b.value().item<double>() == 1);
}

TEST_CASE("the moving average is saved, resumed and restarted with its run") {
  const Model model(DType::f32);
  gg::Trainer original(model.loss, gg::Sgd{1}, {.ema_decay = decay});
  for (const double value : {1, 2}) original.step(model.make_feeds(value));
  for (const bool is_rebuilt : {false, true}) {
    const Graph graph = save_and_load(model.graph);
    gg::rename(graph["w"], "weight");
    gg::Trainer trainer = is_rebuilt ? gg::Trainer(graph["loss"], gg::Sgd{2}, {.ema_decay = decay})
                                     : gg::Trainer::resume(graph);
    trainer.step({{graph["x"], f32({is_rebuilt ? 1.0 : 2.0})}});
    CHECK(read_average(trainer, graph["weight"]) == compute_average({7, 5, 3}));
    trainer.restart();
    trainer.step({{graph["x"], f32({0})}});
    CHECK(read_average(trainer, graph["weight"]) == 3);
  }
}

TEST_CASE("an average that starts within a run starts from the weights") {
  const Model model;
  gg::Trainer(model.loss, gg::Sgd{1}).step(model.make_feeds(1));
  gg::Trainer trainer(model.loss, gg::Sgd{1}, {.ema_decay = decay});
  trainer.step(model.make_feeds(2));
  gg::freeze({model.b});
  trainer.step(model.make_feeds(1));
  CHECK(read_average(trainer, model.b) == 2);
  gg::unfreeze({model.b});
  trainer.step(model.make_feeds(1));
  CHECK(read_average(trainer, model.w) == compute_average({7, 5, 4, 3}));
  CHECK(read_average(trainer, model.b) == compute_average({2, 1}));
}

TEST_CASE("the average of a bf16 weight keeps moves that are below its precision") {
  const Model model(DType::bf16);
  gg::Trainer trainer(model.loss, gg::Sgd{1}, {.ema_decay = 0.999});
  trainer.step(model.make_feeds(0));
  trainer.step(model.make_feeds(1));
  for (int step = 1; step < 1000; ++step) trainer.step(model.make_feeds(0));
  CHECK(std::abs(read_average(trainer, model.w) - (7 + std::pow(0.999, 1000))) < 0.02);
}

TEST_CASE("the average of an embedding also moves in the rows that a batch does not read") {
  Graph graph;
  const Variable ids = graph.placeholder("ids", DType::i64, {1});
  const Variable table = graph.parameter("table", Tensor::zeros({3, 1}));
  gg::Trainer trainer(gg::sum(table[ids]), gg::Sgd{1}, {.ema_decay = decay});
  for (const double id : {0, 1, 2}) trainer.step({{ids, i64({id})}});
  check_close(table.value(), f32({-1, -1, -1}, {{3, 1}}));
  const gg::EmaScope scope(trainer);
  check_close(table.value(),
              f64({-1, compute_average({0, -1, -1}), compute_average({0, 0, -1})}, {{3, 1}}));
}

TEST_CASE("an EmaScope exports the averages, and suspends training until it restores the weights") {
  const Model model;
  gg::Trainer trainer(model.loss, gg::Sgd{1}, {.ema_decay = decay});
  for (const double value : {1, 2}) trainer.step(model.make_feeds(value));
  Graph exported;
  {
    const gg::EmaScope scope(trainer);
    exported = gg::extract({model.loss});
    check_error(ErrorCode::invalid_argument, {"EmaScope"},
                [&] { trainer.step(model.make_feeds(1)); });
  }
  CHECK(exported["w"].value().item<double>() == compute_average({7, 5}));
  CHECK(trainer.step(model.make_feeds(1)) == 5 + 2);

  check_error(ErrorCode::invalid_argument, {"ema_decay"},
              [&] { const gg::EmaScope scope(gg::Trainer(model.loss, gg::Adam{})); });
  for (const double invalid : {-0.1, 1.0, not_a_number}) {
    check_error(ErrorCode::invalid_argument, {"ema_decay"},
                [&] { gg::Trainer(model.loss, gg::Sgd{}, {.ema_decay = invalid}); });
  }
}

}  // namespace

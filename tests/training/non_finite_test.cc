// Training on values that are not finite, overflow, or are lost in rounding.

#include "ops/check_magnitude.h"
#include "references.h"

using gg::ErrorCode;

namespace {

/// A loss whose gradient for `w` is what is fed to `gradient`.
struct FedGradient {
  explicit FedGradient(const Numbers& start, DType dtype = DType::f32)
      : w(graph.parameter("w", f64(start).cast(dtype))),
        gradient(graph.placeholder("gradient", dtype, w.shape())),
        loss(gg::sum((w - gg::stop_gradient(w)) * gradient).named("loss")) {}

  gg::Feeds make_feeds(const Numbers& values) const {
    return {{gradient, f64(values).cast(w.dtype())}};
  }

  Graph graph;
  Variable w;
  Variable gradient;
  Variable loss;
};

struct DividingOptimizer {
  static constexpr std::string_view name = "dividing";
  Variable operator()(gg::Update& update) const { return update.value / update.gradient; }
};

void check_step_refused(const FedGradient& model, gg::Trainer trainer, const Numbers& gradient,
                        const std::string& phrase) {
  const std::string before = serialize_graph(model.graph);
  check_error(ErrorCode::not_finite, {phrase, "nothing was changed"},
              [&] { trainer.step(model.make_feeds(gradient)); });
  CHECK((serialize_graph(model.graph) == before));
}

}  // namespace

TEST_CASE("the magnitude check finds one large or NaN element at any position") {
  for_each_instruction_set([] {
    for (const DType dtype : {DType::f32, DType::f64}) {
      Graph graph;
      const Variable x = graph.placeholder("x", dtype, {-1});
      const Variable checked = gg::check_magnitude(x, 2, "x");
      const gg::Executor executor(graph);
      for (const std::size_t count : {1, 7, 83}) {
        CHECK_NOTHROW(executor.run({checked}, {{x, Tensor::full({count}, -1.999, dtype)}}));
        for (std::size_t index = 0; index < count; ++index) {
          Numbers values(count, 1);
          values[index] = Numbers{2, -2, -inf, not_a_number, -not_a_number}[(index + count) % 5];
          CHECK_THROWS_AS(executor.run({checked}, {{x, f64(values).cast(dtype)}}), gg::Error);
        }
      }
    }
  });
}

TEST_CASE("a step whose result would overflow is refused") {
  for (const gg::Optimizer& optimizer :
       std::vector<gg::Optimizer>{gg::Adam{}, gg::AdamW{}, gg::AmsGrad{}, gg::Nadam{},
                                  gg::AdaBelief{}, gg::AdaGrad{}, gg::AdaDelta{}, gg::RmsProp{}}) {
    CAPTURE(optimizer.name);
    const FedGradient model({1, 1});
    check_step_refused(model, {model.loss, optimizer}, {1, 1e21}, "the updated value of");
  }
  const FedGradient model({1});
  check_step_refused(model, {model.loss, gg::Sgd{1e30}}, {1e10}, "the updated value of 'w'");
  check_step_refused(model, {model.loss, gg::Sgd{gg::schedule::exponential(1e30, 1)}}, {1e10},
                     "the updated value of 'w'");
  check_step_refused(model, {model.loss, gg::Adam{.epsilon = 0}}, {0}, "the updated value of 'w'");
  check_step_refused(model, {model.loss, DividingOptimizer{}}, {0}, "the updated value of 'w'");
  gg::Trainer accumulating(model.loss, gg::Sgd{}, {.accumulate = 3});
  accumulating.step(model.make_feeds({3e38}));
  check_step_refused(model, std::move(accumulating), {3e38}, "accumulated");

  const FedGradient half({60000}, DType::f16);
  check_step_refused(half, {half.loss, gg::Sgd{1}}, {-60000}, "the updated value of 'w'");
  const FedGradient large({1e30});
  check_step_refused(large, {large.loss, gg::Adam{}, {.regularization = {.l2 = 1}}}, {0},
                     "the updated value of");
  const FedGradient wide({1}, DType::f64);
  check_step_refused(wide, {wide.loss, gg::Adam{}}, {1e160}, "the updated value of");
}

TEST_CASE("a large gradient that overflows nothing is applied") {
  const FedGradient model({1});
  gg::Trainer(model.loss, gg::Adam{0.25}).step(model.make_feeds({1e19}));
  check_close(model.w.value(), f64({0.75}));
  gg::Trainer(model.loss, gg::Sgd{1e-30}).step(model.make_feeds({5e29}));
  check_close(model.w.value(), f64({0.25}));
}

TEST_CASE("clip_norm scales gradients whose squares overflow") {
  for (const auto& [dtype, scale] :
       {std::pair(DType::f32, 1e19), {DType::f32, 8e37}, {DType::f64, 1e200}}) {
    const FedGradient model({0, 0}, dtype);
    gg::Trainer(model.loss, gg::Sgd{1}, {.clip_norm = 1})
        .step(model.make_feeds({3 * scale, 4 * scale}));
    check_close(model.w.value(), f64({-0.6, -0.8}));
  }
}

TEST_CASE("f16 and bf16 weights accumulate updates below their precision") {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const FedGradient model({1}, dtype);
    const Tensor gradient = model.make_feeds({1})[0].value;
    Graph graph = model.graph;
    for (int part = 0; part < 50; ++part) {
      graph = save_and_load(graph);
      gg::Trainer trainer =
          part % 2 == 0 ? gg::Trainer(graph["loss"], gg::Adam{1e-4}) : gg::Trainer::resume(graph);
      for (int step = 0; step < 10; ++step) trainer.step({{graph["gradient"], gradient}});
    }
    check_close(graph["w"].value(), f64({0.95}).cast(dtype));

    // The f32 copy follows a value that is set from outside.
    graph["w"].set_value(f64({4}).cast(dtype));
    gg::Trainer(graph["loss"], gg::Adam{0.5}).step({{graph["gradient"], gradient}});
    check_close(graph["w"].value(), f64({3.5}));
  }
  const FedGradient model({1});
  gg::Trainer(model.loss, gg::Adam{});
  check_error(ErrorCode::invalid_argument, {"cannot be resumed", "f16"},
              [&] { gg::Trainer::resume(gg::with_float_type(model.graph, DType::f16)); });
}

TEST_CASE("early stopping reports a monitored value that is not finite") {
  Graph graph;
  const Variable y = graph.placeholder("y", DType::f32, {"batch"});
  const Variable w = graph.parameter("w", f32({0}));
  gg::Trainer trainer(gg::mean(gg::square(w - y)), gg::Sgd{0.25});
  const auto fit = [&](double last_target) {
    return trainer.fit({{y, f32({8})}}, {.epochs = 2,
                                         .batch_size = 2,
                                         .validation = {{y, f32({8, 8, last_target})}},
                                         .early_stopping = gg::EarlyStopping{},
                                         .progress = gg::Progress::silent});
  };
  check_error(ErrorCode::not_finite,
              {"epoch 1", "'validation_loss'", "batch 2", "A NaN was in what was fed to y"},
              [&] { fit(not_a_number); });
  check_error(ErrorCode::not_finite, {"An infinity first came from multiply("}, [&] { fit(1e30); });
  CHECK(fit(8)["validation_loss"] == Numbers{16, 4});  // No step was lost or repeated.
}

TEST_CASE("a NaN is never a right prediction") {
  FedGraph fed;
  const auto check = [&](const Tensor& logits, const Tensor& labels, double expected) {
    fed.check(gg::metrics::accuracy(fed.feed(logits), fed.feed(labels)), Tensor::scalar(expected));
  };
  check(Tensor::full({4, 3}, not_a_number), i64({0, 0, 0, 1}), 0);
  check(f32({0, not_a_number, 0, 1}, {{2, 2}}), i64({1, 1}), 0.5);
  check(f32({not_a_number, -1, -1, 1}), f32({0, not_a_number, 0, 1}), 0.5);
  check(f32({1, 0, 1, 0, 1, 0}, {{3, 2}}), f32({not_a_number, 0, 1, 0, 0, 0}, {{3, 2}}), 0.5);
  check_error(ErrorCode::invalid_argument, {"one-hot label of example 0"}, [] {
    gg::metrics::classification(f32({1, 0}, {{1, 2}}), f32({not_a_number, 0}, {{1, 2}}));
  });
}

TEST_CASE("a norm whose variance overflows gives NaN and not zeros") {
  FedGraph fed;
  const Variable x = fed.feed(f32({1e20, -1e20}, {{1, 2}}));
  const Variable ones = fed.feed(f32({1, 1}));
  for (const Variable& y :
       {gg::layer_norm(x, ones, ones), gg::rms_norm(x, ones), gg::group_norm(x, 1, ones, ones)})
    fed.check(y, Tensor::full({1, 2}, not_a_number));
}

TEST_CASE("a trainer refuses binary labels outside [0, 1], unless their weight is 0") {
  Graph graph;
  const Variable labels = graph.placeholder("labels", DType::f32, {2});
  const Variable logits = graph.parameter("logits", f32({0, 0}));
  gg::Trainer trainer(gg::sigmoid_cross_entropy(logits, labels), gg::Sgd{4});
  for (const Numbers& invalid : {Numbers{-1, 1}, Numbers{1, 2}})
    check_error(ErrorCode::not_finite, {"outside [0, 1]"},
                [&] { trainer.step({{labels, f32(invalid)}}); });
  trainer.step({{labels, f32({0, 1})}});
  check_close(logits.value(), f64({-1, 1}));
  gg::Trainer masked(
      gg::sigmoid_cross_entropy(logits, labels, {.weights = gg::cast(labels >= 0, DType::f32)}),
      gg::Sgd{});
  CHECK_NOTHROW(masked.step({{labels, f32({-1, 1})}}));
}

// Memory that runs out at any allocation gives an Error, and leaves all state unchanged. Code that
// `check_memory_headroom` guards would break here, so limits_test.cc tries it under real resource
// limits.

#include <atomic>

#include "allocations.h"
#include "support.h"

namespace {

/// Runs `action` with its first allocation failing, then a later one, and so on until it succeeds.
/// With `keeps_failing`, all allocations after the one fail too.
void run_with_failing_allocations(bool keeps_failing, const std::function<void()>& action) {
  for (int allowed = 0;; allowed += 1 + allowed / 100) {
    std::atomic<int> remaining = allowed;
    const auto should_succeed = [&](const void*) {
      return keeps_failing ? remaining-- > 0 : remaining-- != 0;
    };
    try {
      watch_allocations(should_succeed, action);
      CHECK(allowed > 0);
      return;
    } catch (const gg::Error& error) {
      if (error.code() != gg::ErrorCode::out_of_memory) FAIL(allowed << ": " << error.what());
    }
  }
}

/// It has a loop, a branch and running statistics. It is in f64, so oneDNN is not used.
struct Model : FedGraph {
  Model() {
    const Variable images = feed(make_random_tensor({2, 16, 8, 8}, 1));
    const Variable maps = gg::layers::conv("conv", images, 16, {.stride = 2});
    const Variable rows = gg::mean(gg::relu(gg::layers::batch_norm("norm", maps)), 3);
    const Variable weights = graph.parameter("weights", make_random_tensor({4, 4}, 2));
    const auto step = [&](const Variables& carries, const Variables& slices) {
      Variable next = gg::tanh(gg::matmul(carries[0], weights) + slices[0]);
      return gg::ScanResult{
          {gg::cond(gg::sum(next) > 0, [&] { return next * 2; }, [&] { return next; })}};
    };
    loss = gg::mean(gg::square(gg::scan(step, {gg::sum(rows, 0)}, {rows}).carries[0]));
    gg::rename(loss, "loss");
  }

  Variable loss;
};

const gg::TrainerOptions one_thread{.executor = {.threads = 1}};

}  // namespace

TEST_CASE("training recovers from allocation failures") {
  for (const bool keeps_failing : {false, true}) {
    const Model model;
    const gg::Optimizer optimizer = gg::Sgd{.learning_rate = 0.1};
    std::optional<gg::Trainer> trainer;
    run_with_failing_allocations(keeps_failing,
                                 [&] { trainer.emplace(model.loss, optimizer, one_thread); });
    run_with_failing_allocations(keeps_failing, [&] { trainer->plan(model.feeds); });
    trainer.emplace(model.loss, optimizer, one_thread);
    run_with_failing_allocations(keeps_failing, [&] { trainer->step(model.feeds); });

    const Model reference_model;
    gg::Trainer(reference_model.loss, optimizer, one_thread).step(reference_model.feeds);
    check_close(model.eval(model.loss), reference_model.eval(reference_model.loss));
  }
}

TEST_CASE("saving, loading and copying recover from allocation failures") {
  const Model model;
  const TemporaryDirectory directory;
  const Tensor expected = model.eval(model.loss);
  Graph copy = save_and_load(model.graph, gg::FileFormat::text);  // Protobuf reads its schema.
  const auto check_copy = [&] {
    check_close(gg::eval(copy["loss"], {{copy.placeholders()[0], model.feeds[0].value}}), expected);
  };
  for (const bool keeps_failing : {false, true}) {
    for (const std::filesystem::path& path : {directory / "model.gg", directory / "model.txtpb"}) {
      run_with_failing_allocations(keeps_failing, [&] { gg::save(model.graph, path); });
      run_with_failing_allocations(keeps_failing, [&] { copy = gg::load(path); });
      check_copy();
    }
    run_with_failing_allocations(keeps_failing, [&] { copy = model.graph.clone(); });
    check_copy();
    run_with_failing_allocations(keeps_failing, [&] { copy = gg::extract({model.loss}); });
    check_copy();
  }
}

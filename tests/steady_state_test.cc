// Requirements on the plans of common models: no reference kernel, a tight arena, no allocation.

#include <dlfcn.h>

#include <atomic>
#include <cstring>

#include "allocations.h"
#include "support.h"

namespace {

int count_allocations(const std::function<void()>& action) {
  std::atomic<int> count = 0;
  watch_allocations(
      [&](const void* caller) {
        // oneDNN builds a small map in each call. gradgraph cannot avoid that.
        Dl_info library{};
        if (dladdr(caller, &library) == 0 || std::strstr(library.dli_fname, "libdnnl") == nullptr)
          ++count;
        return true;
      },
      action);
  return count;
}

Variable add_weights(const Variable& graph_source, const gg::Shape& shape) {
  return graph_source.graph().parameter(
      "w" + std::to_string(graph_source.graph().parameters().size()), shape, gg::init::xavier());
}

Variable dense(const Variable& x, int width) {
  return gg::matmul(x, add_weights(x, {x.shape()[-1], width})) + add_weights(x, {width});
}

Variable conv(const Variable& x, int filters, int stride = 1) {
  return gg::conv(x, add_weights(x, {filters, x.shape()[1], 3, 3}), add_weights(x, {filters}),
                  {.stride = stride, .padding = 1});
}

void check_steady_step(const gg::Shape& input,
                       const std::function<Variable(const Variable&)>& features) {
  FedGraph fed;
  const Variable logits = dense(features(fed.feed(make_random_tensor(input, 1, DType::f32))), 10);
  gg::Trainer trainer(
      gg::softmax_cross_entropy(logits, fed.feed(Tensor::ones({logits.shape()[0]}, DType::i64))),
      gg::Adam{}, {.executor = {.threads = 2}});
  const gg::PlanSummary plan = trainer.plan(fed.feeds);
  INFO(plan.text);
  CHECK(plan.text.find("ref") == std::string::npos);
  CHECK(plan.arena_bytes <= plan.peak_live_bytes + plan.peak_live_bytes / 10);

  const auto step = [&] { trainer.step({fed.feeds[0], fed.feeds[1]}); };
  CHECK(count_allocations(step) > 0);
  CHECK(count_allocations([&] { step(), step(); }) == 0);
}

}  // namespace

TEST_CASE("a steady step of an MLP uses optimized kernels and does not allocate") {
  for (const int width : {32, 512, 1500})
    check_steady_step({128, 784}, [&](const Variable& x) {
      return gg::tanh(dense(gg::relu(dense(x, width)), width));
    });
}

TEST_CASE("a steady step of a CNN uses optimized kernels and does not allocate") {
  check_steady_step({64, 1, 28, 28}, [](const Variable& x) {
    return gg::relu(dense(
        gg::flatten(gg::max_pool(gg::relu(conv(gg::max_pool(gg::relu(conv(x, 32))), 64)))), 128));
  });
  check_steady_step({16, 3, 32, 32}, [](const Variable& image) {
    const Variable x = conv(image, 16, 2);
    return gg::mean(
        gg::relu(x + gg::batch_norm(conv(x, 16), add_weights(x, {16}), add_weights(x, {16}))),
        {2, 3});
  });
}

TEST_CASE("a steady step of a sequence model uses optimized kernels and does not allocate") {
  check_steady_step({20, 32, 64}, [](const Variable& x) {
    return gg::lstm(x, add_weights(x, {64, 256}), add_weights(x, {64, 256}), add_weights(x, {256}))
        .hidden;
  });
  check_steady_step({8, 4, 64, 32}, [](const Variable& x) {
    const Variable normalized = gg::layer_norm(x, add_weights(x, {32}), add_weights(x, {32}));
    return gg::mean(
        gg::gelu(gg::attention(dense(normalized, 32), dense(normalized, 32), x, {.causal = true})),
        {1, 2});
  });
}

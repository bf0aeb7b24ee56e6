// Generation with a key-value cache on the GPU.

#include "tests/cuda/test_device.h"

TEST_CASE("cuda: a cached attention layer equals the layer on the full sequence") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {2, "time", 24});
  const Variable position = graph.placeholder("position", DType::i64, gg::Shape{});
  gg::layers::AttentionOptions options{.causal = true, .rotary = true, .key_heads = 2};
  const Variable full = gg::layers::attention("attention", x, 6, options);
  const gg::layers::SharedWeights sharing;
  options.cache = {position, 8};
  const Variable cached = gg::layers::attention("attention", x, 6, options);
  const Variable sequence = graph.constant(make_random_tensor({2, 6, 24}, 1, DType::f32));
  const Variable expected = graph.constant(gg::eval(full, {{x, gg::eval(sequence)}}));

  const gg::Executor executor(graph, {.device = get_test_device()});
  const auto run_tokens = [&](const gg::Slice& range, std::int64_t first_position) {
    return executor.run({cached}, {{x, gg::eval(gg::slice(sequence, range))},
                                   {position, Tensor::scalar(first_position)}})[0];
  };
  for (const auto& [start, stop] : {std::pair(0, 3), {3, 4}, {4, 5}, {5, 6}}) {
    const gg::Slice range{.axis = 1, .start = start, .stop = stop};
    check_close(run_tokens(range, start), gg::eval(gg::slice(expected, range)),
                {.fraction_of_max = 1e-5});
    // A position beyond the slots must leave the cache as it is.
    check_error(gg::ErrorCode::out_of_range, {}, [&] { run_tokens(range, 8); });
  }
}

TEST_CASE("cuda: bf16 weights and sampling give the CPU's tokens") {
  FedGraph fed;
  const Variable logits =
      gg::layers::dense("head", fed.feed(make_random_tensor({16, 12}, 1, DType::f32)), 50,
                        {.weight_dtype = DType::bf16});
  check_against_cpu({logits, gg::sample_logits(logits, {.top_k = 10, .top_p = 0.8})}, fed.feeds,
                    {.fraction_of_max = 1e-5});
}

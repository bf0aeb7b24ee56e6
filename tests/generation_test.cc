// What generation needs: key lengths, state that is updated in place, one-row products and
// sampling.

#include <numeric>

#include "support.h"

namespace {

using gg::ErrorCode;
using gg::Executor;
using gg::Feeds;

Tensor make_f32(const gg::Shape& shape, std::uint64_t seed) {
  return make_random_tensor(shape, seed, DType::f32);
}

/// [batch, 1, queries, keys], by the definition of `key_length`.
Tensor make_length_mask(const Numbers& lengths, int query_count, int key_count, bool is_causal) {
  Numbers mask;
  for (const double length : lengths) {
    for (int query = 0; query < query_count; ++query) {
      for (int key = 0; key < key_count; ++key)
        mask.push_back(key < length - (is_causal ? query_count - 1 - query : 0) ? 1 : 0);
    }
  }
  return f64(mask, {{lengths.size(), 1, query_count, key_count}}).cast(DType::boolean);
}

Variable decompose(const Variable& result) {
  const std::optional<gg::Node> node = result.producer();
  if (!node) throw std::logic_error("result has no producer");
  return node->function->decompose(*node)[0];
}

/// A state of 16 rows of 4, and the value that writes two fed rows into it.
struct RowUpdate {
  Feeds make_feeds(const Numbers& row_indices, double value) const {
    return {{indices, i64(row_indices)}, {rows, Tensor::full({2, 4}, value)}};
  }

  Graph graph;
  Variable state = graph.state("state", make_f32({16, 4}, 1));
  Variable indices = graph.placeholder("indices", DType::i64, {2});
  Variable rows = graph.placeholder("rows", DType::f32, {2, 4});
};

Numbers compute_frequencies(const Numbers& logits, const gg::SamplingOptions& options) {
  constexpr int draw_count = 40'000;
  FedGraph fed;
  const Variable rows = gg::broadcast_to(fed.feed(f32(logits)), {draw_count, logits.size()});
  Numbers frequencies(logits.size());
  for (const int index : fed.eval(gg::sample_logits(rows, options)).to_vector<int>())
    frequencies.at(index) += 1.0 / draw_count;
  return frequencies;
}

}  // namespace

TEST_CASE("attention with key lengths equals attention with their mask") {
  constexpr int key_count = 300;
  const Numbers lengths{0, 1, 129, key_count};
  for_each_instruction_set([&] {
    for (const auto& [query_count, is_causal] :
         {std::pair(1, true), {2, true}, {100, true}, {1, false}, {5, false}}) {
      CAPTURE(query_count, is_causal);
      FedGraph fed;
      const Variables in{fed.feed(make_f32({4, 4, query_count, 19}, 1)),
                         fed.feed(make_f32({4, 2, key_count, 19}, 2)),
                         fed.feed(make_f32({4, 2, key_count, 7}, 3))};
      const Variable extra_mask = fed.feed(make_f32({query_count, key_count}, 4)) > -0.5;
      const Variable length_mask =
          fed.feed(make_length_mask(lengths, query_count, key_count, is_causal));
      const bool has_mask = query_count != 1;
      const Variable actual =
          gg::attention(in[0], in[1], in[2],
                        {.mask = has_mask ? extra_mask : Variable(),
                         .causal = is_causal,
                         .key_length = fed.feed(i64(lengths).cast(DType::i32))});
      const Variable expected = decompose(gg::attention(
          in[0], in[1], in[2],
          {.mask = has_mask ? gg::logical_and(extra_mask, length_mask) : length_mask}));
      Variables fetches{actual, expected, decompose(actual), expected};
      const Variables actual_gradients = gg::gradients(gg::square(actual), in);
      const Variables expected_gradients = gg::gradients(gg::square(expected), in);
      for (std::size_t i = 0; i < in.size(); ++i)
        fetches.insert(fetches.end(), {actual_gradients[i], expected_gradients[i]});
      const auto results = Executor(fed.graph, {.check_memory = true}).run(fetches, fed.feeds);
      for (std::size_t i = 0; i < results.size(); i += 2)
        check_close(results[i], results[i + 1], {.fraction_of_max = 1e-5});
    }
  });
}

TEST_CASE("attention ignores keys beyond key_length, and refuses an invalid one") {
  FedGraph fed;
  const Variable query = fed.feed(Tensor::zeros({1, 1, 3, 1}));
  const Variable keys = fed.feed(f32({2, 4, 9, 1, not_a_number, inf}, {{1, 1, 6, 1}}));
  const auto attend = [&](const Tensor& length) {
    return gg::attention(query, keys, keys, {.causal = true, .key_length = fed.feed(length)});
  };
  fed.check(attend(Tensor::scalar(4)), f32({3, 5, 4}, {{1, 1, 3, 1}}));
  check_error(ErrorCode::out_of_range, {"attention", "7"}, [&] { fed.eval(attend(i64({7}))); });
  check_error(ErrorCode::out_of_range, {"-1"}, [&] { fed.eval(attend(i64({-1}))); });
  check_error(ErrorCode::dtype_mismatch, {"key_length"}, [&] { attend(f32({4})); });
  check_error(ErrorCode::shape_mismatch, {"key_length"}, [&] { attend(i64({4}, {{1, 1}})); });
  check_error(ErrorCode::shape_mismatch, {}, [&] { attend(i64({4, 4})); });
  check_error(ErrorCode::dtype_mismatch, {"mask"},
              [&] { gg::attention(query, keys, keys, {.mask = fed.feed(i64({4}))}); });
}

TEST_CASE("a cached attention layer equals the layer on the full sequence") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {2, "time", 24});
  const Variable position = graph.placeholder("position", DType::i32, gg::Shape{});
  gg::layers::AttentionOptions options{.causal = true, .rotary = true, .key_heads = 2};
  const Variable full = gg::layers::attention("attention", x, 6, options);
  const gg::layers::SharedWeights sharing;
  options.cache = {position, 9};
  const Variable cached = gg::layers::attention("attention", x, 6, options);
  const Variable sequence = graph.constant(make_f32({2, 9, 24}, 1));
  const Variable expected = graph.constant(gg::eval(full, {{x, gg::eval(sequence)}}));
  const Executor executor(graph, {.check_memory = true});
  const auto check_tokens = [&](int start, int stop) {
    const gg::Slice range{.axis = 1, .start = start, .stop = stop};
    const Feeds feeds{{x, gg::eval(gg::slice(sequence, range))}, {position, Tensor::scalar(start)}};
    check_close(executor.run({cached}, feeds)[0], gg::eval(gg::slice(expected, range)),
                {.fraction_of_max = 1e-5});
  };
  check_tokens(0, 3);
  check_tokens(3, 4);
  for (const int invalid_position : {-1, 9}) {
    check_error(ErrorCode::out_of_range, {}, [&] {
      executor.run({cached},
                   {{x, make_f32({2, 1, 24}, 2)}, {position, Tensor::scalar(invalid_position)}});
    });
  }
  check_tokens(4, 8);
  check_tokens(8, 9);
  check_tokens(0, 1);

  options.causal = false;
  check_error(ErrorCode::invalid_argument, {"causal"},
              [&] { gg::layers::attention("other", x, 6, options); });
  check_error(ErrorCode::invalid_argument, {"key_heads", "4"},
              [&] { gg::layers::attention("other", x, 6, {.key_heads = 4}); });
  check_error(ErrorCode::invalid_argument, {"position"}, [&] {
    gg::layers::attention("other", x, 6, {.causal = true, .cache = {.slot_count = 4}});
  });
  CHECK(!graph.contains("other/query/weights"));
}

TEST_CASE("a key-value cache is not copied") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {1, 4, 1, 64});
  const Variable position = graph.placeholder("position", DType::i64, gg::Shape{});
  const Variable y = gg::layers::cached_attention("cache", x, x, x, {position, 4096});
  const gg::PlanSummary plan =
      Executor(graph, {.threads = 2})
          .plan({y}, {{x, make_f32(x.shape(), 1)}, {position, Tensor::scalar(std::int64_t{5})}});
  INFO(plan.text);
  CHECK(plan.arena_bytes < graph["cache/keys"].value().byte_count() / 16);
}

TEST_CASE("a failed run restores the rows that it updated in place") {
  for (const bool adds : {false, true}) {
    CAPTURE(adds);
    RowUpdate update;
    const Variable updated =
        gg::assign(update.state, (adds ? gg::scatter_add : gg::scatter_update)(
                                     update.state, update.indices, update.rows, 0));
    const Variable total = gg::check_finite(gg::sum(updated), "the total");
    const Executor executor(update.graph, {.check_memory = true});
    CHECK(executor.plan({total}, update.make_feeds({0, 0}, 0)).text.find("save rows") !=
          std::string::npos);

    const Tensor before = update.state.value();
    check_error(ErrorCode::not_finite, {"the total"},
                [&] { executor.run({total}, update.make_feeds({3, 3}, inf)); });
    check_close(update.state.value(), before, {.relative = 0});

    Numbers expected = before.to_vector<double>();
    for (const int i : {8, 9, 10, 11, 60, 61, 62, 63}) expected[i] = 5 + (adds ? expected[i] : 0);
    CHECK(std::abs(executor.run({total}, update.make_feeds({2, -1}, 5))[0].item<double>() -
                   std::reduce(expected.begin(), expected.end())) < 1e-4);
    check_close(update.state.value(), f32(expected, {{16, 4}}));
  }
}

TEST_CASE("a cancelled run restores the rows that it updated in place") {
  RowUpdate update;
  const Variable updated =
      gg::assign(update.state, gg::scatter_update(update.state, update.indices, update.rows));
  const Variable endless =
      gg::while_loop([](const Variables& carries) { return carries[0] > 0; },
                     [](const Variables& carries) { return Variables{gg::sqrt(carries[0])}; },
                     {gg::max(updated)})[0];
  const Executor executor(update.graph);
  const Feeds feeds = update.make_feeds({1, 2}, 5);
  CHECK(executor.plan({endless}, feeds).text.find("save rows") != std::string::npos);
  const Tensor before = update.state.value();
  check_error(ErrorCode::cancelled, {}, [&] {
    const gg::CancelScope scope({.seconds = 0.02});
    executor.run({endless}, feeds);
  });
  check_close(update.state.value(), before, {.relative = 0});
}

TEST_CASE("a run that updates rows still reads the state's old value") {
  RowUpdate update;
  const Variable updated =
      gg::assign(update.state, gg::scatter_update(update.state, update.indices, update.rows));
  const Variable other = update.graph.state("other", Tensor::zeros({16, 4}));
  const Variables fetches{gg::max(updated - update.state), gg::transpose(update.state),
                          update.state,
                          gg::with_effects(gg::max(updated), {gg::assign(other, update.state)})};
  for (std::size_t i = 0; i < fetches.size(); ++i) {
    CAPTURE(i);
    update.state.set_value(Tensor::ones({16, 4}));
    const auto results =
        Executor(update.graph).run({gg::sum(updated), fetches[i]}, update.make_feeds({0, 7}, 5));
    CHECK(results[0].item<double>() == 56 + 8 * 5);
    check_close(results[1], Tensor::full(results[1].shape(), Numbers{4, 1, 1, 5}[i]));
    CHECK(gg::eval(gg::sum(update.state)).item<double>() == 56 + 8 * 5);
  }
  check_close(other.value(), Tensor::ones({16, 4}));
}

TEST_CASE("one-row products with large matrices are right") {
  for (const auto& [depth, width] : {std::pair(331, 203), {4201, 67}}) {
    for (const DType dtype : {DType::f32, DType::bf16}) {
      for (const bool is_transposed : {false, true}) {
        CAPTURE(depth, to_string(dtype), is_transposed);
        FedGraph fed;
        const Tensor weights =
            make_f32(is_transposed ? gg::Shape{width, depth} : gg::Shape{depth, width}, 1)
                .cast(dtype);
        const Tensor row = make_f32({1, 1, depth}, 2);
        const Tensor bias = make_f32({width}, 3);
        const Variable matrix = gg::cast(fed.graph.parameter("weights", weights), DType::f32);
        const Variable y =
            gg::matmul(fed.feed(row), is_transposed ? gg::transpose(matrix) : matrix) +
            fed.feed(bias);
        const Numbers w = weights.to_vector<double>();
        const Numbers x = row.to_vector<double>();
        Numbers expected = bias.to_vector<double>();
        for (int j = 0; j < width; ++j) {
          for (int k = 0; k < depth; ++k)
            expected[j] += x[k] * w[is_transposed ? j * depth + k : k * width + j];
        }
        for_each_instruction_set([&] {
          for (const int threads : {1, 3}) {
            const Executor executor(fed.graph, {.threads = threads, .check_memory = true});
            CHECK(executor.plan({y}, fed.feeds).text.find("gemv") != std::string::npos);
            check_close(executor.run({y}, fed.feeds)[0], f32(expected, {{1, 1, width}}),
                        {.fraction_of_max = 2e-6});
          }
        });
      }
    }
  }
}

TEST_CASE("a lookup in a bf16 table makes no f32 copy of the table") {
  FedGraph fed;
  const Tensor table = make_f32({500, 33}, 1).cast(DType::bf16);
  const Variable rows = gg::cast(
      gg::embedding(fed.graph.parameter("table", table), fed.feed(i64({499, 0, 7}))), DType::f32);
  const Numbers values = table.to_vector<double>();
  Numbers expected;
  for (const std::int64_t row : {499, 0, 7})
    std::copy_n(values.begin() + row * 33, 33, std::back_inserter(expected));
  fed.check(rows, f32(expected, {{3, 33}}));
  CHECK(Executor(fed.graph).plan({rows}, fed.feeds).arena_bytes < table.byte_count());
}

TEST_CASE("a dense layer stores its weights in weight_dtype") {
  FedGraph fed;
  const Variable y =
      gg::layers::dense("dense", fed.feed(f32({1.001, 2}, {{1, 2}})), 1,
                        {.initializer = gg::init::constant(3), .weight_dtype = DType::bf16});
  CHECK(fed.graph["dense/weights"].dtype() == DType::bf16);
  fed.check(y, f32({9.003}, {{1, 1}}));
}

TEST_CASE("rotary_embedding takes frequencies") {
  FedGraph fed;
  const Variable y = gg::rotary_embedding(
      fed.feed(f64({1, 1, 0, 0}, {{1, 4}})),
      {.positions = fed.feed(i64({2})), .frequencies = fed.feed(f64({0.5, 3}))});
  fed.check(y, f64({std::cos(1), std::cos(6), std::sin(1), std::sin(6)}, {{1, 4}}));
}

TEST_CASE("sample_logits draws from the tokens that top-k and top-p keep") {
  const Numbers logits{std::log(0.1), std::log(0.4), -inf, std::log(0.2), std::log(0.3)};
  const auto check = [](const Numbers& from, const gg::SamplingOptions& options,
                        const Numbers& expected) {
    const Numbers actual = compute_frequencies(from, options);
    // By Hoeffding's inequality, a correct frequency is outside this with probability 3e-8.
    check_close(f64(actual), f64(expected), {.absolute = 0.015});
    for (std::size_t i = 0; i < expected.size(); ++i) CHECK((actual[i] == 0) == (expected[i] == 0));
  };
  check(logits, {}, {0.1, 0.4, 0, 0.2, 0.3});
  check(logits, {.temperature = 0}, {0, 1, 0, 0, 0});
  check(logits, {.temperature = 1e-300}, {0, 1, 0, 0, 0});
  check(logits, {.temperature = 0.5}, {1 / 30., 16 / 30., 0, 4 / 30., 9 / 30.});
  check(logits, {.top_k = 2}, {0, 4 / 7., 0, 0, 3 / 7.});
  check(logits, {.top_k = 100}, {0.1, 0.4, 0, 0.2, 0.3});
  check(logits, {.top_p = 0.75}, {0, 4 / 9., 0, 2 / 9., 3 / 9.});
  check(logits, {.top_p = 1e-300}, {0, 1, 0, 0, 0});
  // Top-p sees the probabilities after the temperature and top-k.
  check(logits, {.top_k = 3, .top_p = 0.75}, {0, 4 / 7., 0, 0, 3 / 7.});
  check(logits, {.temperature = 0.5, .top_p = 0.75}, {0, 0.64, 0, 0, 0.36});
  check({7, 7, 7, 7}, {.top_p = 0.5}, {0.5, 0.5, 0, 0});
}

TEST_CASE("sample_logits takes dynamic shapes, and refuses invalid options") {
  Graph graph;
  const Variable logits = graph.placeholder("logits", DType::bf16, {"batch", "vocabulary"});
  check_value(gg::sample_logits(logits, {.top_k = 5, .top_p = 0.9}), i64({2, 0}),
              {{logits, f32({0, 1, 50, 50, 0, 1}, {{2, 3}}).cast(DType::bf16)}});
  const auto check_refused = [&](const std::string& name, const gg::SamplingOptions& options) {
    check_error(ErrorCode::invalid_argument, {name}, [&] { gg::sample_logits(logits, options); });
  };
  check_refused("temperature", {.temperature = -1});
  check_refused("temperature", {.temperature = not_a_number});
  check_refused("top_k", {.top_k = 0});
  check_refused("top_p", {.top_p = 0});
  check_refused("top_p", {.top_p = 1.5});
}

// A projection onto many classes with its cross-entropy, which runs a tile of rows at a time.

#include "support.h"

namespace {

constexpr std::int64_t depth = 3;
constexpr std::int64_t class_count = 16411;

/// The mean cross-entropy over the labels other than -100, and its gradients, by plain loops.
std::vector<Numbers> compute_reference(const Numbers& x, const Numbers& table,
                                       const Numbers& labels) {
  std::vector results{Numbers(1), Numbers(x.size()), Numbers(table.size())};
  const auto count = static_cast<double>(std::ssize(labels) - std::ranges::count(labels, -100));
  Numbers powers(class_count);
  for (std::size_t row = 0; row < labels.size(); ++row) {
    if (labels[row] == -100) continue;
    double total = 0;
    for (std::int64_t j = 0; j < class_count; ++j) {
      double logit = 0;
      for (std::int64_t k = 0; k < depth; ++k) logit += x[row * depth + k] * table[j * depth + k];
      total += powers[j] = std::exp(logit);
    }
    const auto label = static_cast<std::int64_t>(labels[row]);
    results[0][0] -= std::log(powers[label] / total) / count;
    for (std::int64_t j = 0; j < class_count; ++j) {
      const double gradient = (powers[j] / total - (j == label ? 1 : 0)) / count;
      for (std::int64_t k = 0; k < depth; ++k) {
        results[1][row * depth + k] += gradient * table[j * depth + k];
        results[2][j * depth + k] += gradient * x[row * depth + k];
      }
    }
  }
  return results;
}

struct Projection : FedGraph {
  Projection(std::int64_t batch, std::int64_t length)
      : x(make_random_tensor({batch, length, depth}, 1, DType::f32)),
        table(make_random_tensor({class_count, depth}, 2, DType::f32)) {
    for (std::int64_t i = 0; i < batch * length; ++i)
      labels.push_back(i % 5 == 0 ? -100 : static_cast<double>(i * 977 % class_count));
    const Variables inputs{feed(x), feed(table)};
    const Variable loss = gg::softmax_cross_entropy(
        gg::matmul(inputs[0], gg::matrix_transpose(inputs[1])),
        feed(i64(labels, gg::Shape{batch, length})), {.ignore_index = -100});
    fetches = gg::gradients(loss, inputs);
    fetches.insert(fetches.begin(), loss);
  }

  Tensor x;
  Tensor table;
  Numbers labels;
  Variables fetches;
};

}  // namespace

TEST_CASE("a tiled projection gives the cross-entropy and its gradients") {
  for (const auto& [batch, length] : {std::pair{5, 103}, {1, 521}}) {
    const Projection model(batch, length);
    const std::vector<Numbers> expected = compute_reference(
        model.x.to_vector<double>(), model.table.to_vector<double>(), model.labels);
    const gg::Executor executor(model.graph, {.threads = 2, .check_memory = true});
    CHECK(executor.plan(model.fetches, model.feeds).arena_bytes < batch * length * class_count * 8);
    const std::vector<Tensor> actual = executor.run(model.fetches, model.feeds);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      CAPTURE(batch, i);
      check_close(actual[i], f64(expected[i], actual[i].shape()),
                  {.relative = 0, .fraction_of_max = 1e-5});
    }
  }
}

TEST_CASE("the logits of a large batch are never stored in full") {
  const Projection model(32, 256);
  const std::int64_t logit_bytes = class_count * 32 * 256 * 4;
  CHECK(gg::Executor(model.graph).plan(model.fetches, model.feeds).arena_bytes < logit_bytes / 8);
}

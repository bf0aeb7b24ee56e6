#include "models.h"

#include <cmath>

namespace {

using gg::DType;
using gg::Variable;
namespace layers = gg::layers;

Variable add_input(Problem& problem, std::string_view name, const gg::Tensor& value) {
  std::vector<gg::Dim> dims = value.shape().dims();
  dims[0] = "batch";
  const Variable input = problem.graph.placeholder(name, value.dtype(), dims);
  problem.data.push_back({input, value});
  return input;
}

Variable add_float_input(Problem& problem, std::string_view name, const gg::Shape& shape,
                         DType dtype = DType::f32) {
  return add_input(problem, name,
                   gg::eval(gg::random_normal({gg::Graph(problem.data.size()), shape, dtype})));
}

Variable add_integer_input(Problem& problem, std::string_view name, const gg::Shape& shape,
                           int count) {
  const gg::Graph source(problem.data.size());
  return add_input(problem, name,
                   gg::eval(gg::random_integers({source, shape, DType::i64}, 0, count)));
}

Problem make_image_problem(std::int64_t count) {
  Problem p;
  const Variable x = add_float_input(p, "x", {count, 2, 8, 8});
  const Variable y = add_integer_input(p, "y", {count}, 3);
  const Variable maps = layers::batch_norm("norm", layers::conv("conv", x, 8, {.bias = false}));
  const Variable hidden = gg::dropout(gg::flatten(gg::average_pool(gg::tanh(maps))), 0.3);
  const Variable logits = layers::dense("head", hidden, 3);
  p.loss = gg::softmax_cross_entropy(logits, y).named("loss");
  p.metrics = {gg::metrics::accuracy(logits, y).named("accuracy")};
  return p;
}

/// A summed loss, a weighted mean whose divisor depends on the batch, and a penalty.
Problem make_mixed_losses_problem(std::int64_t count) {
  Problem p;
  const Variable x = add_float_input(p, "x", {count, 5}, DType::f64);
  const Variable y = add_float_input(p, "y", {count, 5}, DType::f64);
  const Variable w = p.graph.parameter("w", {5, 5}, gg::init::xavier(), DType::f64);
  const Variable prediction = gg::matmul(gg::tanh(gg::matmul(x, w)), w);
  p.loss =
      0.1 * gg::mean_squared_error(prediction, y, {.reduction = gg::Reduction::sum}) +
      gg::mean_absolute_error(
          prediction, y, {.reduction = gg::Reduction::weighted_mean, .weights = gg::square(x)}) +
      gg::sqrt(gg::mean(gg::square(prediction))) + 0.3 * gg::l2_loss(w);
  p.loss = p.loss.named("loss");
  return p;
}

Problem make_transformer_problem(std::int64_t count) {
  Problem p;
  Variable x = layers::embedding("tokens", add_integer_input(p, "x", {count, 6}, 7), 7, 8);
  x += gg::dropout(
      layers::attention("attention", layers::layer_norm("norm", x), 2, {.causal = true}), 0.2);
  p.loss = gg::softmax_cross_entropy(layers::dense("head", x, 7),
                                     add_integer_input(p, "y", {count, 6}, 7));
  return p;
}

Problem make_recurrent_problem(std::int64_t count) {
  Problem p;
  const Variable last = layers::lstm("lstm", add_float_input(p, "x", {count, 4, 3}), 5).hidden;
  p.loss = gg::mean_squared_error(last, add_float_input(p, "y", {count, 5}));
  return p;
}

/// Its gradients fill several buckets.
Problem make_wide_problem(std::int64_t count) {
  Problem p;
  Variable x = add_float_input(p, "x", {count, 520});
  for (const char* name : {"a", "b", "c"}) x = gg::tanh(layers::dense(name, x, 520));
  p.loss = gg::mean_squared_error(x, add_float_input(p, "y", {count, 520}));
  return p;
}

/// No rank may add the table's earlier value or its momentum into its own term.
Problem make_small_table_problem(std::int64_t count) {
  Problem p;
  const Variable rows = layers::embedding("table", add_integer_input(p, "x", {count, 3}, 4), 4, 2);
  p.loss = gg::mean_squared_error(rows, add_float_input(p, "y", {count, 3, 2}));
  return p;
}

Problem make_large_table_problem(std::int64_t count) {
  Problem p{.gathers = true};
  const Variable rows = layers::embedding("table", add_integer_input(p, "x", {count}, 99), 99, 4);
  p.loss = gg::mean_squared_error(rows, add_float_input(p, "y", {count, 4}));
  return p;
}

/// Each example is compared with all others of its batch.
Problem make_contrastive_problem(std::int64_t count) {
  Problem p{.gathers = true};
  const Variable z = gg::tanh(layers::dense("encoder", add_float_input(p, "x", {count, 5}), 4));
  p.loss = gg::mean(gg::logsumexp(gg::matmul(z, gg::transpose(z)), 1)) + gg::max(z) +
           gg::mean(gg::square(gg::cumsum(z, 0)));
  return p;
}

Problem make_control_flow_problem(std::int64_t count) {
  Problem p{.gathers = true};
  const Variable z = layers::dense("encoder", add_float_input(p, "x", {count, 5}), 4);
  const auto advance = [](const gg::Variables& state, const gg::Variables&) {
    return gg::ScanResult{.carries = {gg::dropout(gg::tanh(state[0]), 0.2)}};
  };
  const Variable last = gg::scan(advance, {z}, {}, {.length = 3}).carries[0];
  p.loss = gg::mean(gg::cond(
      gg::mean(last) > 0, [&] { return gg::Variables{gg::square(last)}; },
      [&] { return gg::Variables{gg::exp(last)}; })[0]);
  return p;
}

}  // namespace

const std::map<std::string, Problem (*)(std::int64_t)>& get_problems() {
  static const std::map<std::string, Problem (*)(std::int64_t)> all{
      {"images", make_image_problem},
      {"mixed losses", make_mixed_losses_problem},
      {"transformer", make_transformer_problem},
      {"recurrent", make_recurrent_problem},
      {"wide", make_wide_problem},
      {"large table", make_large_table_problem},
      {"small table", make_small_table_problem},
      {"contrastive", make_contrastive_problem},
      {"control flow", make_control_flow_problem}};
  return all;
}

double get_max_difference(const gg::Graph& actual, const gg::Graph& expected) {
  double max_difference = 0;
  for (const Variable& parameter : expected.parameters()) {
    const std::vector<double> expected_values = parameter.value().to_vector<double>();
    const std::vector<double> found = actual[parameter.name()].value().to_vector<double>();
    for (std::size_t i = 0; i < expected_values.size(); ++i) {
      const double difference =
          std::abs(found.at(i) - expected_values[i]) / std::max(std::abs(expected_values[i]), 1.0);
      if (std::isnan(difference)) return difference;
      max_difference = std::max(max_difference, difference);
    }
  }
  return max_difference;
}

// Matmuls that overflow the caches: every transposition, odd sizes, packed weights, epilogues, and
// rows of zeros.

#include <catch2/generators/catch_generators.hpp>

#include "support.h"

namespace {

struct Matrix {
  /// Of small integers, so that every order of summation is exact.
  static Matrix make(int seed, int rows, int columns) {
    Matrix matrix{rows, columns, {}};
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column)
        matrix.values.push_back((row * 7 + column * 13 + row * column % 11 + seed) % 9 - 4);
    }
    return matrix;
  }

  double& at(int row, int column) { return values[row * columns + column]; }

  Matrix transpose() const {
    Matrix result{columns, rows, values};
    for (int i = 0; i < rows * columns; ++i) result.at(i % columns, i / columns) = values[i];
    return result;
  }

  Matrix multiply(const Matrix& b) const {
    Matrix c{rows, b.columns, Numbers(static_cast<std::size_t>(rows) * b.columns)};
    for (int i = 0; i < rows * columns; ++i) {
      double* sums = &c.at(i / columns, 0);
      const double* b_row = &b.values[static_cast<std::size_t>(i % columns) * b.columns];
      const double a = values[i];
      for (int column = 0; column < b.columns; ++column) sums[column] += a * b_row[column];
    }
    return c;
  }

  Tensor to_tensor(DType dtype) const {
    const gg::Shape shape{rows, columns};
    return dtype == DType::f32 ? f32(values, shape) : f64(values, shape);
  }

  int rows;
  int columns;
  Numbers values;
};

Variable feed_matrix(FedGraph& fed, const Matrix& matrix, bool is_transposed, DType dtype) {
  return is_transposed ? gg::transpose(fed.feed(matrix.transpose().to_tensor(dtype)))
                       : fed.feed(matrix.to_tensor(dtype));
}

void check_product(const Matrix& a, const Matrix& b, const Matrix& addend) {
  Matrix expected = a.multiply(b);
  for (std::size_t i = 0; i < expected.values.size(); ++i)
    expected.values[i] += addend.values[i % addend.values.size()];
  for (int variant = 0; variant < 8; ++variant) {
    CAPTURE(a.rows, a.columns, b.columns, variant);
    const DType dtype = variant < 4 ? DType::f32 : DType::f64;
    FedGraph fed;
    const Variable y = gg::matmul(feed_matrix(fed, a, variant % 2 == 1, dtype),
                                  feed_matrix(fed, b, variant % 4 >= 2, dtype)) +
                       feed_matrix(fed, addend, false, dtype) * 1.0;
    for_each_instruction_set([&] {
      check_close(gg::Executor(fed.graph, {.threads = 1 + variant * variant, .check_memory = true})
                      .run({y}, fed.feeds)[0],
                  expected.to_tensor(dtype), {0});
    });
  }
}

void check_product(int rows, int depth, int columns, int addend_rows) {
  check_product(Matrix::make(1, rows, depth), Matrix::make(2, depth, columns),
                Matrix::make(3, addend_rows, columns));
}

/// Zeros the rows from 100 to 299, the last 50, and every seventh, with both signs of zero.
Matrix zero_padded_rows(Matrix matrix) {
  for (int row = 0; row < matrix.rows; ++row) {
    const bool is_padding = (row >= 100 && row < 300) || row >= matrix.rows - 50 || row % 7 == 0;
    for (int column = 0; is_padding && column < matrix.columns; ++column)
      matrix.at(row, column) *= 0;
  }
  return matrix;
}

}  // namespace

TEST_CASE("large matmuls match plain loops") {
  check_product(499, 401, 547, 499);
  check_product(67, 8192, 65, 1);
  check_product(20, 1031, 1543, 1);
}

TEST_CASE("large matmuls skip rows of zeros, but zero times infinity is NaN") {
  const bool has_infinity = GENERATE(false, true);
  CAPTURE(has_infinity);
  Matrix gradient = zero_padded_rows(Matrix::make(1, 801, 449));
  gradient.at(150, 77) = 3;
  Matrix weights = Matrix::make(2, 449, 530);
  Matrix activations = Matrix::make(3, 801, 530);
  if (has_infinity) weights.at(440, 529) = activations.at(200, 5) = inf;
  check_product(gradient, weights, Matrix::make(4, 1, 530));
  check_product(activations.transpose(), gradient, Matrix::make(4, 1, 449));
  check_product(gradient.transpose(), activations, Matrix::make(4, 449, 530));
}

TEST_CASE("a matmul by packed weights applies its epilogue, and follows changes of the weights") {
  const int rows = GENERATE(2, 20, 131);
  const DType dtype = GENERATE(DType::f32, DType::f64);
  const bool is_transposed = GENERATE(false, true);
  CAPTURE(rows, dtype, is_transposed);
  constexpr int depth = 401;
  constexpr int columns = 547;
  const Matrix a = Matrix::make(1, rows, depth);
  const Matrix bias = Matrix::make(2, 1, columns);
  const Matrix residual = Matrix::make(3, rows, columns);
  const auto get_stored_weights = [&](const Matrix& b) {
    return (is_transposed ? b.transpose() : b).to_tensor(dtype);
  };
  FedGraph fed;
  const Variable weights =
      fed.graph.parameter("w", get_stored_weights(Matrix::make(0, depth, columns)));
  const Variable skip = feed_matrix(fed, residual, is_transposed, dtype);
  const Variable is_kept = skip > -2;
  const Variable sum = gg::matmul(feed_matrix(fed, a, false, dtype),
                                  is_transposed ? gg::transpose(weights) : weights) +
                       feed_matrix(fed, bias, false, dtype);
  const gg::Variables results{sum, gg::where(is_kept, gg::relu(skip - sum) * 2, skip)};
  for_each_instruction_set([&] {
    const gg::Executor executor(fed.graph, {.threads = 3, .check_memory = true});
    for (const int seed : {4, 5}) {
      const Matrix b = Matrix::make(seed, depth, columns);
      weights.set_value(get_stored_weights(b));
      Matrix sums = a.multiply(b);
      Matrix outputs = residual;
      for (int i = 0; i < rows * columns; ++i) {
        sums.values[i] += bias.values[i % columns];
        if (residual.values[i] > -2)
          outputs.values[i] = 2 * std::max(residual.values[i] - sums.values[i], 0.0);
      }
      const std::vector<Tensor> actual = executor.run(results, fed.feeds);
      check_close(actual[0], sums.to_tensor(dtype), {0});
      check_close(actual[1], outputs.to_tensor(dtype), {0});
    }
    // With AVX-512, f32 runs on oneDNN. Functions of a transposed input run in its memory order.
    if (dtype == DType::f64 && !is_transposed) {
      const std::string plan = executor.plan(results, fed.feeds).text;
      CAPTURE(plan);
      CHECK(plan.find("matmul, subtract, relu, multiply") != std::string::npos);
      CHECK(plan.find("packed") != std::string::npos);
    }
  });
}

TEST_CASE("a pointwise convolution and its gradients match those of the direct kernels") {
  const int stride = GENERATE(1, 2);
  const int channels = GENERATE(5, 460);
  CAPTURE(stride, channels);
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {2, channels, 7, 10});
  const Variable filters = graph.parameter(
      "filters",
      f32(Matrix::make(1, channels + 3, channels).values, gg::Shape{channels + 3, channels, 1, 1}));
  const Variable y = gg::relu(gg::conv(x, filters, {.stride = stride}));
  gg::Variables results = gg::gradients(gg::sum(y), {x, filters});
  results.push_back(y);
  const gg::Feeds feeds{
      {x, f32(Matrix::make(2, 2 * channels, 70).values, gg::Shape{2, channels, 7, 10})}};
  const std::vector<Tensor> expected = gg::Executor(graph, {.optimize = false}).run(results, feeds);
  const gg::Executor executor(graph, {.check_memory = true});
  const std::vector<Tensor> actual = executor.run(results, feeds);
  for (std::size_t i = 0; i < results.size(); ++i) check_close(actual[i], expected[i], {0});
  check_close(executor.run({y}, feeds)[0], expected[2], {0});
}

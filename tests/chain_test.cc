// Fused element-wise expressions against scalar loops, for every row length and broadcast.

#include <random>

#include "support.h"

namespace {

/// A variable, and its value broadcast to the full shape and computed by scalar code.
template <class T>
struct Expression {
  Variable variable;
  std::vector<T> values;
};

template <class T>
class ExpressionBuilder {
 public:
  ExpressionBuilder(std::int64_t rows, std::int64_t columns, unsigned seed)
      : rows_(rows), columns_(columns), random_(seed) {}

  /// Bit 0 of `broadcast_axes` broadcasts it along the rows, and bit 1 along the columns.
  Expression<T> add_input(unsigned broadcast_axes, const Numbers& choices) {
    const std::int64_t rows = (broadcast_axes & 1U) != 0 ? 1 : rows_;
    const std::int64_t columns = (broadcast_axes & 2U) != 0 ? 1 : columns_;
    Numbers stored(rows * columns);
    for (double& value : stored) value = choices[random_() % choices.size()];
    Expression<T> input{fed_.feed(f64(stored, gg::Shape{rows, columns}).cast(gg::dtype_of<T>())),
                        {}};
    for (std::int64_t i = 0; i < rows_ * columns_; ++i)
      input.values.push_back(static_cast<T>(stored[i / columns_ % rows * columns + i % columns]));
    return input;
  }

  /// Products are not contracted with sums, so each function rounds as the scalar code does.
  Expression<T> apply_random_function(const Expression<T>& a, const Expression<T>& b) {
    const Variable& x = a.variable;
    const Variable& y = b.variable;
    const auto map = [&](const Variable& variable, T (*function)(T, T)) {
      Expression<T> result{variable, a.values};
      std::ranges::transform(a.values, b.values, result.values.begin(), function);
      return result;
    };
    switch (random_() % 12) {
      case 0: return map(x + y, [](T p, T q) { return p + q; });
      case 1: return map(x - y, [](T p, T q) { return p - q; });
      case 2: return map(multiply_or_zero(x, y), [](T p, T q) { return p == 0 ? 0 : p * q; });
      case 3: return map(x / (abs(y) + 3), [](T p, T q) { return p / (std::abs(q) + 3); });
      case 4: return map(sqrt(abs(x)) - y, [](T p, T q) { return std::sqrt(std::abs(p)) - q; });
      case 5: return map(relu(-x) + y, [](T p, T q) { return (p > 0 ? 0 : -p) + q; });
      case 6: return map(maximum(x, y), [](T p, T q) { return p > q || std::isnan(p) ? p : q; });
      case 7: return map(minimum(x, y), [](T p, T q) { return p < q || std::isnan(p) ? p : q; });
      case 8: return map(where(x < y, x, -y), [](T p, T q) { return p < q ? p : -q; });
      case 9: return map(where(x <= y, 1, y), [](T p, T q) { return p <= q ? 1 : q; });
      case 10: return map(where(x == y, 2, x), [](T p, T q) { return p == q ? 2 : p; });
      default: return map(where(x != y, y, 3), [](T p, T q) { return p != q ? q : 3; });
    }
  }

  Expression<T> select_by_fed_condition(unsigned broadcast_axes, Expression<T> a,
                                        const Expression<T>& b) {
    const Expression<T> flags = add_input(broadcast_axes, {0, 1});
    a.variable = where(fed_.feed(fed_.eval(flags.variable != 0)), a.variable, b.variable);
    for (std::size_t i = 0; i < a.values.size(); ++i)
      a.values[i] = flags.values[i] != 0 ? a.values[i] : b.values[i];
    return a;
  }

  void check(const Expression<T>& result) const {
    const Tensor expected =
        f64({result.values.begin(), result.values.end()}, gg::Shape{rows_, columns_});
    for (const bool checks_memory : {false, true}) {
      const gg::Executor executor(fed_.graph, {.check_memory = checks_memory});
      check_close(executor.run({result.variable}, fed_.feeds)[0], expected, {.relative = 0});
    }
  }

 private:
  std::int64_t rows_;
  std::int64_t columns_;
  std::mt19937 random_;
  FedGraph fed_;
};

template <class T>
void check_random_expression(std::int64_t rows, std::int64_t columns) {
  const auto seed = static_cast<unsigned>(100 * columns + rows);
  CAPTURE(rows, columns, sizeof(T));
  ExpressionBuilder<T> builder(rows, columns, seed);
  Numbers choices{0, 0, inf, -inf, not_a_number};
  for (int i = -12; i <= 12; ++i) choices.push_back(0.25 * i);
  std::mt19937 random(seed);
  std::vector values{builder.add_input(0, choices)};
  for (unsigned axes = 4; axes-- > 0;) values.push_back(builder.add_input(axes, choices));
  for (std::int64_t i = 0; i <= columns % 9; ++i) {
    const Expression<T>& other = values[random() % (values.size() - 1)];
    values.push_back(i == 1 ? builder.select_by_fed_condition(random() % 4, values.back(), other)
                     : random() % 2 == 0 ? builder.apply_random_function(values.back(), other)
                                         : builder.apply_random_function(other, values.back()));
  }
  builder.check(values.back());
}

/// Small integers make every result exact, whether or not a product is rounded.
template <class T>
void check_products_in_sums(std::int64_t columns) {
  CAPTURE(columns, sizeof(T));
  ExpressionBuilder<T> builder(3, columns, 1);
  const Numbers choices{-2, -1, 1, 2, 3};
  const auto [a, b, c] = std::array{builder.add_input(0, choices), builder.add_input(1, choices),
                                    builder.add_input(0, choices)};
  const auto evaluate = [](const auto& x, const auto& y, const auto& z) {
    const auto sum = x * y + z;
    const auto difference = sum * z - x;
    return (y - difference * sum) * (x + 1) + (sum - x * z) * (difference * y - sum);
  };
  Expression<T> result{evaluate(a.variable, b.variable, c.variable), {}};
  for (std::size_t i = 0; i < a.values.size(); ++i)
    result.values.push_back(evaluate(a.values[i], b.values[i], c.values[i]));
  builder.check(result);
}

}  // namespace

TEST_CASE("fused expressions match scalar code at every row length") {
  for_each_instruction_set([] {
    for (std::int64_t columns = 1; columns <= 135; ++columns) {
      check_random_expression<float>(1 + columns % 4, columns);
      check_random_expression<double>(1 + columns % 3, columns);
    }
  });
}

TEST_CASE("products within sums keep their signs and operands") {
  for_each_instruction_set([] {
    for (const std::int64_t columns : {1, 7, 31, 100}) {
      check_products_in_sums<float>(columns);
      check_products_in_sums<double>(columns);
    }
  });
}

TEST_CASE("an expression with many inputs and many live values is right") {
  FedGraph fed;
  const Variable x = fed.feed(Tensor::ones({2, 77}));
  // Each term is read on the way up and again on the way down.
  Variables terms{x};
  for (int i = 1; i <= 30; ++i) terms.push_back(terms.back() + fed.feed(f32({1.0 * i})));
  Variable total = terms.back();
  for (int i = 29; i >= 0; --i) total = total + terms[i];
  // The sum of 1 + i (i + 1) / 2 for i from 0 to 30.
  fed.check(total, Tensor::full({2, 77}, 31 + 30 * 31 * 32 / 6.0), {.relative = 0});
}

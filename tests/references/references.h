// Op cases whose expected values come from PyTorch. They also drive the op benchmark.
//
// bench/ops evaluates each case's Python expression and writes expected.txt beside this file.
#pragma once

#include <gradgraph/gradgraph.h>

#include <array>

#include "../op_cases/extremes.h"

namespace references {

using namespace gradgraph;

enum class Size : std::uint8_t { small, large };

/// Makes an input. Floats are f64, and exact in f32.
using Sample = std::function<Tensor(Size size, std::uint64_t seed)>;

/// Uniform in [low, high). Without a large shape, the case is not timed at a large size.
Sample make_floats(const Shape& small, const std::optional<Shape>& large = {}, double low = -2,
                   double high = 2);
/// i64 values from `low` up to a bound for each size.
Sample make_integers(const Shape& small, const std::optional<Shape>& large, std::int64_t low,
                     std::int64_t high, std::int64_t large_high = 0);
Sample make_fixed(const Tensor& value);
Sample make_cast(DType dtype, Sample sample);
/// Square matrices with a large diagonal, whose symmetric part is positive definite.
Sample make_well_conditioned(const Shape& small, const Shape& large);

/// The inputs, which the expressions on both sides call a to h.
using Inputs = std::array<Variable, 8>;
using Build = std::function<Variable(const Inputs&)>;
#define CALL(...)                                                   \
  [](const Inputs& inputs) -> Variable {                            \
    [[maybe_unused]] const auto& [a, b, c, d, e, f, g, h] = inputs; \
    return __VA_ARGS__;                                             \
  }

/// All the elements of several results, in the first one's dtype. oracles.py has it too.
Variable flatten_and_concat(const Variables& results);

struct Reference {
  /// Without `build`, the op is called by this name.
  std::string op;
  std::vector<Sample> samples;
  /// A leading "~" marks an expression that is not a single PyTorch op, and is not timed there. A
  /// leading "?" marks a random result, which is only timed.
  std::string python;
  std::variant<OpArguments, Build> build{};
  Extremes extremes{.batched = 0};

  std::string key() const { return op + " = " + python; }
  /// Empty if there is no such size.
  std::vector<Tensor> inputs(Size size) const;
  Variable operator()(const Variables& variables) const;
};
using References = std::vector<Reference>;

References all_references();
References get_elementwise_references();
References get_array_references();
References get_algebra_references();
References get_network_references();
References get_nd4j_references();
References get_science_references();

// NOLINTBEGIN(bugprone-throwing-static-initialization): the benchmark shares these tables.
inline const Shape large_matrix{1024, 1024};
inline const Sample any_floats = make_floats({2, 3}, large_matrix);
inline const Sample positives = make_floats({2, 3}, large_matrix, 0.25, 3);
inline const Sample fractions = make_floats({2, 3}, large_matrix, 0.05, 0.95);
// NOLINTEND(bugprone-throwing-static-initialization)
/// The first one or two inputs may have no rows.
inline constexpr Extremes rows{.batched = 1};
inline constexpr Extremes paired_rows{.batched = 2};

}  // namespace references

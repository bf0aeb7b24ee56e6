// An op test case as a graph, with its gradients.
#pragma once

#include "op_cases.h"

enum class Dims : std::uint8_t { known, unknown };

/// An op test case built in a graph, by default a new one, on placeholders.
struct OpGraph {
  OpGraph(const OpTestCase& op_case, const std::vector<Tensor>& values,
          DType float_type = DType::f64, Dims dims = Dims::known, Graph target = Graph())
      : graph(std::move(target)) {
    for (const Tensor& value : values) {
      const bool is_float = is_floating(value.dtype());
      const Tensor fed = is_float ? value.cast(float_type) : value;
      const gg::Shape shape =
          dims == Dims::known ? value.shape() : std::vector<gg::Dim>(value.shape().rank());
      const Variable input = inputs.emplace_back(
          graph.placeholder("in" + std::to_string(inputs.size()), fed.dtype(), shape));
      feeds.push_back({input, fed});
      if (is_float) floats.push_back(input);
    }
    output = op_case.build(inputs);
  }

  bool is_differentiable() const { return is_floating(output.dtype()) && !floats.empty(); }

  /// A scalar in which each element of `y` counts differently, and not linearly.
  Variable build_scalar_objective(const Variable& y, std::uint64_t seed) {
    const Tensor value = gg::eval(y, feeds);
    return gg::sum(
        gg::sin(y * graph.constant(make_random_tensor(value.shape(), seed, value.dtype())) * 0.25));
  }

  /// The output, and then its gradients.
  Variables results() {
    Variables all = is_differentiable() ? gg::gradients(build_scalar_objective(output, 1), floats)
                                        : Variables();
    all.insert(all.begin(), output);
    return all;
  }

  std::vector<Tensor> run(bool optimize = true) {
    return gg::Executor(graph, {.optimize = optimize}).run(results(), feeds);
  }

  Graph graph;
  Variables inputs;
  Variables floats;
  gg::Feeds feeds;
  Variable output;
};

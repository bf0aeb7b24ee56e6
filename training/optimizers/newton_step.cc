#include "training/optimizers/newton_step.h"

#include <limits>

#include "base/random_bits.h"
#include "executor/executor.h"
#include "ops/decomposition.h"

namespace gradgraph::minimization {
namespace {

constexpr double epsilon = std::numeric_limits<double>::epsilon();
/// A curvature below this fraction of the largest is rounding error.
constexpr double curvature_noise = 64 * epsilon;

struct Eigenpairs {
  Vector values;
  std::vector<Vector> vectors;
};

/// Of the symmetric part of a row-major square matrix. The values ascend.
Eigenpairs diagonalize(const Vector& matrix, std::size_t size) {
  Graph graph;
  const Variable input = graph.placeholder("matrix", DType::f64, {size, size});
  const Eigensystem system = eigh(input);
  const std::vector<Tensor> results =
      Executor(graph, {.threads = 1})
          .run({system.values, system.vectors}, {{input, Tensor::borrow(matrix, input.shape())}});
  Eigenpairs pairs{results[0].to_vector<double>(), std::vector(size, Vector(size))};
  for (std::size_t i = 0; i < size * size; ++i)
    pairs.vectors[i % size][i / size] = results[1].values<double>()[i];
  return pairs;
}

/// Scales the Hessian to a unit diagonal first, so that the parameters' units do not matter.
NewtonStep solve_dense(HessianProduct multiply_hessian, const Point& point) {
  const std::size_t size = point.values.size();
  NewtonStep step{.direction = Vector(size)};
  Vector hessian;
  Vector scales;
  for (std::size_t i = 0; i < size; ++i) {
    Vector basis_vector(size);
    basis_vector[i] = 1;
    const Vector row = multiply_hessian(basis_vector);
    hessian.insert(hessian.end(), row.begin(), row.end());
    step.sensitivity += std::abs(row[i]) * point.values[i] * point.values[i];
    if (row[i] == 0) step.flat_indices.push_back(i);
    const double magnitude = row[i] != 0 ? std::abs(row[i]) : find_max_abs(row);
    scales.push_back(magnitude > 0 ? 1 / std::sqrt(magnitude) : 1);
  }
  for (std::size_t i = 0; i < size * size; ++i)
    hessian[i] = hessian[i] * scales[i / size] * scales[i % size];
  if (!are_all_finite(hessian)) return {.direction = Vector(size)};

  auto [curvatures, directions] = diagonalize(hessian, size);
  const double largest = std::max(find_max_abs(curvatures), 1.0);
  // Rounding the parameters changes the scaled gradient by about this much.
  const double slope_noise = 16 * epsilon * std::sqrt(step.sensitivity + std::abs(point.loss));
  for (std::size_t i = 0; i < size; ++i) {
    std::ranges::transform(directions[i], scales, directions[i].begin(), std::multiplies());
    const double slope = dot(directions[i], point.gradient);
    const double curvature = std::max(std::abs(curvatures[i]), curvature_noise * largest);
    // A redundant parameter gives a direction with neither slope nor curvature.
    if (curvature < std::sqrt(epsilon) && std::abs(slope) <= slope_noise) continue;
    step.direction = add_scaled(std::move(step.direction), -slope / curvature, directions[i]);
    step.predicted_decrease += 0.5 * slope * slope / curvature;
  }
  if (curvatures[0] < -curvature_noise * largest) {
    step.negative_curvature = curvatures[0] / largest;
    step.negative_direction = directions[0];
  }
  step.is_solved = true;
  return step;
}

/// Solves H * direction = -gradient, until the residual's norm is at most `tolerance` or a
/// curvature is not positive.
NewtonStep run_conjugate_gradients(HessianProduct multiply_hessian, const Vector& gradient,
                                   double tolerance, std::int64_t max_products) {
  NewtonStep step{.direction = Vector(gradient.size())};
  Vector residual = scale_vector(gradient, -1);
  Vector search = residual;
  double residual_square = dot(residual, residual);
  double largest = 0;
  for (; std::sqrt(residual_square) > tolerance; --max_products) {
    if (max_products <= 0) return step;
    const Vector product = multiply_hessian(search);
    if (!are_all_finite(product)) return step;
    const double search_square = dot(search, search);
    const double curvature = dot(search, product) / search_square;
    largest = std::max(largest, std::abs(curvature));
    if (largest == 0) return {.direction = search};
    const double length =
        residual_square / search_square / std::max(std::abs(curvature), curvature_noise * largest);
    step.direction = add_scaled(std::move(step.direction), length, search);
    step.predicted_decrease += 0.5 * length * residual_square;
    if (curvature <= curvature_noise * largest) {
      step.negative_curvature = std::min(curvature / largest, 0.0);
      step.negative_direction = search;
      return step;
    }
    residual = add_scaled(std::move(residual), -length, product);
    const double previous_square = std::exchange(residual_square, dot(residual, residual));
    search = add_scaled(residual, residual_square / previous_square, search);
  }
  step.is_solved = true;
  return step;
}

NewtonStep solve_iteratively(HessianProduct multiply_hessian, const Point& point,
                             std::int64_t max_products) {
  // A badly scaled parameter has a small fraction of the gradient, so the residual must be far
  // smaller.
  constexpr double relative_tolerance = 1e-5;
  constexpr std::int64_t probe_products = 20;
  Vector random(point.values.size());
  Vector perturbation = point.values;
  for (std::size_t i = 0; i < random.size(); ++i) {
    random[i] = static_cast<double>(generate_random_bits(0, i) >> 11) * 0x1p-52 - 1;
    perturbation[i] *= random[i] < 0 ? -1 : 1;
  }
  const Vector response = multiply_hessian(perturbation);
  if (!are_all_finite(response)) return {.direction = Vector(random.size())};
  const double tolerance =
      std::max(relative_tolerance * std::sqrt(dot(point.gradient, point.gradient)),
               16 * epsilon * std::sqrt(dot(response, response)));

  NewtonStep step =
      run_conjugate_gradients(multiply_hessian, point.gradient, tolerance, max_products);
  step.sensitivity = std::abs(dot(perturbation, response));  // Hutchinson's estimate.
  if (step.is_solved) {
    // At a saddle point the gradient may have no component of negative curvature.
    const double probe_tolerance = relative_tolerance * std::sqrt(dot(random, random));
    NewtonStep probe =
        run_conjugate_gradients(multiply_hessian, random, probe_tolerance, probe_products);
    step.negative_curvature = probe.negative_curvature;
    step.negative_direction = std::move(probe.negative_direction);
  }
  return step;
}

}  // namespace

NewtonStep compute_newton_step(HessianProduct multiply_hessian, const Point& point,
                               std::int64_t max_products) {
  return point.values.size() <= max_dense_size
             ? solve_dense(multiply_hessian, point)
             : solve_iteratively(multiply_hessian, point, max_products);
}

}  // namespace gradgraph::minimization

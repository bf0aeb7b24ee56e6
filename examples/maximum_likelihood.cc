// Fits a linear model and its noise by maximum likelihood, with standard errors from the Hessian.
// This model has closed forms to compare with, but the method needs only the likelihood.

#include <gradgraph/gradgraph.h>

#include <iostream>

namespace gg = gradgraph;

int main() try {
  constexpr int count = 2000;
  constexpr gg::DType f64 = gg::DType::f64;
  gg::Graph graph;
  const gg::Variable x = graph.constant(gg::init::uniform(0, 1)({f64, {count, 3}}, 1));
  const gg::Variable noise = graph.constant(gg::init::normal(0, 0.5)({f64, {count}}, 2));
  const gg::Variable y = gg::matmul(x, graph.constant(gg::Tensor::from({1.0, 2.0, -1.0}))) + noise;

  const gg::Variable slopes = graph.parameter("slopes", gg::Tensor::zeros({3}, f64));
  const gg::Variable log_sigma = graph.parameter("log_sigma", gg::Tensor::zeros({1}, f64));
  const gg::Variable residuals = (y - gg::matmul(x, slopes)) / gg::exp(log_sigma);
  const gg::Variable negative_log_likelihood = gg::sum(0.5 * gg::square(residuals) + log_sigma);
  std::cout << gg::minimize(negative_log_likelihood) << '\n';

  // The inverse of the Hessian at the optimum is the covariance of the estimates.
  const gg::Variable hessian = gg::joint_hessian(negative_log_likelihood, {slopes, log_sigma});
  const gg::Variable errors = gg::sqrt(gg::diagonal(gg::inverse(hessian)));
  std::cout << "slopes and log sigma " << gg::eval(gg::concat({slopes, log_sigma})) << '\n'
            << "standard errors      " << gg::eval(errors) << '\n';

  const gg::Variable gram = gg::matmul(gg::transpose(x), x);
  const gg::Variable known =
      gg::concat({gg::exp(log_sigma) * gg::sqrt(gg::diagonal(gg::inverse(gram))),
                  gg::rsqrt(2 * count * gg::ones_like(log_sigma))});
  std::cout << "in closed form       " << gg::eval(known) << '\n';
  return gg::eval(gg::max_abs(errors / known - 1)).item<double>() < 1e-6 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

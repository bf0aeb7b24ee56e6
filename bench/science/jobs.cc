#include "jobs.h"

namespace bench {
namespace {

namespace gg = gradgraph;
using gg::ScanResult;
using gg::Variable;
using gg::Variables;

Variables append_gradients(const Variable& loss, const Variables& parameters) {
  Variables results = gg::gradients(loss, parameters);
  results.insert(results.begin(), loss);
  return results;
}

Variable sum_squares(const Variable& x) { return gg::sum(x * x); }

template <class Derivative>
Variable step_rk4(const Derivative& derivative, const Variable& x, double dt) {
  const Variable k1 = derivative(x);
  const Variable k2 = derivative(x + dt / 2 * k1);
  const Variable k3 = derivative(x + dt / 2 * k2);
  const Variable k4 = derivative(x + dt * k3);
  return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4);
}

template <class Step>
Variable repeat_step(const Step& step, const Variable& initial, std::int64_t count) {
  return gg::scan([&](const Variables& x, const Variables&) { return ScanResult{{step(x[0])}}; },
                  {initial}, {}, {.length = count})
      .carries[0];
}

Variables build_garch(JobInputs& in) {
  const Variable parameters = in.add_input({3}, 0.02);
  const Variable returns = in.add_input({5000});
  const Variables p = gg::unstack(parameters);
  const auto step = [&](const Variables& variance, const Variables& r) {
    const Variable next = p[0] + 0.1 + (p[1] + 0.1) * r[0] * r[0] + (p[2] + 0.8) * variance[0];
    return ScanResult{{next}, {variance[0]}};
  };
  const Variable variances = gg::scan(step, {gg::mean(returns * returns)}, {returns}).outputs[0];
  return append_gradients(gg::sum(gg::log(variances) + returns * returns / variances),
                          {parameters});
}

Variables build_hessian(JobInputs& in) {
  const Variable w = in.add_input({200}, 0.1);
  const Variable x = in.add_input({5000, 200});
  const Variable y = gg::sign(in.add_input({5000}));
  return {gg::hessian(gg::mean(gg::softplus(-y * gg::matmul(x, w))), w)};
}

Variables build_jacobian(JobInputs& in) {
  const Variable x = in.add_input({256});
  const Variable hidden = gg::tanh(gg::matmul(x, in.add_input({256, 512}, 0.1)));
  return {gg::jacobian(gg::tanh(gg::matmul(hidden, in.add_input({512, 256}, 0.1))), x)};
}

/// The reprojection error of a camera (rotation, center, focal length, principal point, radial
/// distortion), a point and a weight.
Variable compute_reprojection_error(const Variable& parameters, const Variable& feature) {
  const auto get_range = [&](int start, int stop) {
    return gg::slice(parameters, {0, start, stop});
  };
  const Variables p = gg::unstack(parameters);
  const Variable x = get_range(11, 14) - get_range(3, 6);
  const Variable angle = gg::sqrt(sum_squares(get_range(0, 3)));
  const Variable axis = get_range(0, 3) / angle;
  const Variable rotated = x * gg::cos(angle) + gg::cross(axis, x) * gg::sin(angle) +
                           axis * (gg::sum(axis * x) * (1 - gg::cos(angle)));
  const Variable projected = gg::slice(rotated, {0, 0, 2}) / (gg::select(rotated, 0, 2) + 10);
  const Variable radius = sum_squares(projected);
  const Variable distorted = projected * (1 + p[9] * radius + p[10] * radius * radius);
  return p[14] * (distorted * p[6] + get_range(7, 9) - feature);
}

Variables build_bundle_adjustment(JobInputs& in) {
  const Variable parameters = in.add_input({31843, 15});
  return gg::vmap(
      [](const Variables& row) {
        const Variable error = compute_reprojection_error(row[0], row[1]);
        return Variables{error, gg::jacobian(error, row[0])};
      },
      {parameters, in.add_input({31843, 2})});
}

Variables build_heat(JobInputs& in) {
  const Variable initial = in.add_input({128, 128});
  const Variable rate = in.add_input({}, 0.05);
  const auto step = [&](const Variable& u) {
    const auto shift = [&](int row, int column) {
      return gg::slice(gg::slice(u, {0, row, row + 126}), {1, column, column + 126});
    };
    const Variable laplacian =
        shift(0, 1) + shift(2, 1) + shift(1, 0) + shift(1, 2) - 4 * shift(1, 1);
    return u + (rate + 0.1) * gg::pad(laplacian, {gg::PadWidth{1, 1}, gg::PadWidth{1, 1}});
  };
  return append_gradients(sum_squares(repeat_step(step, initial, 200)), {initial, rate});
}

Variables build_cart_pole(JobInputs& in) {
  const Variable initial = in.add_input({4}, 0.1);
  const Variable forces = in.add_input({500});
  const auto step = [](const Variables& state, const Variables& force) {
    const auto derivative = [&](const Variable& x) {
      const Variables s = gg::unstack(x);
      const Variable sine = gg::sin(s[2]);
      const Variable cosine = gg::cos(s[2]);
      const Variable push = (force[0] + 0.05 * s[3] * s[3] * sine) / 1.1;
      const Variable angular = (9.8 * sine - cosine * push) / (0.667 - 0.045 * cosine * cosine);
      return gg::stack({s[1], push - 0.045 * angular * cosine, s[3], angular});
    };
    const Variable next = step_rk4(derivative, state[0], 0.01);
    return ScanResult{{next}, {sum_squares(next)}};
  };
  return append_gradients(gg::sum(gg::scan(step, {initial}, {forces}).outputs[0]),
                          {initial, forces});
}

Variables build_lorenz96(JobInputs& in) {
  const Variable initial = in.add_input({1000});
  const Variable forcing = in.add_input({});
  const auto derivative = [&](const Variable& x) {
    return (gg::roll(x, -1, 0) - gg::roll(x, 2, 0)) * gg::roll(x, 1, 0) - x + forcing;
  };
  const auto step = [&](const Variable& x) { return step_rk4(derivative, x, 0.01); };
  return append_gradients(sum_squares(repeat_step(step, initial, 200)), {initial, forcing});
}

Variables build_eigh(JobInputs& in) {
  const Variable a = in.add_input({500, 500});
  return append_gradients(gg::sum(gg::tanh(gg::eigh(a).values)), {a});
}

Variables build_svd(JobInputs& in) {
  const Variable a = in.add_input({500, 500});
  return append_gradients(gg::sum(gg::svd(a).values), {a});
}

Variables build_gaussian_process(JobInputs& in, std::int64_t count) {
  const Variable parameters = in.add_input({3}, 0.5);
  const Variable x = in.add_input({count, 3});
  const Variable y = in.add_input({count});
  const Variables p = gg::unstack(gg::exp(parameters));
  const Variable differences = gg::expand_dims(x, 1) - x;
  const Variable kernel = p[0] * gg::exp(-p[1] * gg::sum(differences * differences, -1));
  const Variable lower = gg::cholesky(kernel + p[2] * gg::eye(kernel));
  return append_gradients(
      0.5 * gg::sum(y * gg::cholesky_solve(lower, y)) + gg::sum(gg::log(gg::diagonal(lower))),
      {parameters});
}

Variables build_all_pairs(JobInputs& in) {
  const Variable x = in.add_input({1000, 3});
  const Variable masses = in.add_input({1000}) + 2;
  const Variable differences = gg::expand_dims(x, 1) - x;
  const Variable distances = gg::sqrt(gg::sum(differences * differences, -1) + 0.01);
  return append_gradients(gg::sum(gg::expand_dims(masses, 1) * masses / distances), {x});
}

Variables build_stft(JobInputs& in) {
  const Variable signal = in.add_input({4, 16000});
  const Variable target = in.add_input({4, 16000});
  Variables losses;
  for (const std::int64_t length : {256, 512, 1024}) {
    const auto compute_spectrogram = [&](const Variable& x) {
      const Variable spectrum = gg::stft(x, gg::hann_window(in.graph, length, gg::DType::f64));
      return gg::sqrt(gg::sum(spectrum * spectrum, -1) + 1e-6);
    };
    losses.push_back(gg::mean(gg::abs(compute_spectrogram(signal) - compute_spectrogram(target))));
  }
  return append_gradients(gg::sum(gg::stack(losses)), {signal});
}

Variables build_gmm(JobInputs& in) {
  const Variable weights = in.add_input({25});
  const Variable means = in.add_input({25, 1, 20});
  const Variable factors = in.add_input({25, 20, 20}, 0.3);
  const Variable x = in.add_input({1000, 20});
  const Variable q = gg::tril(factors, -1) + gg::diag(gg::exp(gg::diagonal(factors)));
  const Variable scaled = gg::matmul(x - means, gg::matrix_transpose(q));
  const Variable scores = gg::expand_dims(weights + gg::sum(gg::diagonal(factors), -1), 1) -
                          0.5 * gg::sum(scaled * scaled, -1);
  return append_gradients(
      gg::sum(gg::logsumexp(scores, 0)) - 1000 * gg::logsumexp(weights) + 0.5 * sum_squares(q),
      {weights, means, factors});
}

/// Two layers with diagonal weights.
Variables build_lstm(JobInputs& in) {
  const Variable weights = in.add_input({2, 8, 14});
  const Variable outer = in.add_input({3, 14});
  const Variable initial = in.add_input({4, 14});
  const Variable sequence = in.add_input({1025, 14});
  const Variables o = gg::unstack(outer);
  const auto step = [&](const Variables& carries, const Variables& elements) {
    Variable x = elements[0] * o[0];
    Variables next;
    for (const Variable& layer : gg::unstack(weights)) {
      const Variables w = gg::unstack(layer);
      const Variable& hidden = carries[next.size()];
      const Variable cell = carries[next.size() + 1] * gg::sigmoid(x * w[0] + w[4]) +
                            gg::sigmoid(hidden * w[1] + w[5]) * gg::tanh(hidden * w[3] + w[7]);
      x = gg::sigmoid(x * w[2] + w[6]) * gg::tanh(cell);
      next.insert(next.end(), {x, cell});
    }
    const Variable y = x * o[1] + o[2];
    return ScanResult{next, {gg::sum(elements[1] * (y - gg::log(gg::sum(gg::exp(y)) + 2)))}};
  };
  const ScanResult result = gg::scan(
      step, gg::unstack(initial), {gg::slice(sequence, {0, 0, -1}), gg::slice(sequence, {0, 1})});
  return append_gradients(gg::mean(result.outputs[0]), {weights, outer});
}

/// The gradient, and the Hessian's diagonal for a Newton step.
Variables build_kmeans(JobInputs& in) {
  const Variable centers = in.add_input({100, 16});
  const Variable differences = gg::expand_dims(in.add_input({10000, 16}), 1) - centers;
  const Variable cost = gg::sum(gg::min(gg::sum(differences * differences, -1), 1));
  return {cost, gg::gradients(cost, {centers})[0],
          gg::hessian_vector_product(cost, {centers}, {gg::ones_like(centers)})[0]};
}

Variables build_lse(JobInputs& in) {
  const Variable x = in.add_input({1280000});
  return append_gradients(gg::logsumexp(x), {x});
}

/// The fit of a polynomial to the sign function.
Variables build_llsq(JobInputs& in) {
  const Variable coefficients = in.add_input({128});
  const Variable t = in.add_input({16392, 1});
  const Variable powers = gg::cumprod(gg::broadcast_to(t, gg::Shape{16392, 128}), 1);
  return append_gradients(
      0.5 * sum_squares(gg::sign(gg::squeeze(t)) - gg::matmul(powers, coefficients)),
      {coefficients});
}

/// The negative log-likelihood of each of `count` series, with 4 states and 2 observations.
Variables build_kalman(JobInputs& in, std::int64_t count, std::int64_t length) {
  const Variable dynamics = in.add_input({4, 4}, 0.4);
  const Variable sensor = in.add_input({2, 4});
  const Variable series = in.add_input({count, length, 2});
  const auto step = [&](const Variables& state, const Variables& observation) {
    const Variable mean = gg::matmul(dynamics, state[0]);
    const Variable covariance =
        gg::matmul(gg::matmul(dynamics, state[1]), gg::transpose(dynamics)) +
        0.1 * gg::eye(dynamics);
    const Variable cross = gg::matmul(sensor, covariance);
    const Variable projected = gg::matmul(cross, gg::transpose(sensor));
    const Variable innovation = projected + 0.5 * gg::eye(projected);
    const Variable error = observation[0] - gg::matmul(sensor, mean);
    const Variable gain = gg::transpose(gg::solve(innovation, cross));
    return ScanResult{
        {mean + gg::matmul(gain, error), covariance - gg::matmul(gain, cross)},
        {gg::sum(error * gg::solve(innovation, error)) + gg::log_determinant(innovation)}};
  };
  const auto filter = [&](const Variables& one) {
    const Variable mean = gg::zeros_like(gg::select(dynamics, 0, 0));
    return gg::scan(step, {mean, gg::eye(dynamics)}, one).outputs;
  };
  const Variables terms =
      count == 1 ? filter({gg::select(series, 0, 0)}) : gg::vmap(filter, {series});
  return append_gradients(gg::sum(terms[0]), {dynamics, sensor});
}

Variables build_graph_network(JobInputs& in) {
  Variable nodes = in.add_input({2000, 32});
  const Variable senders = in.add_indices(10000, 2000);
  const Variable receivers = in.add_indices(10000, 2000);
  Variables weights;
  for (int layer = 0; layer < 3; ++layer) {
    const Variable ends = gg::concat({gg::gather(nodes, senders), gg::gather(nodes, receivers)}, 1);
    const Variable messages =
        gg::tanh(gg::matmul(ends, weights.emplace_back(in.add_input({64, 32}, 0.1))));
    const Variable received = gg::scatter_add(gg::zeros_like(nodes), receivers, messages);
    nodes =
        nodes + gg::tanh(gg::matmul(received, weights.emplace_back(in.add_input({32, 32}, 0.1))));
  }
  return append_gradients(sum_squares(nodes), weights);
}

Variables build_neural_ode(JobInputs& in) {
  const Variable first = in.add_input({2, 64});
  const Variable second = in.add_input({64, 2}, 0.3);
  const Variable initial = in.add_input({32, 2});
  const auto derivative = [&](const Variable&, const Variable& x) {
    return gg::matmul(gg::tanh(gg::matmul(x, first)), second);
  };
  const Variable times = in.graph.constant(gg::Tensor::from({0.0, 0.5, 1.0, 1.5, 2.0}));
  return append_gradients(
      sum_squares(gg::solve_ode(derivative, initial, times,
                                {.relative_tolerance = 1e-7, .absolute_tolerance = 1e-9})),
      {first, second});
}

}  // namespace

std::map<std::string, std::function<Variables(JobInputs&)>> make_science_jobs() {
  return {{"garch", build_garch},
          {"hessian", build_hessian},
          {"jacobian", build_jacobian},
          {"ba", build_bundle_adjustment},
          {"heat", build_heat},
          {"cart_pole", build_cart_pole},
          {"lorenz96", build_lorenz96},
          {"eigh", build_eigh},
          {"svd", build_svd},
          {"gp_200", [](JobInputs& in) { return build_gaussian_process(in, 200); }},
          {"gp_1500", [](JobInputs& in) { return build_gaussian_process(in, 1500); }},
          {"all_pairs", build_all_pairs},
          {"stft", build_stft},
          {"gmm", build_gmm},
          {"lstm", build_lstm},
          {"kmeans", build_kmeans},
          {"lse", build_lse},
          {"llsq", build_llsq},
          {"kalman", [](JobInputs& in) { return build_kalman(in, 1, 1000); }},
          {"kalman_batch", [](JobInputs& in) { return build_kalman(in, 256, 100); }},
          {"graph_network", build_graph_network},
          {"neural_ode", build_neural_ode}};
}

}  // namespace bench

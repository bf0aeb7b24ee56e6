#include "training/layers/initializers.h"

#include <cmath>
#include <numbers>
#include <random>

#include "base/random_bits.h"
#include "graph/convert.h"
#include "training/validation.h"

namespace gradgraph::init {
namespace {

// The standard fixes the engine's output but not its distributions', so both are implemented here.
double draw_unit(std::mt19937_64& engine) { return static_cast<double>(engine() >> 11) * 0x1p-53; }

double draw_normal(std::mt19937_64& engine) {
  const double radius = std::sqrt(-2 * std::log(1 - draw_unit(engine)));
  return radius * std::cos(2 * std::numbers::pi * draw_unit(engine));
}

Initializer make_scaled_initializer(double (*draw)(std::mt19937_64&), double offset, double scale) {
  return [=](const TensorType& type, std::uint64_t seed) {
    std::mt19937_64 engine(seed);
    Tensor tensor = Tensor::uninitialized(type.shape, type.dtype);
    visit_dtype(type.dtype, [&]<class T>(T) {
      for (T& value : tensor.mutable_values<T>()) value = convert<T>(offset + scale * draw(engine));
    });
    return tensor;
  };
}

double compute_fan(const Shape& shape, Fan fan) {
  if (fan == Fan::average) return (compute_fan(shape, Fan::in) + compute_fan(shape, Fan::out)) / 2;
  const auto count = static_cast<double>(shape.element_count());
  if (shape.rank() < 2) return count;
  const int out_axis = shape.rank() == 2 ? 1 : 0;
  return count / static_cast<double>(shape[fan == Fan::in ? out_axis : 1 - out_axis].size());
}

/// Of a standard normal that is truncated at -2 and 2.
double compute_truncated_variance() {
  const double density = std::exp(-2.0) / std::sqrt(2 * std::numbers::pi);
  return 1 - 4 * density / std::erf(std::numbers::sqrt2);
}

Initializer make_zero_mean_initializer(Distribution distribution, double variance) {
  if (distribution == Distribution::normal) return normal(0, std::sqrt(variance));
  if (distribution == Distribution::uniform)
    return uniform(-std::sqrt(3 * variance), std::sqrt(3 * variance));
  return truncated_normal(0, std::sqrt(variance / compute_truncated_variance()));
}

}  // namespace

Initializer constant(double value) {
  return [=](const TensorType& type, std::uint64_t) {
    return Tensor::full(type.shape, value, type.dtype);
  };
}

Initializer uniform(double low, double high) {
  return make_scaled_initializer(draw_unit, low, high - low);
}

Initializer normal(double mean, double standard_deviation) {
  return make_scaled_initializer(draw_normal, mean, standard_deviation);
}

Initializer zeros() { return constant(0); }
Initializer ones() { return constant(1); }

Initializer identity() {
  return [](const TensorType& type, std::uint64_t) {
    if (type.shape.rank() != 2)
      fail(ErrorCode::shape_mismatch, "init::identity makes a matrix, not ", type);
    Tensor matrix = Tensor::zeros(type.shape);
    const std::int64_t columns = type.shape[1].size();
    for (std::int64_t i = 0; i < std::min(type.shape[0].size(), columns); ++i)
      matrix.mutable_values<float>()[i * columns + i] = 1;
    return matrix.cast(type.dtype);
  };
}

Initializer from(Tensor values) {
  return [values = std::move(values)](const TensorType& type, std::uint64_t) {
    if (values.shape() != type.shape)
      fail(ErrorCode::shape_mismatch, "init::from has ", values.type(), " for a parameter ", type);
    return values.cast(type.dtype);
  };
}

Initializer truncated_normal(double mean, double standard_deviation) {
  require_range("the standard deviation", standard_deviation);
  return [=](const TensorType& type, std::uint64_t seed) {
    Tensor result = Tensor::uninitialized(type.shape, DType::f64);
    std::span remaining = result.mutable_values<double>();
    for (std::uint64_t attempt = 0; !remaining.empty(); ++attempt) {
      const Tensor drawn =
          normal()({DType::f64, {remaining.size()}}, generate_random_bits(seed, attempt));
      for (const double value : drawn.values<double>()) {
        if (std::abs(value) > 2) continue;
        remaining.front() = mean + standard_deviation * value;
        remaining = remaining.subspan(1);
      }
    }
    return result.cast(type.dtype);
  };
}

Initializer variance_scaling(VarianceScaling options) {
  require_range("the scale", options.scale);
  return [=](const TensorType& type, std::uint64_t seed) {
    if (type.shape.element_count() == 0) return Tensor::zeros(type.shape, type.dtype);
    return make_zero_mean_initializer(
        options.distribution, options.scale / compute_fan(type.shape, options.fan))(type, seed);
  };
}

Initializer xavier() { return variance_scaling({1, Fan::average}); }
Initializer xavier_uniform() { return variance_scaling({1, Fan::average, Distribution::uniform}); }
Initializer sigmoid_uniform() {
  return variance_scaling({16, Fan::average, Distribution::uniform});
}
Initializer he() { return variance_scaling({2, Fan::in}); }
Initializer he_uniform() { return variance_scaling({2, Fan::in, Distribution::uniform}); }
Initializer lecun() { return variance_scaling({1, Fan::in, Distribution::normal}); }
Initializer lecun_uniform() { return variance_scaling({1, Fan::in, Distribution::uniform}); }
Initializer fan_in_uniform() { return variance_scaling({1.0 / 3, Fan::in, Distribution::uniform}); }

}  // namespace gradgraph::init

// Initializers, which produce a parameter's initial value.
#pragma once

#include "../../graph/graph.h"

namespace gradgraph::init {

/// The same value in every element.
Initializer constant(double value);
Initializer zeros();
Initializer ones();
/// Ones on the diagonal of a matrix, and zeros elsewhere.
Initializer identity();
/// These values, in the parameter's dtype. They must have its shape.
Initializer from(Tensor values);

/// Independent draws, made in f64 and then converted to the parameter's dtype.
Initializer uniform(double low, double high);
Initializer normal(double mean = 0, double standard_deviation = 1);
/// Normal, with each value beyond two standard deviations drawn again.
Initializer truncated_normal(double mean = 0, double standard_deviation = 1);

/// Fans are read from [in, out] at rank 2, and from [out, in, window...] at higher ranks.
enum class Fan : std::uint8_t { in, out, average };
enum class Distribution : std::uint8_t { normal, truncated_normal, uniform };

struct VarianceScaling {
  double scale = 1;
  Fan fan = Fan::in;
  Distribution distribution = Distribution::normal;
};

/// Mean 0 and variance scale / fan, in each of the distributions.
Initializer variance_scaling(VarianceScaling options = {});

/// Normal and uniform with variance 2 / (fan in + fan out).
Initializer xavier();
Initializer xavier_uniform();
/// Four times that wide, for layers that a sigmoid follows.
Initializer sigmoid_uniform();
/// Normal and uniform with variance 2 / fan in, for layers that a ReLU follows.
Initializer he();
Initializer he_uniform();
/// Normal and uniform with variance 1 / fan in.
Initializer lecun();
Initializer lecun_uniform();
/// Uniform within 1 / sqrt(fan in) of 0, which is PyTorch's default.
Initializer fan_in_uniform();

}  // namespace gradgraph::init

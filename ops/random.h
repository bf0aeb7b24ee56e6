// Random values.
//
// A draw depends only on the graph's seed, on which random op of the graph it is, on the iteration
// counters of the enclosing loops, on its example in a `vmap`, and on the state variable
// "random/draws", which each run that draws advances. So threads and optimisation change nothing, a
// gradient sees the draws of its forward pass, and a saved graph resumes its sequence. Gradients
// reach the operands of the continuous distributions.
#pragma once

#include "creation.h"

namespace gradgraph {

/// low + (high - low) * u, with u in [0, 1). Here and below, the operands broadcast to the shape.
Variable random_uniform(const Like& like, const Operand& low = 0, const Operand& high = 1);
/// mean + deviation * z, with z standard normal.
Variable random_normal(const Like& like, const Operand& mean = 0, const Operand& deviation = 1);
/// A normal, given that it lies within two deviations of its mean.
Variable random_truncated_normal(const Like& like, const Operand& mean = 0,
                                 const Operand& deviation = 1);
/// exp of a normal with this mean and deviation.
Variable random_log_normal(const Like& like, const Operand& mean = 0, const Operand& deviation = 1);
/// Its mean is 1 / rate.
Variable random_exponential(const Like& like, const Operand& rate = 1);

/// 1 with this probability, and else 0. This and the next two give any dtype.
Variable random_bernoulli(const Like& like, const Operand& probability = 0.5);
/// The successes among at most 2^24 trials.
Variable random_binomial(const Like& like, std::int64_t trials, double probability);
/// Integers in [low, high), which cannot be empty.
Variable random_integers(const Like& like, const Operand& low, const Operand& high);

/// An i64 index into the last axis, with the probabilities softmax(logits).
Variable random_categorical(const Input& logits);
/// A block of these sizes from a random offset in the last axes of x.
Variable random_crop(const Input& x, const Integers& sizes);

/// In training runs, zeroes each element with probability `rate` and scales up the others to keep
/// the mean. In other runs it is x. The rate must be from 0 to 1.
Variable dropout(const Input& x, double rate);

}  // namespace gradgraph

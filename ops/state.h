// Ops that change parameters, or depend on whether a run trains.
//
// Every op in a run reads the values that parameters had when it began. Changes are committed
// together at its end, and only if nothing failed.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

/// `value`. A run that computes it also stores it in the parameter. If `value` is a scatter into
/// that parameter, and the run reads the old value no later, the CPU writes only those rows.
Variable assign(const Input& parameter, const Input& value);
/// `value`. A training run that computes it also moves `average` toward it by the fraction `rate`.
/// Several may update one average in a run, in the order they were made.
Variable track_average(const Input& average, const Input& value, double rate);
/// `x`. A run that computes it also executes the assignments and checks behind `effects`.
Variable with_effects(const Input& x, ListView<Variable> effects);
/// `x`. The run fails, naming `what`, if an element is NaN or infinite.
Variable check_finite(const Input& x, std::string_view what);
/// One or the other by the run's mode. They must have one dtype, and shapes that broadcast.
Variable if_training(const Operand& in_training, const Operand& in_inference);

}  // namespace gradgraph

// All of gradgraph.
#pragma once

#include <concepts>
#include <iosfwd>

#include "autodiff/derivatives.h"
#include "autodiff/gradients.h"
#include "autodiff/random_gamma.h"
#include "autodiff/root.h"
#include "autodiff/vmap.h"
#include "base/error.h"
#include "executor/cancel_scope.h"
#include "executor/executor.h"
#include "graph/editing.h"
#include "graph/graph.h"
#include "graph/printing.h"
#include "graph/replace_uses.h"
#include "graph/tensor_printing.h"
#include "ops/ops.h"
#include "proto/file.h"
#include "samediff/op_factory.h"
#include "training/training.h"
#include "weights/lora.h"
#include "weights/weights.h"

namespace gradgraph {

template <class T, class... Types>
concept OneOf = (std::same_as<T, Types> || ...);

/// Writes what `to_string` gives. Only exact types match, since numbers convert to a Dim.
template <class Traits,
          OneOf<DType, Dim, Shape, TensorType, Variable, Node, GradientCheck, LbfgsResult,
                LeastSquaresResult, metrics::Classification, metrics::Regression>
              T>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& stream,
                                             const T& value) {
  return stream << to_string(value);
}

namespace metrics {
using gradgraph::operator<<;
}  // namespace metrics

}  // namespace gradgraph

// An LRU cache of the graphs that run calls on tensors. Not installed.
#pragma once

#include "executor/executor.h"
#include "samediff/catalog.h"

namespace gradgraph::samediff {

struct PreparedCall {
  Variables inputs;
  Variables results;
  TensorTypes types;
  Executor executor;
};

/// The graph for this op, these arguments and inputs of these types.
std::shared_ptr<const PreparedCall> get_prepared_call(const Entry& entry,
                                                      std::span<const Tensor> inputs,
                                                      const OpArguments& arguments);

}  // namespace gradgraph::samediff

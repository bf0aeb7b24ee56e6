// Running a graph over a whole data set.
#pragma once

#include "../data/dataset.h"

namespace gradgraph {

struct PredictOptions {
  std::int64_t batch_size = 256;
  ExecutorOptions executor{};
  /// Fills the end of each axis of a result where another batch's result is longer.
  double padding = 0;
};

/// Runs in inference mode, and calls `consume` with the outputs of each batch in the data's order.
/// So the results need not fit in memory, nor have a row for each example.
void predict_batches(ListView<Variable> outputs, const Dataset& data,
                     const std::function<void(const std::vector<Tensor>&)>& consume,
                     const PredictOptions& options = {});

/// The same, with the batches concatenated and padded to the largest size of each axis. Each output
/// must have the examples along its first axis.
std::vector<Tensor> predict_all(ListView<Variable> outputs, const Dataset& data,
                                const PredictOptions& options = {});
/// The same for one output.
Tensor predict(const Variable& output, const Dataset& data, const PredictOptions& options = {});

}  // namespace gradgraph

#include "training/evaluation/predict.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "training/data/batches.h"
#include "training/data/gather_rows.h"

namespace gradgraph {
namespace {

/// Batches of one shape are copied straight into the result. Ragged ones are kept until their
/// largest sizes are known.
class Concatenation {
 public:
  Concatenation(Variable output, std::int64_t row_count)
      : output_(std::move(output)), row_count_(row_count) {}

  void append(const Tensor& batch, std::int64_t batch_size) {
    Integers sizes = batch.shape().sizes();
    if (sizes.empty() || std::exchange(sizes[0], row_count_) != batch_size) {
      fail(ErrorCode::shape_mismatch, output_, " needs a row for each of the batch's ", batch_size,
           " examples, but is ", batch.type());
    }
    if (!uniform_rows_.defined()) {
      uniform_rows_ = Tensor::uninitialized(sizes, batch.dtype());
      max_sizes_ = sizes;
    }
    if (sizes.size() != max_sizes_.size()) {
      fail(ErrorCode::shape_mismatch, "the batches of ", output_,
           " cannot be concatenated: one has rank ", max_sizes_.size(), " and one is ",
           batch.type());
    }
    if (ragged_batches_.empty() && sizes == max_sizes_) {
      Tensor rows = uniform_rows_.rows(uniform_count_, uniform_count_ + batch_size);
      std::copy_n(static_cast<const std::byte*>(batch.data()), batch.byte_count(),
                  static_cast<std::byte*>(rows.mutable_data()));
      uniform_count_ += batch_size;
      return;
    }
    ragged_batches_.push_back(batch);
    for (std::size_t axis = 0; axis < sizes.size(); ++axis)
      max_sizes_[axis] = std::max(max_sizes_[axis], sizes[axis]);
  }

  Tensor get_result(double padding) const {
    if (ragged_batches_.empty()) return uniform_rows_;
    Tensor result = Tensor::full(max_sizes_, padding, uniform_rows_.dtype());
    std::int64_t result_row = 0;
    const auto copy_rows = [&](const Tensor& rows) {
      for (std::int64_t row = 0; row < rows.shape()[0].size(); ++row)
        copy_padded_row(rows, row, result, result_row++);
    };
    copy_rows(uniform_rows_.rows(0, uniform_count_));
    std::ranges::for_each(ragged_batches_, copy_rows);
    return result;
  }

 private:
  Variable output_;
  std::int64_t row_count_;
  Tensor uniform_rows_;
  std::int64_t uniform_count_ = 0;
  std::vector<Tensor> ragged_batches_;
  Integers max_sizes_;
};

/// `consume` also gets the number of examples.
template <class Consume>
void run_batches(ListView<Variable> outputs, const Dataset& data, const PredictOptions& options,
                 const Consume& consume) {
  if (outputs.empty()) return;
  const Executor executor(outputs[0].graph(), options.executor);
  Batches batches(outputs[0].graph(), data, options.batch_size, options.executor);
  batches.start({});
  while (const Feeds* feeds = batches.next())
    consume(executor.run(outputs, *feeds), batches.size());
}

}  // namespace

void predict_batches(ListView<Variable> outputs, const Dataset& data,
                     const std::function<void(const std::vector<Tensor>&)>& consume,
                     const PredictOptions& options) {
  run_batches(outputs, data, options,
              [&](const std::vector<Tensor>& results, std::int64_t) { consume(results); });
}

std::vector<Tensor> predict_all(ListView<Variable> outputs, const Dataset& data,
                                const PredictOptions& options) {
  std::vector<Concatenation> concatenations;
  for (const Variable& output : outputs) concatenations.emplace_back(output, data.size());
  run_batches(outputs, data, options,
              [&](const std::vector<Tensor>& results, std::int64_t batch_size) {
                for (std::size_t i = 0; i < results.size(); ++i)
                  concatenations[i].append(results[i], batch_size);
              });
  std::vector<Tensor> results;
  for (const Concatenation& concatenation : concatenations)
    results.push_back(concatenation.get_result(options.padding));
  return results;
}

Tensor predict(const Variable& output, const Dataset& data, const PredictOptions& options) {
  return predict_all({output}, data, options)[0];
}

}  // namespace gradgraph

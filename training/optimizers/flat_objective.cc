#include "training/optimizers/flat_objective.h"

#include "autodiff/gradients.h"
#include "graph/ambiguity.h"
#include "graph/editing.h"
#include "graph/graph_data.h"
#include "training/validation.h"

namespace gradgraph {

FlatObjective::FlatObjective(const Input& loss, Feeds feeds, const ObjectiveOptions& options)
    : parameters_(options.parameters),
      feeds_(std::move(feeds)),
      executor_options_(options.executor),
      executor_(loss.graph(), options.executor) {
  require_one_number("the loss", loss);
  if (parameters_.empty()) {
    std::ranges::copy_if(dependencies({loss}), std::back_inserter(parameters_),
                         &Variable::is_trainable);
    require_unambiguous(parameters_);
  }
  if (parameters_.empty())
    fail(ErrorCode::not_differentiable, "the loss ", loss, " depends on no trainable parameter");
  for (const Variable& parameter : parameters_) {
    if (!parameter.is_trainable())
      fail(ErrorCode::invalid_argument, parameter, " is not a trainable parameter");
    if (std::ranges::count_if(parameters_, [&](const Variable& v) { return v.is(parameter); }) > 1)
      fail(ErrorCode::invalid_argument, parameter, " is listed twice");
    size_ += parameter.shape().element_count();
  }
  fetches_ = gradients(loss, parameters_);
  fetches_.push_back(loss);
}

void FlatObjective::check_size(std::size_t size) const {
  if (size != size_)
    fail(ErrorCode::shape_mismatch, "the parameters have ", size_, " elements, not ", size);
}

std::vector<double> FlatObjective::values() const {
  std::vector<double> values;
  for (const Variable& parameter : parameters_)
    std::ranges::copy(parameter.value().to_vector<double>(), std::back_inserter(values));
  return values;
}

void FlatObjective::set_values(std::span<const double> values) const {
  check_size(values.size());
  std::vector<Tensor> tensors;
  for (const Variable& parameter : parameters_) {
    const std::span part = values.first(parameter.shape().element_count());
    tensors.push_back(Tensor::borrow(part, parameter.shape()).cast(parameter.dtype()));
    values = values.subspan(part.size());
  }
  const absl::MutexLock lock(GraphData::of(parameters_[0]).parameters.get_mutex());
  for (std::size_t i = 0; i < tensors.size(); ++i) overwrite_parameter(parameters_[i], tensors[i]);
}

double FlatObjective::operator()(std::span<const double> values, std::span<double> gradient) const {
  check_size(gradient.size());
  set_values(values);
  const std::vector<Tensor> results = executor_.run(fetches_, feeds_);
  auto next = gradient.begin();
  for (const Tensor& result : std::span(results).first(parameters_.size()))
    next = std::ranges::copy(result.to_vector<double>(), next).out;
  return results.back().item<double>();
}

}  // namespace gradgraph

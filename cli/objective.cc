#include "cli/objective.h"

#include <cmath>
#include <numeric>

#include "base/fail.h"
#include "cli/arrays.h"
#include "graph/main_outputs.h"
#include "graph/pairs.h"
#include "graph/transient.h"

namespace gradgraph::cli {
namespace {

/// The label of padding, by PyTorch's convention.
constexpr std::int64_t ignored_label = -100;

/// Feeds `array` to "<value>/<role>". A model that was trained here before has that already.
Variable add_label_placeholder(Feeds& data, const Binding& binding, const Tensor& array,
                               std::string_view role, DType dtype) {
  Graph graph = binding.variable.graph();
  const std::string name =
      absl::StrCat(binding.variable.has_name() ? binding.variable.name() : "output", "/", role);
  const Variable placeholder =
      graph.contains(name) ? graph[name]
                           : graph.placeholder(name, dtype, std::vector<Dim>(array.shape().rank()));
  data.push_back(make_feed(Binding{placeholder, binding.file}, array));
  return placeholder;
}

bool is_one_per_example(const Shape& shape) {
  return shape.has_rank() && (shape.rank() == 1 || (shape.rank() == 2 && shape[1].size() == 1));
}

/// Arrays of [n] and of [n, 1] both match a value with one element per example.
Tensor read_labels(const Binding& binding, const std::vector<TensorType>& table_types,
                   const CsvFormat& format) {
  Tensor array = read_array(binding, table_types, format);
  const Shape& shape = binding.variable.shape();
  if (!is_one_per_example(shape) || !is_one_per_example(array.shape())) return array;
  return array.reshaped(shape.rank() == 1 ? Shape{array.shape()[0]} : Shape{array.shape()[0], 1});
}

/// Whether any label is `ignored_label`. Throws if another is not a probability where one is
/// needed.
bool validate_labels(const Binding& binding, const Tensor& array, bool is_binary, bool are_soft) {
  const bool may_ignore = is_binary || !are_soft;
  bool has_ignored = false;
  for_each_pair(array, array, [&](double label, double) {
    if (may_ignore && label == ignored_label) {
      has_ignored = true;
    } else if ((is_binary || are_soft) && (std::isnan(label) || label < 0 || label > 1)) {
      fail(ErrorCode::out_of_range, "--labels: '", binding.file.path.string(), "' has the label ",
           label, ", but ",
           is_binary ? "a single logit takes the classes 0 and 1, or probabilities between them"
                     : "labels of the logits' shape must be probabilities in [0, 1]");
    }
  });
  return has_ignored;
}

/// Class indices, which lack the logits' last axis, and then probabilities.
std::vector<TensorType> get_label_types(const Variable& logits, bool is_binary) {
  if (is_binary) return {logits.type()};
  const Shape& shape = logits.shape();
  const std::vector<Dim> dims = shape.has_rank() && shape.rank() > 0
                                    ? std::vector(shape.dims().begin(), shape.dims().end() - 1)
                                    : std::vector<Dim>(1);
  return {TensorType{DType::i64, dims}, logits.type()};
}

Variable add_cross_entropy(Feeds& data, const Binding& binding, const CsvFormat& format) {
  const Variable& logits = binding.variable;
  const Shape shape = logits.shape();
  const bool is_binary = is_one_per_example(shape) || (shape.has_rank() && shape.rank() > 0 &&
                                                       shape[shape.rank() - 1].size() == 1);
  const Tensor array = read_labels(binding, get_label_types(logits, is_binary), format);
  const bool are_soft =
      shape.has_rank() ? array.shape().rank() == shape.rank() : is_floating(array.dtype());
  const Variable labels =
      are_soft ? add_label_placeholder(data, binding, array, "soft_labels", logits.dtype())
               : add_label_placeholder(data, binding, array, "labels", DType::i64);
  LossOptions options;
  if (validate_labels(binding, array, is_binary, are_soft)) options.ignore_index = ignored_label;
  return is_binary ? sigmoid_cross_entropy(logits, labels, options)
                   : softmax_cross_entropy(logits, labels, options);
}

Variable add_squared_error(Feeds& data, const Binding& binding, const CsvFormat& format) {
  const Variable& value = binding.variable;
  const Tensor array = read_labels(binding, {value.type()}, format);
  return mean_squared_error(value,
                            add_label_placeholder(data, binding, array, "targets", value.dtype()));
}

}  // namespace

Objective build_objective(const Graph& graph, const Arguments& arguments) {
  if (!arguments.has_loss())
    fail(ErrorCode::invalid_argument,
         "a loss is needed: name one with --loss, or give --labels or --targets");
  const Variables outputs = find_main_outputs(graph, optimizer_scope);
  const std::vector<Binding> labels = parse_bindings(graph, arguments.labels, outputs);
  const std::vector<Binding> targets = parse_bindings(graph, arguments.targets, outputs);

  Variables terms;
  if (!arguments.loss.empty()) terms.push_back(graph[arguments.loss]);
  Variables needed = terms;
  for (const Binding& binding : labels) needed.push_back(binding.variable);
  for (const Binding& binding : targets) needed.push_back(binding.variable);
  Feeds data = read_feeds(arguments, needed);

  const TransientScope transient(graph);  // A file that was trained before has this loss already.
  if (!terms.empty() && terms[0].shape() != Shape{}) terms[0] = sum(terms[0]);
  for (const Binding& binding : labels)
    terms.push_back(add_cross_entropy(data, binding, arguments.csv_format));
  for (const Binding& binding : targets)
    terms.push_back(add_squared_error(data, binding, arguments.csv_format));
  return {std::accumulate(terms.begin() + 1, terms.end(), terms[0]), data};
}

}  // namespace gradgraph::cli

#include "cli/arrays.h"

#include <cmath>

#include "base/fail.h"
#include "graph/convert.h"
#include "graph/pairs.h"

namespace gradgraph::cli {
namespace {

bool preserves_values(const Tensor& before, const Tensor& after) {
  const bool may_round = is_floating(before.dtype()) && is_floating(after.dtype());
  bool is_same = true;
  for_each_pair(before, after, [&](double a, double b) {
    is_same &= may_round ? std::isfinite(a) == std::isfinite(b) : a == b;
  });
  return is_same;
}

Binding parse_binding(const Graph& graph, const std::string& text, ListView<Variable> defaults) {
  const std::size_t first = text.find('=');
  if (first == std::string::npos && defaults.size() == 1)
    return {defaults[0], parse_array_file(text)};
  if (first == std::string::npos || text.ends_with('='))
    fail(ErrorCode::invalid_argument, "'", text, "' must have the form NAME=FILE",
         defaults.empty() ? "" : ", for one of ", absl::StrJoin(defaults, ", "));
  std::size_t separator = first;
  while (separator != std::string::npos && !graph.contains(text.substr(0, separator)))
    separator = text.find('=', separator + 1);
  if (separator == std::string::npos) separator = first;
  return {graph[text.substr(0, separator)], parse_array_file(text.substr(separator + 1))};
}

}  // namespace

std::vector<Binding> parse_bindings(const Graph& graph, const std::vector<std::string>& texts,
                                    ListView<Variable> defaults) {
  std::vector<Binding> bindings;
  for (const std::string& text : texts) bindings.push_back(parse_binding(graph, text, defaults));
  return bindings;
}

Feed make_feed(const Binding& input, const Tensor& array) {
  if (array.dtype() == input.variable.dtype()) return {input.variable, array};
  const Tensor converted = array.cast(input.variable.dtype());
  if (!preserves_values(array, converted))
    fail(ErrorCode::dtype_mismatch, "'", input.file.path.string(), "' holds ", array.dtype(),
         " values that do not fit ", input.variable);
  return {input.variable, converted};
}

Feeds read_feeds(const Arguments& arguments, ListView<Variable> targets) {
  const Graph graph = targets[0].graph();
  Variables needed = dependencies(targets);
  std::erase_if(needed, [](const Variable& x) { return x.kind() != VariableKind::placeholder; });
  const std::vector<Binding> inputs = parse_bindings(graph, arguments.inputs, needed);
  const std::string listing = absl::StrJoin(graph.placeholders(), ", ");
  for (const Binding& input : inputs) {
    if (input.variable.kind() != VariableKind::placeholder)
      fail(ErrorCode::invalid_argument, "'", input.variable.name(),
           "' is not an input. The model's inputs are ", listing);
  }
  for (const Variable& placeholder : needed) {
    if (std::ranges::none_of(inputs,
                             [&](const Binding& input) { return input.variable.is(placeholder); }))
      fail(ErrorCode::not_found, "--input ", placeholder.name(),
           "=FILE is missing. The model's inputs are ", listing);
  }
  Feeds feeds;
  for (const Binding& input : inputs)
    feeds.push_back(
        make_feed(input, read_array(input, {input.variable.type()}, arguments.csv_format)));
  return feeds;
}

ZeroFeeds::ZeroFeeds(ListView<Variable> placeholders) {
  for (const Variable& input : placeholders) {
    std::vector<Dim> dims = input.shape().dims();
    std::ranges::replace_if(dims, std::not_fn(&Dim::is_known), 1);
    const Shape shape(dims);
    const auto count = static_cast<std::size_t>(shape.element_count());
    void* zeros = std::calloc(count + 1, size_of(input.dtype()));
    if (zeros == nullptr)
      fail(ErrorCode::out_of_memory, "cannot allocate memory for the input ", input);
    memory_.emplace_back(zeros, std::free);
    feeds_.push_back({input, visit_dtype(input.dtype(), [&]<class T>(T) {
                        return Tensor::borrow(std::span(static_cast<const T*>(zeros), count),
                                              shape);
                      })});
  }
}

}  // namespace gradgraph::cli

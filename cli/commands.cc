#include "cli/commands.h"

#include <absl/strings/str_format.h>

#include <chrono>
#include <iostream>
#include <numeric>

#include "base/fail.h"
#include "cli/arrays.h"
#include "cli/models.h"
#include "cli/objective.h"
#include "cli/train.h"
#include "graph/main_outputs.h"

namespace gradgraph::cli {
namespace {

Variables get_model_outputs(const Graph& graph) {
  Variables outputs = find_main_outputs(graph, optimizer_scope);
  if (outputs.empty()) fail(ErrorCode::not_found, "the model has no declared or named outputs");
  return outputs;
}

/// Also checks the output files, before any work is done.
Variables get_fetches(const std::vector<Binding>& outputs, const Arguments& arguments) {
  require_output_files(outputs, arguments);
  Variables fetches;
  for (const Binding& output : outputs) fetches.push_back(output.variable);
  return fetches;
}

/// Writes to the named files, or to standard output if there are none.
void write_results(const std::vector<Binding>& outputs, ListView<Variable> labels,
                   const std::vector<Tensor>& values) {
  write_arrays(outputs, values);
  for (std::size_t i = 0; outputs.empty() && i < values.size(); ++i)
    std::cout << printable(labels[i].name()) << ": " << to_string(values[i]) << '\n';
}

Variables get_trainable_parameters(const Graph& graph) {
  Variables parameters = graph.parameters();
  std::erase_if(parameters, [](const Variable& parameter) { return !parameter.is_trainable(); });
  return parameters;
}

/// Each element costs two runs of the whole model, so a deep one gets fewer for each variable.
std::int64_t get_check_element_count(std::size_t variables) {
  constexpr std::int64_t total_element_count = 512;
  return std::clamp<std::int64_t>(total_element_count / variables, 2,
                                  GradientCheckOptions{}.most_elements);
}

}  // namespace

int run(const Arguments& arguments) {
  const Graph graph = load_model(arguments);
  const std::vector<Binding> outputs =
      parse_bindings(graph, arguments.outputs, find_main_outputs(graph, optimizer_scope));
  const Variables fetches =
      outputs.empty() ? get_model_outputs(graph) : get_fetches(outputs, arguments);
  const Feeds feeds = read_feeds(arguments, fetches);
  write_results(outputs, fetches,
                arguments.batch_size ? predict_all(fetches, feeds,
                                                   {.batch_size = *arguments.batch_size,
                                                    .executor = arguments.executor})
                                     : Executor(graph, arguments.executor).run(fetches, feeds));
  return 0;
}

int grad(const Arguments& arguments) {
  const Graph graph = load_model(arguments);
  const std::vector<Binding> outputs = parse_bindings(graph, arguments.outputs, {});
  const Variables variables_to_differentiate =
      outputs.empty() ? get_trainable_parameters(graph) : get_fetches(outputs, arguments);
  const auto [loss, feeds] = build_objective(graph, arguments);
  write_results(
      outputs, variables_to_differentiate,
      Executor(graph, arguments.executor).run(gradients(loss, variables_to_differentiate), feeds));
  return 0;
}

int bench(const Arguments& arguments) {
  using Clock = std::chrono::steady_clock;
  const Graph graph = configure_trained_weights(load_model(arguments), arguments);
  const Objective objective =
      arguments.has_loss() ? build_objective(graph, arguments) : Objective{};
  const Variables targets =
      arguments.has_loss() ? Variables{objective.loss} : get_model_outputs(graph);
  Feeds feeds = arguments.has_loss() ? objective.data : read_feeds(arguments, targets);
  for (Feed& feed : feeds) feed.value = feed.value.to(arguments.executor.device);
  const auto measure_microseconds = [](const std::function<void()>& action) {
    const Clock::time_point start = Clock::now();
    action();
    return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
  };
  const Executor executor(graph, arguments.executor);
  std::optional<Trainer> trainer;
  std::vector<Tensor> results;
  const auto step = [&] {
    trainer ? static_cast<void>(trainer->step(feeds)) : executor.run_into(results, targets, feeds);
  };
  const double first = measure_microseconds([&] {
    if (arguments.has_loss()) {
      trainer.emplace(make_trainer(objective.loss, arguments)).step(feeds);
    } else {
      results = executor.run(targets, feeds);
    }
  });

  // The median of batches of about a millisecond, over a second.
  const int steps = static_cast<int>(1000 / std::max(measure_microseconds(step), 0.1)) + 1;
  std::vector<double> times;
  while (times.size() < 5 || std::reduce(times.begin(), times.end()) * steps < 1e6)
    times.push_back(measure_microseconds([&] {
                      for (int i = 0; i < steps; ++i) step();
                    }) /
                    steps);
  std::ranges::sort(times);
  const double median = times[times.size() / 2];
  arguments.json
      ? absl::PrintF("{\"step_us\": %.3f, \"first_step_ms\": %.3f}\n", median, first / 1000)
      : absl::PrintF("%.1f us a step, and %.1f ms for the first\n", median, first / 1000);
  if (arguments.plan)
    std::cerr << (trainer ? trainer->profile(feeds) : executor.profile(targets, feeds)).table();
  return 0;
}

int check(const Arguments& arguments) {
  const Graph graph = load_model(arguments);
  const auto [loss, feeds] = build_objective(graph, arguments);
  Variables checked = dependencies({loss});
  std::erase_if(checked, [](const Variable& x) {
    return !x.is_trainable() && (x.kind() != VariableKind::placeholder || !is_floating(x.dtype()));
  });
  if (checked.empty())
    fail(ErrorCode::not_differentiable, "the loss depends on no parameter and no float input");
  const std::int64_t elements =
      arguments.elements.value_or(get_check_element_count(checked.size()));
  const GradientCheck result = check_gradients(loss, checked, feeds, {.most_elements = elements});
  std::cout << printable(to_string(result)) << ". Up to " << elements
            << " elements of each variable were compared\n";
  return result.passed ? 0 : 1;
}

int convert(const Arguments& arguments) {
  require_model_path(arguments.destination);
  Graph graph = load_model(arguments);
  if (arguments.merge_lora) graph = merge_lora(std::move(graph));
  Variables kept_outputs;
  for (const std::string& name : arguments.kept_outputs) kept_outputs.push_back(graph[name]);
  save_model(kept_outputs.empty() ? graph : extract(kept_outputs), arguments.destination);
  return 0;
}

int inspect(const Arguments& arguments) {
  const Graph graph = load_model(arguments);
  if (!arguments.plan) {
    std::cout << (arguments.dot ? to_dot(graph) : summary(graph));
    return 0;
  }
  const Variables outputs = get_model_outputs(graph);
  const ZeroFeeds zero_feeds(arguments.inputs.empty() ? graph.placeholders() : Variables());
  const Feeds feeds =
      arguments.inputs.empty() ? zero_feeds.feeds() : read_feeds(arguments, outputs);
  std::cout << Executor(graph, arguments.executor).plan(outputs, feeds).text;
  return 0;
}

// The names and descriptions are our own, and hold nothing that JSON must escape.
int ops(const Arguments& arguments) {
  const auto count = [](Count each) {
    return absl::StrFormat(
        R"({"least": %d, "most": %s})", each.least,
        each.most == DifferentialFunction::any_number ? "null" : absl::StrCat(each.most));
  };
  std::vector<std::string> lines;
  for (const OpDescriptor& op : op_descriptors()) {
    const std::string aliases =
        op.aliases.empty() ? "" : absl::StrCat("\"", absl::StrJoin(op.aliases, "\", \""), "\"");
    lines.push_back(
        !arguments.json
            ? absl::StrFormat("%-34s %-19s %s", op.name, to_string(op.type), op.arguments)
            : absl::StrFormat(
                  R"(  {"name": "%s", "aliases": [%s], "hash": %d, "type": "%s", "inputs": %s, "outputs": %s, )"
                  R"("integers": %s, "floats": %s, "flags": %s, "in_place": %v, "arguments": "%s"})",
                  op.name, aliases, op.hash, to_string(op.type), count(op.inputs),
                  count(op.outputs), count(op.integers), count(op.floats), count(op.flags),
                  op.in_place, op.arguments));
  }
  std::cout << (arguments.json ? "[\n" + absl::StrJoin(lines, ",\n") + "\n]"
                               : absl::StrJoin(lines, "\n"))
            << '\n';
  return 0;
}

}  // namespace gradgraph::cli

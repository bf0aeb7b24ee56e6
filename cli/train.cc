#include "cli/train.h"

#include <absl/strings/str_format.h>

#include <csignal>
#include <iostream>
#include <map>

#include "base/fail.h"
#include "cli/models.h"
#include "cli/objective.h"
#include "cli/ranks.h"
#include "cli/signals.h"
#include "graph/graph_data.h"
#include "graph/names.h"
#include "weights/globs.h"

namespace gradgraph::cli {
namespace {

using MakeOptimizer = Optimizer (*)(std::optional<double> learning_rate);

template <class... Rules>
std::map<std::string, MakeOptimizer> make_optimizer_table() {
  return {{std::string(Rules::name), [](std::optional<double> rate) {
             return Optimizer(rate ? Rules{.learning_rate = *rate} : Rules{});
           }}...};
}

const std::map<std::string, MakeOptimizer>& get_optimizer_table() {
  static const auto all =
      make_optimizer_table<Sgd, Momentum, Nesterov, Adam, AdamW, AmsGrad, AdaMax, Nadam, AdaBelief,
                           AdaGrad, AdaDelta, RmsProp>();
  return all;
}

bool adds_adapters(const Arguments& arguments) {
  return !arguments.lora_globs.empty() || arguments.adapter;
}

/// Empty for the default, which is all trainable parameters.
Variables select_parameters(const Graph& graph, const Arguments& arguments) {
  if (arguments.parameter_globs.empty()) return {};
  Variables trainable = graph.parameters();
  std::erase_if(trainable, std::not_fn(&Variable::is_trainable));
  Variables selected = filter_by_globs(trainable, arguments.parameter_globs,
                                       "trainable parameter ('gradgraph inspect' lists them)");
  if (adds_adapters(arguments)) {
    std::ranges::copy_if(get_lora_parameters(graph), std::back_inserter(selected),
                         &Variable::is_trainable);
  }
  return selected;
}

/// Adding adapters renumbers the unnamed variables, so "%12" would select another value.
void require_named_loss_terms(const Arguments& arguments) {
  for (const auto& terms : {std::vector{arguments.loss}, arguments.labels, arguments.targets}) {
    for (const std::string& term : terms) {
      if (term.starts_with(unnamed_prefix))
        fail(ErrorCode::invalid_argument, "--lora needs a named value, got '", term, "'");
    }
  }
}

/// The seed gives the order of the examples and the random draws.
void reseed(const Graph& graph, std::uint64_t seed) {
  GraphData& data = GraphData::of(graph);
  data.seed = seed;
  for (NodeData& node : data.nodes) {
    if (node.function->name == "draw") node.attributes[0] = static_cast<std::int64_t>(seed);
  }
}

/// Rank 0 saves and reports errors, unless it has timed out. `ranks` is null in one process.
bool is_saving_rank(const Ranks* ranks) {
  return ranks == nullptr || ranks->rank() == ranks->get_lowest_reachable_rank();
}

/// `ranks` is null in one process.
int train_on_ranks(const std::shared_ptr<Ranks>& ranks, const Arguments& arguments) {
  if (is_saving_rank(ranks.get())) require_model_path(arguments.destination);
  Graph graph = load_model(arguments);
  if (arguments.seed) reseed(graph, *arguments.seed);
  graph = configure_trained_weights(std::move(graph), arguments);
  const auto [loss, data] = build_objective(graph, arguments);
  require_model_format(graph, arguments.destination);
  Trainer trainer = make_trainer(loss, arguments, ranks);

  install_signal_handlers(ranks != nullptr);
  std::optional<TerminationWatcher> watcher;
  if (ranks) watcher.emplace(*ranks, arguments.destination);
  const Listener stopper{
      .after_batch = [](FitStatus& status) { status.is_stopping |= get_received_signal() != 0; }};
  FitOptions options{.epochs = arguments.epochs, .listeners = {stopper}};
  if (arguments.batch_size) options.batch_size = *arguments.batch_size;
  const std::int64_t initial_step_count = trainer.steps_done();
  History history;
  bool has_begun_save = false;
  const auto save_once = [&] {
    if (is_saving_rank(ranks.get()) && !std::exchange(has_begun_save, true))
      save_model(graph, arguments.destination);
  };
  bool is_interrupted = true;
  try {
    {
      std::optional<CancelScope> cancel_scope;
      if (watcher) cancel_scope.emplace(CancelOptions{.stop = watcher->get_stop_token()});
      history = trainer.fit(data, options);
    }
    const auto finish = [&] {
      const bool has_signal = get_received_signal() != 0;
      save_once();
      return has_signal;
    };
    is_interrupted = ranks ? ranks->any(finish) : finish();
  } catch (const Error& error) {
    // The step that failed has changed nothing.
    if (error.code() != ErrorCode::cancelled) {
      if (!is_saving_rank(ranks.get()) || has_begun_save ||
          trainer.steps_done() == initial_step_count)
        throw;
      save_once();
      fail(error.code(), error.what(), ". The state before this batch was saved to '",
           arguments.destination, "'",
           ranks && ranks->rank() != 0 ? absl::StrCat(" by rank ", ranks->rank()) : "");
    }
    save_once();
  }
  if (!is_saving_rank(ranks.get())) return 0;
  if (!history.losses.empty()) absl::PrintF("loss %.6g\n", history.losses.back());
  if (!is_interrupted) return 0;
  std::cerr << "gradgraph: interrupted; resume training from '" << printable(arguments.destination)
            << "'\n";
  return 128 + (get_received_signal() != 0 ? get_received_signal() : SIGTERM);
}

}  // namespace

std::vector<std::string> get_optimizer_names() {
  std::vector<std::string> names;
  for (const auto& [name, make] : get_optimizer_table()) names.push_back(name);
  return names;
}

Graph configure_trained_weights(Graph graph, const Arguments& arguments) {
  if (!arguments.lora_globs.empty()) {
    require_named_loss_terms(arguments);
    graph = add_lora(std::move(graph), arguments.lora_globs, arguments.lora);
  }
  if (adds_adapters(arguments)) unfreeze(match_weights(graph, arguments.parameter_globs));
  freeze(match_weights(graph, arguments.freeze_globs));
  unfreeze(match_weights(graph, arguments.unfreeze_globs));
  return graph;
}

Trainer make_trainer(const Variable& loss, const Arguments& arguments,
                     const std::shared_ptr<Ranks>& ranks) {
  ExecutorOptions executor = arguments.executor;
  executor.ranks = ranks;
  return {loss,
          get_optimizer_table().at(arguments.optimizer)(arguments.learning_rate),
          {.parameters = select_parameters(loss.graph(), arguments), .executor = executor}};
}

int train(const Arguments& arguments) {
  if (!arguments.distributed) return train_on_ranks(nullptr, arguments);
  const std::shared_ptr<Ranks> ranks = initialize_mpi(arguments.argv);
  int status = 1;
  try {
    // This forwards any rank's error to rank 0, which alone reports it.
    ranks->any([&] { return (status = train_on_ranks(ranks, arguments)) != 0; });
  } catch (const std::exception&) {
    if (status > 128) return status;  // It was interrupted, and has reported that.
    if (is_saving_rank(ranks.get())) throw;
    return 1;
  }
  return status;
}

}  // namespace gradgraph::cli

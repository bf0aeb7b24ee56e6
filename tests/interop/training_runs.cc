// Our side of training_runs.py: usage is `training_runs MODEL MODE DIRECTORY`.
//
// It reads each input and initial parameter from DIRECTORY/<name>.npy, trains, and writes the
// parameters and the validation losses to DIRECTORY/trained.<name>.npy, the parameters' moving
// averages to DIRECTORY/averaged.<name>.npy, and event files to DIRECTORY/events. A slash in a name
// is a dot there. If MODE is "resumed", the run is saved and loaded again after every batch.

#include <gradgraph/gradgraph.h>

#include <iostream>
#include <map>

namespace {

namespace gg = gradgraph;
namespace layers = gg::layers;
using gg::DType;
using gg::Variable;

constexpr std::int64_t epoch_count = 4;
constexpr std::int64_t batch_size = 4;
constexpr double ema_decay = 0.8;

/// A table that is also the head, a layer that is applied twice, and padded labels.
void build_tied(gg::Graph& graph) {
  const Variable tokens = graph.placeholder("tokens", DType::i64, {"batch", 5});
  const Variable labels = graph.placeholder("labels", DType::i64, {"batch", 5});
  Variable hidden = layers::embedding("embedding", tokens, 7, 4, {.dtype = DType::f64});
  const layers::SharedWeights sharing;
  for (int depth = 0; depth < 2; ++depth) hidden = gg::tanh(layers::dense("shared", hidden, 4));
  const Variable logits = gg::matmul(hidden, gg::transpose(graph["embedding/table"]));
  gg::Trainer(
      gg::softmax_cross_entropy(logits, labels, {.label_smoothing = 0.1, .ignore_index = -100}),
      gg::AdamW{gg::schedule::cosine(0.05, 8)}, {.accumulate = 2, .ema_decay = ema_decay});
}

/// A frozen batch norm between trained layers, and a trained one after it.
void build_frozen(gg::Graph& graph) {
  const Variable x = graph.placeholder("x", DType::f64, {"batch", 3});
  const Variable targets = graph.placeholder("targets", DType::f64, {"batch", 2});
  const Variable trunk = gg::tanh(layers::batch_norm("frozen", layers::dense("trunk", x, 4)));
  const Variable outputs = layers::dense("head", layers::batch_norm("norm", trunk), 2);
  gg::freeze(gg::weights_of(graph, "frozen"));
  gg::Trainer(gg::mean_squared_error(outputs, targets), gg::Momentum{0.05},
              {.clip_value = 0.5, .ema_decay = ema_decay});
}

/// A masked mean, a plain mean and a penalty, which accumulate with different denominators.
void build_masked(gg::Graph& graph) {
  const Variable x = graph.placeholder("x", DType::f64, {"batch", 3});
  const Variable targets = graph.placeholder("targets", DType::f64, {"batch", 2});
  const Variable mask = graph.placeholder("mask", DType::f64, {"batch", 2});
  const Variable outputs = layers::dense("head", x, 2);
  gg::Trainer(
      gg::huber_loss(outputs, targets, 1, {gg::Reduction::weighted_mean, mask}), gg::Adam{0.05},
      {.extra_losses = {gg::mean(gg::square(outputs)), 0.1 * gg::l2_loss(graph["head/weights"])},
       .accumulate = 3,
       .ema_decay = ema_decay});
}

std::string get_file_name(const Variable& variable) {
  std::string name = variable.name();
  std::ranges::replace(name, '/', '.');
  return name + ".npy";
}

gg::Variables get_model_parameters(const gg::Graph& graph) {
  gg::Variables parameters = graph.parameters();
  std::erase_if(parameters,
                [](const Variable& x) { return x.name().starts_with(gg::optimizer_scope); });
  return parameters;
}

void train(gg::Graph graph, bool is_interrupted, const std::filesystem::path& directory) {
  for (const Variable& parameter : get_model_parameters(graph))
    parameter.set_value(gg::load_npy(directory / get_file_name(parameter)));
  while (std::ssize(gg::Trainer::resume(graph).history().losses) < epoch_count) {
    gg::Feeds data;
    for (const Variable& input : graph.placeholders())
      data.push_back({input, gg::load_npy(directory / get_file_name(input))});
    gg::FitOptions options{.batch_size = batch_size,
                           .shuffle = false,
                           .until_epoch = epoch_count,
                           .validation = data,
                           .listeners = {gg::tensorboard(directory / "events", {.every_steps = 2})},
                           .progress = gg::Progress::silent};
    if (is_interrupted) options.listeners.push_back({.after_batch = &gg::FitStatus::stop});
    gg::Trainer::resume(graph).fit(data, options);
    gg::save(graph, directory / "run.gg");
    graph = gg::load(directory / "run.gg");
  }
  for (const Variable& parameter : get_model_parameters(graph))
    gg::save_npy(parameter.value(), directory / ("trained." + get_file_name(parameter)));
  gg::save_npy(gg::Tensor::from(gg::Trainer::resume(graph).history()["validation_loss"]),
               directory / "trained.validation_loss.npy");
  const gg::EmaScope averages(gg::Trainer::resume(graph));
  for (const Variable& parameter : get_model_parameters(graph))
    gg::save_npy(parameter.value(), directory / ("averaged." + get_file_name(parameter)));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: training_runs MODEL MODE DIRECTORY");
  const std::map<std::string, void (*)(gg::Graph&)> builders{
      {"tied", build_tied}, {"frozen", build_frozen}, {"masked", build_masked}};
  gg::Graph graph;
  builders.at(argv[1])(graph);
  train(graph, std::string_view(argv[2]) == "resumed", argv[3]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

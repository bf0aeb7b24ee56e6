#include "finetune.h"

#include <gradgraph/onnx.h>

#include <fstream>

namespace image_classifier {
namespace {

/// A head that starts from zero needs far larger steps than the pretrained weights do.
constexpr double head_learning_rate = 3e-3;

/// The input of a classifier's last matmul, or the output of a model without a head.
gg::Variable find_features(const gg::Graph& graph) {
  gg::Variable output = graph.outputs().at(0);
  if (output.shape().rank() > 2) return output;
  gg::Variable features;
  for (const gg::Variable& variable : gg::dependencies({output})) {
    const std::optional<gg::Node> node = variable.producer();
    if (node && node->function->name == "matmul") features = node->inputs[0];
  }
  if (!features.defined() || output.shape().rank() != 2) {
    throw std::runtime_error(
        "the model has no classifier head: pass --features, with a name from 'gradgraph inspect'");
  }
  return features;
}

/// [batch, width], from a feature map, or from a transformer's class token.
gg::Variable pool_features(const gg::Variable& features) {
  if (features.shape().rank() == 4) return gg::mean(features, {2, 3});
  if (features.shape().rank() == 3)
    return gg::gather(features, features.graph().constant(gg::Tensor::scalar(0)), 1);
  return features;
}

gg::Graph load_model(const FinetuneOptions& options, std::int64_t class_count) {
  const gg::Graph pretrained = gg::load_onnx(options.model);
  const gg::Variable features =
      options.features.empty() ? find_features(pretrained) : pretrained[options.features];
  // Extracting drops the old head, with its names.
  const gg::Graph graph = gg::extract({features});
  const gg::Variables inputs = graph.placeholders();
  if (inputs.size() != 1 || !compatible(inputs[0].shape(), {-1, 3, -1, -1}) ||
      inputs[0].shape()[0].is_known())
    throw std::runtime_error(
        "the model must have one input of [batch, 3, height, width], with a dynamic batch size");
  const gg::Variable logits = gg::layers::dense("class_logits", pool_features(graph.outputs()[0]),
                                                class_count, {.initializer = gg::init::zeros()});
  return gg::extract({logits});
}

}  // namespace

gg::metrics::Classification finetune(const FinetuneOptions& options, std::ostream& log) {
  const ImageDirectory directory = scan_directory(options.image_directory, log);
  gg::Graph graph = load_model(options, std::ssize(directory.class_names));
  std::filesystem::create_directories(options.output_directory);
  const gg::Variable images = graph.placeholders()[0];
  const gg::Variable logits = graph.outputs()[0];
  const gg::Variable labels = graph.placeholder("class_labels", gg::DType::i64, {-1});
  const gg::Variable loss = gg::softmax_cross_entropy(logits, labels);
  const gg::Variable accuracy = gg::metrics::accuracy(logits, labels).named("accuracy");

  const gg::Dim height = images.shape()[2];
  const int side = height.is_known() ? static_cast<int>(height.size()) : options.image_size;
  // Both splits have one seed, so they divide the examples in the same way.
  const auto split_examples = [&](bool augments) {
    const auto load_batch = [&, augments](const gg::BatchRequest& request) {
      gg::Integers batch_labels;
      for (const std::int64_t example : request.examples)
        batch_labels.push_back(directory.labels[example]);
      const auto seed = augments ? std::optional(request.seed) : std::nullopt;
      return gg::Feeds{{images, load_images(directory, request.examples, side, seed)},
                       {labels, gg::Tensor::from(batch_labels)}};
    };
    return gg::Dataset(std::ssize(directory.paths), load_batch, {.prefetch = 2})
        .split(options.validation_fraction);
  };
  const gg::Dataset train = split_examples(true).first;
  const gg::Dataset validation = split_examples(false).second;
  log << directory.class_names.size() << " classes, " << train.size() << " images to train on and "
      << validation.size() << " to validate on\n";

  gg::FitOptions fit{.epochs = options.head_epochs,
                     .batch_size = options.batch_size,
                     .validation = validation,
                     .metrics = {accuracy},
                     .log = &log};
  gg::History history;
  if (options.head_epochs > 0) {
    log << "training the head\n";
    history = gg::Trainer(loss, gg::Adam{.learning_rate = head_learning_rate},
                          {.parameters = gg::weights_of(graph, "class_logits")})
                  .fit(train, fit);
  }
  if (options.epochs > 0) {
    log << "training all weights\n";
    fit.epochs = options.epochs;
    const std::int64_t steps = options.epochs * ((train.size() - 1) / options.batch_size + 1);
    const gg::Schedule rate =
        gg::schedule::warm_up(steps / 5 + 1, gg::schedule::cosine(options.learning_rate, steps));
    history = gg::Trainer(loss, gg::AdamW{.learning_rate = rate}).fit(train, fit);
  }

  const gg::Graph model = gg::extract({logits});
  gg::save_onnx(model, options.output_directory / "model.onnx");
  std::ofstream names(options.output_directory / "classes.txt");
  for (const std::string& name : directory.class_names) names << gg::printable(name) << '\n';
  if (!names.flush()) throw std::runtime_error("cannot write classes.txt");
  gg::metrics::Classification result = gg::metrics::classification(
      gg::softmax(logits), labels, validation, {}, {.batch_size = options.batch_size});
  gg::save_report({.title = options.image_directory,
                   .history = history,
                   .classification = result,
                   .class_names = directory.class_names},
                  options.output_directory / "report.html");
  log << "on the validation images:\n" << to_string(result, directory.class_names);
  return result;
}

}  // namespace image_classifier

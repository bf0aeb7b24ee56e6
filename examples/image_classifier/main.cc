// Fine-tunes a pretrained image model on a directory of JPEG files. See docs/image-classifier.md.

#include <CLI/CLI.hpp>

#include <iostream>

#include "finetune.h"

int main(int argc, char** argv) try {
  image_classifier::FinetuneOptions options;
  CLI::App app("Fine-tunes a pretrained ONNX model to classify JPEG images.", "image_classifier");
  app.add_option("MODEL", options.model, "An .onnx file that takes [batch, 3, height, width]")
      ->required();
  app.add_option("IMAGE_DIRECTORY", options.image_directory, "A subdirectory for each class")
      ->required()
      ->check(CLI::ExistingDirectory);
  app.add_option("OUTPUT_DIRECTORY", options.output_directory,
                 "For model.onnx, classes.txt and report.html")
      ->required();
  app.add_option("--features", options.features,
                 "The value that the new head reads. The default is the input of the old head");
  app.option_defaults()->always_capture_default();
  app.add_option("--image-size", options.image_size, "If the model's is dynamic")
      ->check(CLI::Range(1, 8192));
  app.add_option("--head-epochs", options.head_epochs, "Epochs that train only the new head")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--epochs", options.epochs, "Epochs that then train all weights")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--batch-size", options.batch_size)->check(CLI::PositiveNumber);
  app.add_option("--learning-rate", options.learning_rate, "The peak, when all weights train");
  app.add_option("--validation-fraction", options.validation_fraction);
  CLI11_PARSE(app, argc, argv);
  image_classifier::finetune(options, std::cout);
} catch (const std::exception& error) {
  std::cerr << "image_classifier: " << gradgraph::printable(error.what()) << '\n';
  return 1;
}

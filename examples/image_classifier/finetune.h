// Fine-tuning a pretrained ONNX model to classify a directory of images.
#pragma once

#include "image_directory.h"

namespace image_classifier {

struct FinetuneOptions {
  std::filesystem::path model;
  std::filesystem::path image_directory;
  std::filesystem::path output_directory;
  /// The name of the value that the new head reads. The default is the input of the old head.
  std::string features{};
  /// For a model whose image size is dynamic.
  int image_size = 224;
  int head_epochs = 1;
  int epochs = 2;
  int batch_size = 16;
  double learning_rate = 1e-4;
  double validation_fraction = 0.2;
};

/// Trains a new head, and then all weights. Writes model.onnx, classes.txt and report.html, and
/// returns the metrics of the validation images.
gg::metrics::Classification finetune(const FinetuneOptions& options, std::ostream& log);

}  // namespace image_classifier

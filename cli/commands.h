// What each subcommand does. Results go to standard output, and progress to standard error.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "executor/executor.h"
#include "training/data/csv.h"
#include "weights/lora.h"

namespace gradgraph::cli {

struct Arguments {
  /// The arguments of `main`.
  char** argv = nullptr;
  std::string model;
  std::optional<std::string> weights;
  /// Each is PREFIX=STORED_PREFIX.
  std::vector<std::string> weight_prefixes;
  std::vector<std::string> allow_missing;
  std::vector<std::string> allow_unexpected;
  std::optional<std::string> adapter;
  std::vector<std::string> inputs;
  /// Those of --output or of --wrt.
  std::vector<std::string> outputs;
  CsvFormat csv_format;
  std::string loss;
  std::vector<std::string> labels;
  std::vector<std::string> targets;
  std::string optimizer = "adam";
  std::optional<double> learning_rate;
  std::vector<std::string> parameter_globs;
  std::vector<std::string> freeze_globs;
  std::vector<std::string> unfreeze_globs;
  std::vector<std::string> lora_globs;
  LoraOptions lora;
  int epochs = 1;
  std::optional<std::int64_t> batch_size;
  std::optional<std::int64_t> elements;
  std::optional<std::uint64_t> seed;
  std::string destination;
  std::vector<std::string> kept_outputs;
  bool follow_run_mode = false;
  bool merge_lora = false;
  bool distributed = false;
  bool json = false;
  bool dot = false;
  bool plan = false;
  /// From --device and --mixed-precision.
  ExecutorOptions executor;

  bool has_loss() const { return !loss.empty() || !labels.empty() || !targets.empty(); }
};

/// Each returns the exit status.
int run(const Arguments& arguments);
int grad(const Arguments& arguments);
int train(const Arguments& arguments);
int bench(const Arguments& arguments);
int check(const Arguments& arguments);
int convert(const Arguments& arguments);
int inspect(const Arguments& arguments);
int ops(const Arguments& arguments);

std::vector<std::string> get_optimizer_names();

}  // namespace gradgraph::cli

// Times each feature once, through C++ and through the command, on a small model and data set and
// with ten times the layers, the weights or the examples. It exposes superlinear costs.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <gradgraph/gradgraph.h>
#include <gradgraph/onnx.h>

#include <iostream>
#include <map>

#include "timing.h"

namespace {

namespace gg = gradgraph;

struct Size {
  int layers = 10;
  int width = 100;
  int examples = 10'000;
};

constexpr int classes = 10;

/// A row for each feature, in the order of their first use, and a column for each size.
class Table {
 public:
  void time(const std::string& feature, const std::function<void()>& action) {
    const bench::Stopwatch watch;
    action();
    const double milliseconds = 1000 * watch.seconds();
    if (!rows_.contains(feature)) features_.push_back(feature);
    absl::StrAppendFormat(&rows_[feature], " %12.2f", milliseconds);
  }

  void print() const {
    absl::PrintF("%-26s %12s %12s %12s %12s\n", "ms", "small", "10x layers", "10x weights",
                 "10x examples");
    for (const std::string& feature : features_)
      absl::PrintF("%-26s%s\n", feature, rows_.at(feature));
  }

 private:
  std::vector<std::string> features_;
  std::map<std::string, std::string> rows_;
};

gg::Graph build_residual_network(const Size& size) {
  gg::Graph graph;
  gg::Variable hidden = graph.placeholder("x", gg::DType::f32, {"batch", size.width});
  for (int layer = 0; layer < size.layers; ++layer)
    hidden += 0.1 * gg::tanh(gg::layers::dense(absl::StrCat("layer", layer), hidden, size.width));
  const gg::Variable labels = graph.placeholder("y", gg::DType::i64, {"batch"});
  gg::softmax_cross_entropy(gg::layers::dense("logits", hidden, classes), labels).named("loss");
  return graph;
}

/// Also leaves the files that `time_command` reads.
void time_library(Table& table, const Size& size) {
  gg::Graph graph;
  table.time("build", [&] { graph = build_residual_network(size); });
  const gg::Variable x = graph["x"];
  const gg::Variable y = graph["y"];
  const gg::Variable logits = graph["logits"];
  const gg::Variable loss = graph["loss"];
  const gg::Variables weights = graph.parameters();
  const gg::Tensor inputs = gg::init::normal()({gg::DType::f32, {size.examples, size.width}}, 1);
  const gg::Tensor labels =
      gg::init::uniform(0, classes - 0.01)({gg::DType::f32, {size.examples}}, 2).cast(y.dtype());
  const gg::Dataset data{{x, inputs}, {y, labels}};
  const gg::Feeds batch = data.first(4);
  gg::save_npy(inputs.rows(0, 4), "x4.npy");
  gg::save_npy(labels.rows(0, 4), "y4.npy");
  gg::save_npy(inputs.cast(gg::DType::f64), "x_f64.npy");
  gg::save_npy(labels, "y.npy");

  table.time("save_npy", [&] { gg::save_npy(inputs, "x.npy"); });
  table.time("load_npy", [&] { gg::load_npy("x.npy"); });
  for (const std::string file : {"model.gg", "model.txtpb"}) {
    table.time("save " + file, [&] { gg::save(graph, file); });
    table.time("load " + file, [&] { gg::load(file); });
  }
  table.time("save_onnx", [&] { gg::save_onnx(graph, "model.onnx"); });
  table.time("load_onnx", [&] { gg::load_onnx("model.onnx"); });
  table.time("summary", [&] { gg::summary(graph); });
  table.time("to_dot", [&] { gg::to_dot(graph); });
  table.time("clone", [&] { graph.clone(); });
  table.time("extract", [&] { gg::extract({logits}); });
  table.time("with_float_type", [&] { gg::with_float_type(graph, gg::DType::f64); });
  table.time("check_gradients", [&] { gg::check_gradients(loss, {weights[0]}, batch); });

  gg::Variables found;
  const gg::Executor executor(graph);
  table.time("gradients", [&] { found = gg::gradients(loss, weights); });
  table.time("plan", [&] { executor.plan(found, batch); });
  table.time("run", [&] { executor.run(found, batch); });
  table.time("jacobian", [&] { gg::eval(gg::jacobian(logits, x), batch); });
  table.time("hessian", [&] { gg::eval(gg::hessian(loss, weights[1]), batch); });
  table.time("per_example_gradients",
             [&] { executor.run(gg::per_example_gradients(loss, weights, {x, y}), batch); });

  std::optional<gg::Trainer> trainer;
  table.time("Trainer", [&] { trainer.emplace(loss, gg::Adam{}); });
  table.time("fit", [&] { trainer->fit(data, {.progress = gg::Progress::silent}); });
  gg::Tensor scores;
  gg::metrics::Classification result;
  table.time("predict", [&] { scores = gg::predict(gg::softmax(logits), data); });
  table.time("classification", [&] { result = gg::metrics::classification(scores, labels); });
  table.time("regression", [&] { gg::metrics::regression(inputs, inputs); });
  table.time("report", [&] {
    gg::to_html({.graph = graph, .history = trainer->history(), .classification = result});
  });
  table.time("freeze each weight", [&] {
    for (const gg::Variable& weight : weights) gg::freeze({weight});
  });
  table.time("rename each weight", [&] {
    for (const gg::Variable& weight : weights) gg::rename(weight, "old/" + weight.name());
  });
}

void time_command(Table& table) {
  const std::string all = " model.gg --loss loss --input x=x.npy --input y=y.npy";
  const std::string small_batch = " model.gg --loss loss --input x=x4.npy --input y=y4.npy";
  const std::vector<std::pair<std::string, std::string>> calls{
      {"ops", "ops --json"},
      {"inspect", "inspect model.gg"},
      {"inspect --dot", "inspect model.gg --dot"},
      {"inspect --plan", "inspect model.gg --plan"},
      {"convert to ONNX", "convert model.gg out.onnx"},
      {"convert from ONNX", "convert model.onnx out.gg"},
      {"run", "run model.gg --input x=x.npy --output logits=out.npy"},
      {"run from f64", "run model.gg --input x=x_f64.npy --output logits=out.npy"},
      {"grad", "grad" + all},
      {"train", "train" + all + " --save out.gg"},
      {"bench", "bench" + small_batch},
      {"check", "check" + small_batch}};
  for (const auto& [feature, arguments] : calls) {
    const std::string line = COMMAND_PATH " " + arguments + " >output.txt 2>&1";
    table.time("gradgraph " + feature, [&] {
      // NOLINTNEXTLINE(bugprone-command-processor): the command is what is timed
      if (std::system(line.c_str()) != 0) throw std::runtime_error("failed: " + line);
    });
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: gradgraph_feature_bench SCRATCH_DIRECTORY");
  std::filesystem::create_directories(argv[1]);
  std::filesystem::current_path(argv[1]);
  Table warm_up;
  time_library(warm_up, {.layers = 1, .examples = 100});
  Table table;
  for (const Size& size :
       {Size{}, Size{.layers = 100}, Size{.width = 316}, Size{.examples = 100'000}}) {
    time_library(table, size);
    time_command(table);
  }
  table.print();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// Times an ONNX model on a sequence of batches, and prints the measurements as a line of JSON.

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <gradgraph/gradgraph.h>
#include <gradgraph/onnx.h>

#include <iostream>

#include "memory.h"
#include "timing.h"

namespace gg = gradgraph;

int main(int count, char** arguments) try {
  const std::string_view mode = count > 3 ? arguments[1] : "";
  if (mode != "train" && mode != "run") {
    std::cerr << "usage: gradgraph_model_bench train|run MODEL.onnx BATCH.npy...\n"
                 "The model has the input x and the scalar output loss.\n";
    return 2;
  }
  const gg::Graph graph = gg::load_onnx(arguments[2]);
  const gg::Executor executor(graph);
  std::optional<gg::Trainer> trainer;
  if (mode == "train")
    trainer.emplace(graph["loss"], gg::AdamW{.learning_rate = 1e-5, .weight_decay = 0.01});
  std::vector<double> losses;
  std::vector<double> seconds;
  for (int i = 3; i < count; ++i) {
    const gg::Feeds feeds{{graph["x"], gg::load_npy(arguments[i])}};
    const bench::Stopwatch watch;
    losses.push_back(trainer ? trainer->step(feeds)
                             : executor.run({graph["loss"]}, feeds)[0].item<double>());
    seconds.push_back(watch.seconds());
  }
  absl::PrintF(R"({"seconds": [%s], "losses": [%s], "peak_rss_mb": %.0f})"
               "\n",
               absl::StrJoin(seconds, ", "), absl::StrJoin(losses, ", "), bench::peak_rss_mb());
} catch (const std::exception& error) {
  std::cerr << "gradgraph_model_bench: " << error.what() << '\n';
  return 1;
}

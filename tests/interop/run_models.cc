// Imports and runs many small models in one process, for the sweeps.
//
// Each subdirectory holds model.onnx or model.pb and one NAME.npy for each input. This program adds
// output0.npy and so on, or error.txt. It prints the ops that have a rule in each format.

#include <gradgraph/gradgraph.h>
#include <gradgraph/onnx.h>
#include <gradgraph/tensorflow.h>

#include <fstream>
#include <iostream>

#include "interop/onnx/rules.h"
#include "interop/tensorflow/rules.h"

namespace {

using namespace gradgraph;
namespace fs = std::filesystem;

void run_model(const fs::path& directory) {
  const Graph graph = fs::exists(directory / "model.onnx")
                          ? load_onnx(directory / "model.onnx")
                          : load_tensorflow(directory / "model.pb");
  Feeds feeds;
  for (const Variable& input : graph.placeholders())
    feeds.push_back({input, load_npy(directory / (input.name() + ".npy"))});
  int index = 0;
  for (const Tensor& value : Executor(graph, {.threads = 1}).run(graph.outputs(), feeds))
    save_npy(value, directory / ("output" + std::to_string(index++) + ".npy"));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: run_models DIRECTORY");
  for (const auto& [op, rule] : interop::get_onnx_rules("")) std::cout << "onnx " << op << '\n';
  for (const auto& [op, rule] : interop::get_tensorflow_rules()) std::cout << "pb " << op << '\n';
  for (const fs::directory_entry& entry : fs::directory_iterator(argv[1])) {
    try {
      run_model(entry.path());
    } catch (const Error& error) {
      std::ofstream(entry.path() / "error.txt") << error.what();
    }
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

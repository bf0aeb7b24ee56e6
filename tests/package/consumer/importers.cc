// Checks that the optional libraries link and work, and that an error crosses from them.

#include <gradgraph/gradgraph.h>
#include <gradgraph/onnx.h>
#include <gradgraph/tensorflow.h>

#include <iostream>

namespace gg = gradgraph;

int main() try {
  gg::Graph graph;
  gg::square(graph.parameter("w", gg::Tensor::scalar(3.0F))).named("y");
  gg::save_onnx(graph, "square.onnx");
  if (gg::eval(gg::load_onnx("square.onnx")["y"]).item<int>() != 9) return 1;
  try {
    gg::load_tensorflow("missing.pb");
  } catch (const gg::Error&) {
    return 0;
  }
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

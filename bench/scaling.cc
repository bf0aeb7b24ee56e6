// Two measurements that the workloads do not show: how planning grows with the graph, and matmul's
// rate. An argument selects one table: f32, f64 or planning.

#include <absl/strings/str_format.h>
#include <gradgraph/gradgraph.h>

#include <iostream>
#include <utility>

#include "timing.h"

namespace {

namespace gg = gradgraph;

/// A chain of small layers that has about this many nodes once it is differentiated.
void time_planning(int nodes) {
  constexpr int nodes_per_layer = 11;
  bench::Stopwatch watch;
  const auto lap = [&] { return std::exchange(watch, {}).seconds(); };
  gg::Graph graph;
  const gg::Variable x = graph.placeholder("x", gg::DType::f32, {"batch", 8});
  gg::Variable y = x;
  for (int layer = 0; layer < nodes / nodes_per_layer; ++layer) {
    y +=
        gg::tanh(gg::matmul(y, graph.parameter(std::to_string(layer), {8, 8}, gg::init::xavier())));
  }
  const double building = lap();
  const gg::Variables found = gg::gradients(gg::sum(y), graph.parameters());
  const double differentiating = lap();
  const gg::Executor executor(graph);
  executor.plan(found, {{x, gg::Tensor::ones({4, 8})}});
  const double planning = lap();
  const auto count =
      std::ranges::count(graph.variables(), gg::VariableKind::op_output, &gg::Variable::kind);
  absl::PrintF("%8d nodes: build %.3f s, differentiate %.3f s, plan %.3f s\n", count, building,
               differentiating, planning);
}

struct Product {
  int rows;
  int depth;
  int columns;
  bool transposes_a = false;
  bool transposes_b = false;
};

void time_matmul(gg::DType dtype, const Product& shape) {
  gg::Graph graph;
  gg::Feeds feeds;
  const auto add_matrix = [&](const char* name, int rows, int columns, bool is_transposed) {
    if (is_transposed) std::swap(rows, columns);
    const gg::Variable matrix = graph.placeholder(name, dtype, {rows, columns});
    feeds.push_back({matrix, gg::init::normal()(matrix.type(), feeds.size())});
    return is_transposed ? gg::transpose(matrix) : matrix;
  };
  const gg::Variable a = add_matrix("a", shape.rows, shape.depth, shape.transposes_a);
  const gg::Variable product =
      gg::matmul(a, add_matrix("b", shape.depth, shape.columns, shape.transposes_b));
  const gg::Tensor result = gg::Tensor::zeros(product.shape(), dtype);
  const gg::Executor executor(graph);
  const double seconds =
      bench::measure_seconds_per_call([&] { executor.run_into({result}, {product}, feeds); });
  absl::PrintF("%s matmul %4d x %4d%c x %4d%c: %.0f GFLOP/s\n", to_string(dtype), shape.rows,
               shape.depth, shape.transposes_a ? 'T' : ' ', shape.columns,
               shape.transposes_b ? 'T' : ' ',
               2e-9 * shape.rows * shape.depth * shape.columns / seconds);
}

}  // namespace

int main(int count, char** arguments) try {
  const std::string_view table = count > 1 ? arguments[1] : "";
  for (const gg::DType dtype : {gg::DType::f32, gg::DType::f64}) {
    if (!table.empty() && table != to_string(dtype)) continue;
    for (const Product& shape : {Product{256, 256, 256},
                                 {1001, 333, 777},
                                 {2048, 2048, 2048},
                                 {512, 768, 3072},
                                 {512, 3072, 768, false, true},
                                 {768, 512, 3072, true},
                                 {512, 16384, 768, false, true},
                                 {256, 4096, 4096},
                                 {256, 4096, 4096, false, true}})
      time_matmul(dtype, shape);
  }
  if (!table.empty() && table != "planning") return 0;
  for (const int nodes : {10'000, 100'000, 1'000'000}) time_planning(nodes);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

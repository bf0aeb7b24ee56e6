// Saving and loading large graphs.

#include <chrono>
#include <fstream>

#include "bench/memory.h"
#include "support.h"

namespace {

float get_expected_value(std::int64_t index) { return static_cast<float>(index % 1'000'003); }

/// Parameters of these sizes, with consecutive values across parameters.
Graph make_counting_model(const gg::Integers& sizes) {
  Graph graph;
  std::int64_t next = 0;
  for (const std::int64_t size : sizes) {
    Tensor values = Tensor::uninitialized({size});
    for (float& value : values.mutable_values<float>()) value = get_expected_value(next++);
    graph.parameter("w" + std::to_string(next), std::move(values));
  }
  return graph;
}

/// How many of the first values are those of `make_counting_model`.
std::int64_t count_matching_values(const Graph& graph) {
  std::int64_t count = 0;
  for (const Variable& parameter : graph.parameters()) {
    const Tensor values = parameter.value();
    for (const float value : values.values<float>()) {
      if (value != get_expected_value(count)) return count;
      ++count;
    }
  }
  return count;
}

/// The peak growth of the resident set, in MiB, during `action`. Also prints the time.
double measure_peak_growth(const std::string& what, const std::function<void()>& action) {
  std::ofstream("/proc/self/clear_refs") << "5";  // Resets the peak.
  const double before = bench::rss_mb();
  const auto start = std::chrono::steady_clock::now();
  action();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  const double growth = bench::peak_rss_mb() - before;
  WARN(what << ": " << time.count() << " s, " << growth << " MiB");
  return growth;
}

}  // namespace

TEST_CASE("a tensor over protobuf's 2 GiB round-trips exactly, and saves over its own file") {
  constexpr std::int64_t count = 600'000'000;
  const TemporaryDirectory directory;
  gg::save(make_counting_model({count}), directory / "large.gg");
  gg::save(gg::load(directory / "large.gg"), directory / "large.gg");
  CHECK(count_matching_values(gg::load(directory / "large.gg")) == count);
}

TEST_CASE("a model of 3 GB is saved and loaded with little memory beside its tensors", "[.large]") {
  // The layers of a transformer of width 768, whose matrices fill no whole number of huge pages.
  constexpr std::int64_t width = 768;
  gg::Integers sizes;
  std::int64_t count = 0;
  while (count < 750'000'000) {
    for (const std::int64_t columns :
         gg::Integers{width, width, width, width, 4 * width, 4 * width, 4, 1})
      count += sizes.emplace_back(width * columns);
  }
  const double tensors_mb = 4 * static_cast<double>(count) / (1 << 20);
  WARN("tensors: " << tensors_mb << " MiB");
  const TemporaryDirectory directory;
  Graph graph = make_counting_model(sizes);
  CHECK(measure_peak_growth("save", [&] { gg::save(graph, directory / "large.gg"); }) <
        0.1 * tensors_mb);
  Graph loaded;
  CHECK(measure_peak_growth("load", [&] { loaded = gg::load(directory / "large.gg"); }) <
        1.1 * tensors_mb);
  CHECK(count_matching_values(loaded) == count);
}

TEST_CASE("a chain of a million ops is saved and loaded") {
  constexpr int length = 1'000'000;
  const TemporaryDirectory directory;
  {
    Graph graph;
    Variable x = graph.placeholder("x", DType::f32, {2});
    for (int i = 0; i < length; ++i) x = -x;
    graph.set_outputs({x});
    measure_peak_growth("save", [&] { gg::save(graph, directory / "chain.gg"); });
  }
  Graph loaded;
  measure_peak_growth("load", [&] { loaded = gg::load(directory / "chain.gg"); });
  int negations = 0;
  Variable x = loaded.outputs().at(0);
  for (std::optional<gg::Node> node; (node = x.producer()); x = node->inputs[0])
    negations += node->function->name == "negative" ? 1 : 0;
  CHECK(negations == length);
  CHECK(x.name() == "x");
}

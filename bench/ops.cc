// Our side of the op benchmark. bench/ops drives it.
//
// For each op case whose op matches a pattern, it writes the inputs into a directory, prints one
// line of JSON, and waits for a line on its standard input, so that only one side runs at a time.

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <regex>

#include "tests/references/references.h"

namespace {

using namespace references;

/// The best of five batches, in microseconds a call.
double measure_microseconds(const std::function<void()>& action) {
  constexpr double batch_us = 6000;
  const auto batch = [&](int calls) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) action();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
               .count() /
           calls;
  };
  batch(2);
  double best = batch(2);
  const int calls = static_cast<int>(batch_us / best) + 1;
  for (int i = 0; i < 5; ++i) best = std::min(best, batch(calls));
  return best;
}

std::string write_tensor(const Tensor& tensor, const std::filesystem::path& path) {
  std::ofstream(path, std::ios::binary)
      .write(static_cast<const char*>(tensor.data()), tensor.byte_count());
  return absl::StrFormat(R"({"file": "%s", "dtype": "%s", "shape": [%s]})",
                         path.filename().string(), to_string(tensor.dtype()),
                         absl::StrJoin(tensor.shape().sizes(), ", "));
}

/// The forward pass, and the same with the gradients of all float inputs, each into new tensors.
std::string time_op_case(const Reference& op_case, const std::vector<Tensor>& values,
                         const std::filesystem::path& directory, bool prints_profile) {
  constexpr RunOptions training{.mode = Mode::training};
  Graph graph;
  Feeds feeds;
  Variables inputs;
  Variables floats;
  for (const Tensor& value : values) {
    feeds.push_back({inputs.emplace_back(graph.placeholder("in" + std::to_string(feeds.size()),
                                                           value.dtype(), value.shape())),
                     value});
    if (is_floating(value.dtype())) floats.push_back(inputs.back());
  }
  Variables fetches{op_case(inputs)};
  const Executor executor(graph);
  const Tensor result = executor.run(fetches, feeds, training)[0];
  const auto time = [&](std::string_view name) {
    const double us = measure_microseconds([&] { executor.run(fetches, feeds, training); });
    if (prints_profile)
      std::cerr << executor.plan(fetches, feeds, training).text
                << executor.profile(fetches, feeds, training).table();
    return absl::StrFormat(R"(, "%s": %.3f)", name, us);
  };
  std::string json =
      R"(, "result": )" + write_tensor(result, directory / "result") + time("forward");
  if (!is_floating(result.dtype()) ||
      std::ranges::none_of(gradients_where_used(fetches[0], floats), &Variable::defined))
    return json;
  feeds.push_back({graph.placeholder("upstream", result.dtype(), fetches[0].shape()),
                   Tensor::ones(result.shape())});
  for (const Variable& gradient : gradients(fetches[0], floats, feeds.back().placeholder))
    fetches.push_back(gradient);
  return json + time("backward");
}

void time_calls_by_name() {
  const Tensor x = Tensor::ones({4, 4});
  const DynamicCustomOp kept = DynamicCustomOp::builder("add").inputs({x, x}).build();
  absl::PrintF("add on f32[4, 4] by name: %.2f us for a kept call, %.2f us with its builder\n",
               measure_microseconds([&] { kept.run(); }),
               measure_microseconds([&] { DynamicCustomOp::builder("add").inputs({x, x}).run(); }));
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments == std::vector<std::string>{"by-name"}) return time_calls_by_name(), 0;
  if (arguments.size() != 3) {
    std::cerr << "usage: gradgraph_op_bench by-name | (inputs | small | large | profile) PATTERN "
                 "DIRECTORY\n";
    return 2;
  }
  const std::string& mode = arguments[0];
  const std::regex pattern(arguments[1]);
  const std::filesystem::path directory = arguments[2];
  for (const Reference& op_case : all_references()) {
    if (!std::regex_match(op_case.op, pattern)) continue;
    std::vector<Tensor> values =
        op_case.inputs(mode == "large" || mode == "profile" ? Size::large : Size::small);
    if (values.empty()) continue;
    std::vector<std::string> files;
    for (Tensor& value : values) {
      if (mode != "inputs" && is_floating(value.dtype())) value = value.cast(DType::f32);
      files.push_back(write_tensor(value, directory / std::to_string(files.size())));
    }
    const std::string times =
        mode == "inputs" ? "" : time_op_case(op_case, values, directory, mode == "profile");
    std::cout << absl::StrFormat(R"({"op": "%s", "python": "%s", "inputs": [%s]%s})", op_case.op,
                                 op_case.python, absl::StrJoin(files, ", "), times)
              << '\n'
              << std::flush;
    if (std::string reply; !std::getline(std::cin, reply)) break;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

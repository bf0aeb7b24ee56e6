// The layering of the sources, as docs/architecture.md describes it.

#include <map>
#include <regex>
#include <sstream>

#include "support.h"

namespace {

namespace fs = std::filesystem;

struct Include {
  /// Relative to the root.
  std::string source;
  /// Relative to the root for our own headers, and otherwise as written.
  std::string header;
};

/// The #include lines of all sources below these directories.
std::vector<Include> find_includes(const std::vector<std::string>& directories) {
  const fs::path root = SOURCE_DIRECTORY;
  const std::regex directive(R"(#include [<"]([^>"]*)[>"].*)");
  std::vector<Include> includes;
  for (const std::string& directory : directories) {
    for (const auto& entry : fs::recursive_directory_iterator(root / directory)) {
      if (entry.path().extension() != ".h" && entry.path().extension() != ".cc") continue;
      const fs::path source = entry.path().lexically_relative(root);
      std::istringstream lines(read_file(entry.path()));
      std::smatch match;
      for (std::string line; std::getline(lines, line);) {
        if (!line.starts_with("#include") || !std::regex_match(line, match, directive)) continue;
        const fs::path relative = (source.parent_path() / match.str(1)).lexically_normal();
        includes.push_back(
            {source, fs::exists(root / relative) ? relative.string() : match.str(1)});
      }
    }
  }
  REQUIRE(!includes.empty());
  return includes;
}

/// For each directory, the others in the table that it may include.
using Layers = std::map<std::string, std::vector<std::string>>;

void check_layers(const Layers& layers) {
  for (const auto& [layer, allowed] : layers) {
    for (const auto& [source, header] : find_includes({layer})) {
      const auto target = std::ranges::find_if(
          layers, [&](const auto& other) { return header.starts_with(other.first + "/"); });
      if (target == layers.end() || target->first == layer) continue;
      INFO(source << " includes " << header);
      CHECK(std::ranges::count(allowed, target->first) == 1);
    }
  }
}

/// Each may include those before it.
Layers make_linear_layers(const std::vector<std::string>& order) {
  Layers layers;
  for (auto layer = order.begin(); layer != order.end(); ++layer)
    layers[*layer] = {order.begin(), layer};
  return layers;
}

TEST_CASE("includes point only left in the diagram of the architecture") {
  check_layers({{"base", {}},
                {"graph", {"base"}},
                {"ops", {"base", "graph"}},
                {"autodiff", {"base", "graph", "ops"}},
                {"executor", {"base", "graph", "ops"}},
                {"proto", {"base", "graph", "ops"}},
                {"interop", {"base", "graph", "ops", "executor"}},
                {"samediff", {"base", "graph", "ops", "autodiff", "executor"}},
                {"training", {"base", "graph", "ops", "autodiff", "executor", "proto"}},
                {"weights", {"base", "graph", "ops", "executor", "training"}},
                {"distributed", {"base", "graph", "ops", "executor"}},
                {"cli",
                 {"base", "graph", "ops", "autodiff", "executor", "proto", "interop", "samediff",
                  "training", "weights", "distributed"}}});
}

TEST_CASE("a directory of the executor includes only those before it") {
  check_layers(make_linear_layers({"executor/ir", "executor/frontend", "executor/passes",
                                   "executor/memory", "executor/runtime", "executor/backends"}));
}

TEST_CASE("the back ends do not include each other") {
  check_layers({{"executor/backends/cpu", {}}, {"executor/backends/cuda", {}}});
}

TEST_CASE("only a back end includes a back end, oneDNN, Highway, OpenMP or CUDA") {
  const std::regex device_header(
      "(executor/backends/|oneapi/|dnnl|hwy/|xbyak/|omp\\.h|cuda|cublas|cudnn|nvrtc).*");
  for (const auto& [source, header] :
       find_includes({"base", "graph", "ops", "autodiff", "executor", "proto", "interop",
                      "samediff", "training", "weights", "distributed", "cli"})) {
    if (source.starts_with("executor/backends/")) continue;
    // The sorting ops define their own host kernels, which every back end calls.
    if (source.starts_with("ops/") && header == "hwy/contrib/sort/vqsort.h") continue;
    INFO(source << " includes " << header);
    CHECK(!std::regex_match(header, device_header));
  }
}

}  // namespace

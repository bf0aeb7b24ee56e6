// The ONNX project's node tests, from the directory that GRADGRAPH_ONNX_TESTS names.

#include <gradgraph/onnx.h>

#include <cstdlib>

#include "../support.h"
#include "interop/onnx/tensors.h"

namespace {

namespace fs = std::filesystem;

/// A case that must be rejected with this error.
struct Refusal {
  std::string_view name;
  gg::ErrorCode code;
  std::string_view phrase;
};
constexpr std::array<Refusal, 1> refusals{
    {// The bounds of a Slice depend on the iteration.
     {"test_loop11", gg::ErrorCode::invalid_argument, "a shape or an axis in the body"}}};

Tensor read_tensor(const fs::path& directory, const std::string& kind, std::size_t index) {
  onnx::TensorProto tensor;
  REQUIRE(tensor.ParseFromString(
      read_file(directory / "test_data_set_0" / (kind + "_" + std::to_string(index) + ".pb"))));
  return gg::interop::from_onnx(tensor, std::nullopt);
}

/// ONNX's tolerance, and for a narrow float no tighter than two ulps.
Tolerance get_tolerance(DType dtype) {
  if (!is_floating(dtype)) return {.relative = 0};
  return {.relative = dtype == DType::bf16  ? 0x1p-6
                      : dtype == DType::f16 ? 0x1p-9
                                            : 1e-3,
          .absolute = 1e-7};
}

void check_case(const fs::path& directory) {
  const Graph graph = gg::load_onnx(directory / "model.onnx");
  gg::Feeds feeds;
  for (const Variable& input : graph.placeholders())
    feeds.push_back({input, read_tensor(directory, "input", feeds.size())});
  const std::vector<Tensor> results = gg::Executor(graph).run(graph.outputs(), feeds);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const Tensor expected = read_tensor(directory, "output", i);
    CHECK(to_string(results[i].type()) == to_string(expected.type()));
    if (results[i].type() == expected.type())
      check_close(results[i], expected, get_tolerance(expected.dtype()));
  }
}

TEST_CASE("ONNX's node tests pass, except for those that are listed as refused") {
  const char* const root = std::getenv("GRADGRAPH_ONNX_TESTS");
  if (root == nullptr) SKIP("GRADGRAPH_ONNX_TESTS does not name the directory of cases");
  int count = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(root)) {
    if (!fs::exists(entry.path() / "model.onnx")) continue;
    const std::string name = entry.path().filename().string();
    INFO(name);
    ++count;
    const auto* const refusal = std::ranges::find(refusals, name, &Refusal::name);
    if (refusal == refusals.end()) {
      CHECK_NOTHROW(check_case(entry.path()));
    } else {
      check_error(refusal->code, {std::string(refusal->phrase)}, [&] { check_case(entry.path()); });
    }
  }
  CHECK(count > 0);
}

}  // namespace

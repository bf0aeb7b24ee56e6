// Replaces gradgraph::onnx in a build without it.

#include "base/fail.h"
#include "onnx.h"

namespace gradgraph {
namespace {

[[noreturn]] void fail_without_onnx() {
  fail(ErrorCode::invalid_argument, "ONNX models need a build with GRADGRAPH_ONNX=ON");
}

}  // namespace

Graph load_onnx(const std::filesystem::path& /*path*/, const ImportOptions& /*options*/) {
  fail_without_onnx();
}
void save_onnx(const Graph& /*graph*/, const std::filesystem::path& /*path*/) {
  fail_without_onnx();
}
void save_onnx(const Graph& /*graph*/, std::ostream& /*stream*/) { fail_without_onnx(); }

}  // namespace gradgraph

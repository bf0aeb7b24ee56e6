#include "graph/operand.h"

#include <utility>

#include "base/fail.h"
#include "graph/graph_data.h"

namespace gradgraph {
namespace {

thread_local std::source_location current_location;

}  // namespace

CallSite::CallSite(std::source_location location) : outermost_(current_location.line() == 0) {
  if (outermost_) current_location = location;
}

CallSite::~CallSite() {
  if (outermost_) current_location = {};
}

std::source_location CallSite::current() { return current_location; }

std::source_location CallSite::exchange(std::source_location location) {
  return std::exchange(current_location, location);
}

Variable make_detached_constant(const Tensor& value) {
  Graph graph;
  GraphData::of(graph).is_detached = true;
  return graph.constant(value);
}

Variable Operand::resolve(Graph graph, DType dtype) const {
  if (!is_number()) return variable_;
  Tensor converted;
  try {
    converted = convert_number(number_, dtype);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::dtype_mismatch) throw;
    fail(error.code(), error.what(), ", the other operand's dtype, at ",
         current_location.file_name(), ":", current_location.line());
  }
  return graph.constant(std::move(converted));
}

std::source_location no_location() { return std::source_location::current(); }

}  // namespace gradgraph

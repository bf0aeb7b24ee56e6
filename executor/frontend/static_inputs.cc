#include "executor/frontend/static_inputs.h"

#include <cstring>

#include "base/fail.h"
#include "graph/differential_function.h"

namespace gradgraph::engine {
namespace {

void require_equal_inputs(const KernelCall& call) {
  const Array& current = call.inputs[0];
  if (std::memcmp(current.data, call.inputs[1].data, current.count * size_of(current.dtype)) != 0)
    fail(ErrorCode::shape_mismatch,
         "another thread modified it between plan lookup and execution; retry the run");
}

}  // namespace

Tensor StaticInputEvaluator::fold(ValueId value, const Node& node) {
  if (const auto found = folded_.find(value); found != folded_.end()) return found->second;
  const Tensor result = evaluate_(extract_subprogram(builder_.program(), value), node);
  return folded_[value] = result;
}

void StaticInputEvaluator::add_runtime_checks() {
  static const auto* const verify =
      new DifferentialFunction{.name = "verify", .kernel = require_equal_inputs};
  for (const auto& [value, folded] : folded_) {
    if (extract_subprogram(builder_.program(), value).inputs.empty()) continue;
    builder_.add_existing(
        {.primitive = &primitives::custom_call,
         .inputs = {value, builder_.constant(folded)},
         .attributes = {0, 0},
         .op = std::make_shared<const Node>(Node{verify, {}, {}, {}, {}}),
         .error_context = std::make_shared<const std::string>("a shape depends on a parameter")});
  }
}

}  // namespace gradgraph::engine

#include "executor/backends/cpu/kernels/generated/map_chain.h"

#include <absl/strings/str_join.h>

namespace gradgraph::engine::generated {

MapChain MapChain::unpack(const Sizes& attributes) {
  MapChain chain{static_cast<int>(attributes[0]), {}};
  for (const auto* next = attributes.begin() + 1; next != attributes.end(); next += 2 + next[1]) {
    ChainNode& node = chain.nodes.emplace_back();
    node.function = static_cast<ElementwiseOp>(next[0]);
    node.operands.assign(next + 2, next + 2 + next[1]);
  }
  return chain;
}

Sizes MapChain::pack() const {
  Sizes attributes{input_count};
  for (const auto& [function, operands] : nodes) {
    attributes.insert(attributes.end(),
                      {static_cast<std::int64_t>(function), std::ssize(operands)});
    attributes.insert(attributes.end(), operands.begin(), operands.end());
  }
  return attributes;
}

std::string MapChain::format() const {
  return absl::StrJoin(nodes, ", ", [](std::string* text, const ChainNode& node) {
    *text += get_name(node.function);
  });
}

}  // namespace gradgraph::engine::generated

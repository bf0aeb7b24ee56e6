// Tests on the names of ops. Not installed.
#pragma once

#include <algorithm>
#include <string_view>

namespace gradgraph::interop {

inline bool is_one_of(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, op) != ops.end();
}

}  // namespace gradgraph::interop

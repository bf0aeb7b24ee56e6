#include "ops/axes.h"

#include "ops/rules.h"

namespace gradgraph {

Variables Axes::after(const Variable& x) const {
  if (const auto* list = std::get_if<Integers>(&axes_)) return {x, make_list_constant(x, *list)};
  if (const auto* variable = std::get_if<Variable>(&axes_)) return {x, *variable};
  return {x};
}

}  // namespace gradgraph

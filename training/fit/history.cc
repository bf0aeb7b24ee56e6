#include "training/fit/history.h"

#include "base/fail.h"

namespace gradgraph {

const std::vector<double>& History::operator[](std::string_view name) const {
  if (name == "loss") return losses;
  std::vector<std::string_view> names{"loss"};
  for (const Curve& curve : curves) {
    if (curve.name == name) return curve.values;
    names.emplace_back(curve.name);
  }
  fail(ErrorCode::not_found, "the history has no '", name, "'; it has ", format_list(names));
}

}  // namespace gradgraph

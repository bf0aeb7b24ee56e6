// Display names of classes. Not installed.
#pragma once

#include "base/fail.h"
#include "training/evaluation/metrics.h"

namespace gradgraph::metrics {

/// The names given, which must be one for each class, or else the class indices.
inline std::vector<std::string> get_class_names(const Classification& result,
                                                ListView<std::string> given) {
  if (!given.empty() && given.size() != result.classes.size()) {
    fail(ErrorCode::invalid_argument, "there are ", result.classes.size(), " classes but ",
         given.size(), " names for them");
  }
  std::vector<std::string> names(given.begin(), given.end());
  while (names.size() < result.classes.size()) names.push_back(std::to_string(names.size()));
  return names;
}

}  // namespace gradgraph::metrics

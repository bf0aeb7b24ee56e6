#include "weights/globs.h"

#include <fnmatch.h>

#include "base/fail.h"

namespace gradgraph {

bool matches_any_glob(const std::string& name, ListView<std::string> globs) {
  return std::ranges::any_of(globs, [&](const std::string& glob) {
    return name == glob || ::fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  });
}

Variables filter_by_globs(Variables candidates, ListView<std::string> globs,
                          std::string_view description) {
  for (const std::string& glob : globs) {
    const auto is_match = [&](const Variable& x) { return matches_any_glob(x.name(), {glob}); };
    if (std::ranges::any_of(candidates, is_match)) continue;
    fail(ErrorCode::not_found, "'", glob, "' matches no ", description,
         candidates.empty() ? "; the graph has none"
                            : absl::StrCat("; a glob must match a full name, such as '",
                                           candidates[candidates.size() / 2].name(), "'"));
  }
  std::erase_if(candidates, [&](const Variable& x) { return !matches_any_glob(x.name(), globs); });
  return candidates;
}

}  // namespace gradgraph

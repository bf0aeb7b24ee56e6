// Selecting parameters and stored tensors by name. Not installed.
#pragma once

#include "graph/variable.h"

namespace gradgraph {

/// Whether `name` equals one of the globs or matches it, as for `fnmatch`.
bool matches_any_glob(const std::string& name, ListView<std::string> globs);

/// The candidates whose names match a glob. If a glob matches none, throws an error that calls a
/// candidate `description`.
Variables filter_by_globs(Variables candidates, ListView<std::string> globs,
                          std::string_view description);

}  // namespace gradgraph

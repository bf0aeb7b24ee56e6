// Throwing an Error whose message is concatenated from parts. Not installed.
#pragma once

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "error.h"

namespace gradgraph {

/// Lets StrCat accept any gradgraph type that has a `to_string`.
template <class Sink, class T>
  requires requires(const T& value) { to_string(value); }
void AbslStringify(Sink& sink, const T& value) {  // NOLINT(readability-identifier-naming)
  sink.Append(to_string(value));
}

template <class... Parts>
[[noreturn]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, absl::StrCat(parts...));
}

template <class Range>
std::string format_list(const Range& items) {
  return absl::StrCat("[", absl::StrJoin(items, ", "), "]");
}

}  // namespace gradgraph

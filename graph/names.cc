#include "graph/names.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <utf8_validity.h>

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>
#include <vector>

#include "base/fail.h"

namespace gradgraph {

namespace {

/// The case-insensitive Levenshtein distance.
std::size_t compute_edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t replaced =
          diagonal + (absl::ascii_tolower(letter) == absl::ascii_tolower(b[j]) ? 0 : 1);
      diagonal = std::exchange(row[j + 1], std::min({replaced, row[j] + 1, row[j + 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

void check_name(std::string_view name) {
  if (name.empty()) fail(ErrorCode::invalid_argument, "a name cannot be empty");
  if (!utf8_range::IsStructurallyValid(name)) {
    fail(ErrorCode::invalid_argument, "the name '", absl::CHexEscape(name), "' is not UTF-8");
  }
  if (name.front() == unnamed_prefix) {
    fail(ErrorCode::invalid_argument, "the name '", name,
         "' starts with %, which marks unnamed variables");
  }
}

std::string format_suggestions(std::string_view misspelled,
                               std::span<const std::string_view> names) {
  constexpr std::size_t max_suggestions = 3;
  constexpr std::size_t max_compared_length = 100;
  misspelled = misspelled.substr(0, max_compared_length);
  std::vector<std::pair<std::size_t, std::string_view>> candidates;
  for (const std::string_view name : names) {
    const std::size_t distance = compute_edit_distance(misspelled, name);
    if (distance <= 1 + misspelled.size() / 3) candidates.emplace_back(distance, name);
  }
  std::ranges::sort(candidates);
  std::string text;
  for (const auto& [distance, name] : candidates | std::views::take(max_suggestions))
    absl::StrAppend(&text, text.empty() ? "; did you mean '" : " or '", name, "'");
  return text.empty() ? text : text + "?";
}

}  // namespace gradgraph

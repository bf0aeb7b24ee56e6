#include "training/data/csv/columns.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "training/data/csv/cells.h"

namespace gradgraph::csv {
namespace {

bool starts_with_position(std::string_view selector) {
  return selector.size() > 1 && selector[0] == '#' && absl::ascii_isdigit(selector[1]);
}

class ColumnFinder {
 public:
  ColumnFinder(const std::vector<std::string>& names, std::int64_t column_count)
      : names_(names), column_count_(column_count) {
    for (const std::string& name : names) indices_.emplace(make_key(name), std::ssize(indices_));
  }

  /// A name in the header takes precedence over the syntax of ranges and positions.
  void append_columns(std::string_view selector, Integers& columns) const {
    const std::size_t dots = selector.find("..");
    if (dots == std::string_view::npos || indices_.contains(make_key(selector)))
      return columns.push_back(find_column(selector));
    const std::int64_t first = find_column(selector.substr(0, dots));
    const std::int64_t last = find_column(selector.substr(dots + 2));
    if (last < first) {
      fail(ErrorCode::invalid_argument, "the range ", quote_excerpt(selector), " runs from column ",
           first + 1, " back to column ", last + 1);
    }
    for (std::int64_t column = first; column <= last; ++column) columns.push_back(column);
  }

 private:
  static std::string make_key(std::string_view name) {
    return absl::AsciiStrToLower(absl::StripAsciiWhitespace(name));
  }

  /// Letter case counts only where it tells columns apart.
  std::int64_t find_column(std::string_view name) const {
    Integers matches;
    for (auto [entry, end] = indices_.equal_range(make_key(name)); entry != end; ++entry)
      matches.push_back(entry->second);
    const auto differs = [&](std::int64_t column) { return names_[column] != name; };
    if (!std::ranges::all_of(matches, differs)) std::erase_if(matches, differs);
    if (matches.size() > 1) {
      fail(ErrorCode::invalid_argument, "columns ", matches[0] + 1, " and ", matches[1] + 1,
           " are both named ", quote_excerpt(name), ": choose one by its position, such as '#",
           matches[0] + 1, "'");
    }
    if (!matches.empty()) return matches[0];
    std::int64_t position = 0;
    if (!starts_with_position(name) || !absl::SimpleAtoi(name.substr(1), &position))
      fail(ErrorCode::not_found, "it has no column ", quote_excerpt(name), ". ", describe_header());
    if (position < 1 || position > column_count_)
      fail(ErrorCode::not_found, "it has the columns #1 to #", column_count_, ", and no ", name);
    return position - 1;
  }

  std::string describe_header() const {
    if (names_.empty()) {
      return "No header was found: choose columns by position, such as '#1', or set the CSV "
             "option has_header";
    }
    constexpr std::size_t max_listed_count = 20;
    std::vector<std::string> listed;
    for (std::size_t i = 0; i < std::min(names_.size(), max_listed_count); ++i)
      listed.push_back(quote_excerpt(names_[i]));
    if (names_.size() > max_listed_count) listed.emplace_back("...");
    return absl::StrCat("Its columns are ", absl::StrJoin(listed, ", "));
  }

  const std::vector<std::string>& names_;
  std::int64_t column_count_;
  std::multimap<std::string, std::int64_t> indices_;
};

}  // namespace

Integers find_columns(const std::vector<std::string>& selectors,
                      const std::vector<std::string>& names, std::int64_t column_count) {
  const ColumnFinder finder(names, column_count);
  Integers columns;
  for (const std::string& selector : selectors) finder.append_columns(selector, columns);
  return columns;
}

bool has_column_name(const std::vector<std::string>& selectors) {
  return std::ranges::any_of(selectors, [](const std::string& selector) {
    return !starts_with_position(selector) && classify_cell(selector) == CellKind::name;
  });
}

}  // namespace gradgraph::csv

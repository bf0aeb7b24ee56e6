// A run's results as one HTML file.
#pragma once

#include <filesystem>

#include "../../executor/profile.h"
#include "../evaluation/metrics.h"
#include "../fit/history.h"

namespace gradgraph {

/// Every member is optional; the page omits those that are unset.
struct Report {
  std::string title = "Training report";
  std::optional<Graph> graph{};
  History history{};
  std::optional<metrics::Classification> classification{};
  std::vector<std::string> class_names{};
  std::optional<metrics::Regression> regression{};
  std::optional<Profile> profile{};
};

/// A page that has no script and loads nothing. Names in it are HTML-escaped.
std::string to_html(const Report& report);
/// The file is replaced atomically.
void save_report(const Report& report, const std::filesystem::path& path);

}  // namespace gradgraph

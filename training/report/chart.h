// Line charts as HTML with inline SVG. Not installed.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace gradgraph {

struct Chart {
  struct Line {
    std::string label;
    /// Those that are not finite leave a gap.
    std::vector<std::pair<double, double>> points;
  };

  std::string title;
  std::string x_label;
  /// The page's style colours the classes "line0" and "line1".
  std::vector<Line> lines{};
  bool has_integer_x = true;
  /// The x position and the label of a dashed vertical line.
  std::optional<std::pair<double, std::string>> mark{};
};

/// A figure element. Values that span more than a factor of 100 get a logarithmic axis.
std::string to_html(const Chart& chart);

/// Safe between tags and inside a quoted attribute.
std::string escape_html(std::string_view text);

}  // namespace gradgraph

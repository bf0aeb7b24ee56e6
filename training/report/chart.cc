#include "training/report/chart.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace gradgraph {
namespace {

// The drawing's size, and the edges of the plot within it.
constexpr int width = 310;
constexpr int height = 220;
constexpr double left = 52;
constexpr double right = width - 16;
constexpr double top = 10;
constexpr double bottom = height - 38;

/// Beyond this, the difference of two values could overflow.
constexpr double max_plotted_magnitude = 1e300;

bool is_plottable(const std::pair<double, double>& point) {
  return std::abs(point.first) < max_plotted_magnitude &&
         std::abs(point.second) < max_plotted_magnitude;
}

/// Maps values to pixels, and has ticks at round numbers.
class Axis {
 public:
  Axis(const std::vector<double>& values, double from, double to, bool is_integer_axis)
      : from_(from), to_(to) {
    const auto [min_value, max_value] = std::ranges::minmax(values);
    is_logarithmic_ = !is_integer_axis && min_value > 0 && max_value > 100 * min_value;
    low_ = apply_scale(min_value);
    high_ = apply_scale(max_value);
    if (high_ - low_ <= 1e-6 * std::abs(high_) + 1e-300) {
      const double margin =
          is_integer_axis || high_ == 0 ? 1 : std::max(std::abs(high_) / 10, 1e-300);
      low_ -= margin;
      high_ += margin;
    }
    const double raw_step = (high_ - low_) / 6;
    const double power = std::pow(10, std::floor(std::log10(raw_step)));
    step_ = power * (raw_step > 5 * power   ? 10
                     : raw_step > 2 * power ? 5
                     : raw_step > power     ? 2
                                            : 1);
    if (is_integer_axis || is_logarithmic_) step_ = std::max(step_, 1.0);
    if (is_integer_axis) return;
    low_ = step_ * std::floor(low_ / step_);
    high_ = step_ * std::ceil(high_ / step_);
  }

  double to_pixel(double value) const {
    return from_ + (to_ - from_) * (apply_scale(value) - low_) / (high_ - low_);
  }

  std::vector<double> get_ticks() const {
    constexpr double tolerance = 1e-6;
    std::vector<double> values;
    for (auto i = std::llround(std::ceil(low_ / step_ - tolerance));
         static_cast<double>(i) <= high_ / step_ + tolerance; ++i) {
      const double position = static_cast<double>(i) * step_;
      values.push_back(is_logarithmic_ ? std::pow(10, position) : position);
    }
    return values;
  }

 private:
  double apply_scale(double value) const { return is_logarithmic_ ? std::log10(value) : value; }

  double from_;
  double to_;
  bool is_logarithmic_;
  double low_;
  double high_;
  double step_;
};

std::string render_grid(const Axis& x, const Axis& y) {
  std::string svg;
  for (const double tick : y.get_ticks()) {
    absl::StrAppendFormat(
        &svg,
        R"(<path class="grid" d="M%1$g %3$.1fH%2$g"/><text x="%4$g" y="%3$.1f" dy="4" text-anchor="end">%5$g</text>)",
        left, right, y.to_pixel(tick), left - 6, tick);
  }
  for (const double tick : x.get_ticks()) {
    absl::StrAppendFormat(&svg, R"(<text x="%.1f" y="%g" text-anchor="middle">%g</text>)",
                          x.to_pixel(tick), bottom + 16, tick);
  }
  return svg;
}

std::string render_line(const Chart::Line& line, std::size_t line_index, const Axis& x,
                        const Axis& y) {
  constexpr std::size_t max_marker_count = 60;
  std::string path;
  std::string markers;
  std::string previous_pixel;
  for (const auto& point : line.points) {
    if (!is_plottable(point)) {
      previous_pixel.clear();
      continue;
    }
    const double pixel_x = x.to_pixel(point.first);
    const double pixel_y = y.to_pixel(point.second);
    // Skipping points on the previous pixel bounds the size of a long history.
    std::string position = absl::StrFormat("%.0f %.0f", pixel_x, pixel_y);
    if (position == previous_pixel) continue;
    const bool starts_segment =
        previous_pixel.empty();  // A zero-length stroke shows an isolated point.
    absl::StrAppendFormat(&path, "%c%.1f %.1f%s", starts_segment ? 'M' : 'L', pixel_x, pixel_y,
                          starts_segment ? "h0" : "");
    previous_pixel = std::move(position);
    if (line.points.size() > max_marker_count) continue;
    absl::StrAppendFormat(&markers,
                          R"(<circle cx="%.1f" cy="%.1f" r="3"><title>%g: %g</title></circle>)",
                          pixel_x, pixel_y, point.first, point.second);
  }
  return absl::StrCat("<g class=\"line", line_index, "\"><path d=\"", path, "\"/>", markers,
                      "</g>");
}

std::string render_plot(const Chart& chart) {
  std::vector<double> xs;
  std::vector<double> ys;
  for (const Chart::Line& line : chart.lines) {
    for (const auto& point : line.points) {
      if (!is_plottable(point)) continue;
      xs.push_back(point.first);
      ys.push_back(point.second);
    }
  }
  if (xs.empty()) return "<p>No value is finite.</p>";
  const Axis x(xs, left, right, chart.has_integer_x);
  const Axis y(ys, bottom, top, false);
  std::string svg = absl::StrFormat(R"(<svg viewBox="0 0 %d %d" role="img" aria-label="%s">%s)",
                                    width, height, escape_html(chart.title), render_grid(x, y));
  absl::StrAppendFormat(&svg, R"(<text x="%g" y="%d" text-anchor="middle">%s</text>)",
                        (left + right) / 2, height - 5, escape_html(chart.x_label));
  if (chart.mark) {
    absl::StrAppendFormat(&svg, R"(<path class="mark" d="M%.1f %gV%g"><title>%s</title></path>)",
                          x.to_pixel(chart.mark->first), top, bottom,
                          escape_html(chart.mark->second));
  }
  for (std::size_t i = 0; i < chart.lines.size(); ++i) svg += render_line(chart.lines[i], i, x, y);
  return svg + "</svg>";
}

}  // namespace

std::string to_html(const Chart& chart) {
  std::string html = absl::StrCat("<figure><figcaption><b>", escape_html(chart.title), "</b>");
  for (std::size_t i = 0; i < chart.lines.size(); ++i) {
    if (chart.lines[i].points.empty()) continue;
    absl::StrAppend(&html, " <span class=\"line", i, "\">", escape_html(chart.lines[i].label),
                    "</span>");
  }
  return absl::StrCat(html, "</figcaption>", render_plot(chart), "</figure>\n");
}

std::string escape_html(std::string_view text) {
  return absl::StrReplaceAll(
      text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

}  // namespace gradgraph

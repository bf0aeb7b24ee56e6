#include "training/report/report.h"

#include <absl/strings/str_format.h>

#include <cmath>
#include <ostream>

#include "base/files.h"
#include "graph/printing.h"
#include "training/evaluation/class_names.h"
#include "training/report/chart.h"

namespace gradgraph {
namespace {

constexpr std::string_view head = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --page: #f5f6f8; --card: #fff; --ink: #1b2230; --faint: #5d6778;
  --rule: #e1e4ea; --first: #2563eb; --second: #c2570c; }
@media (prefers-color-scheme: dark) { :root { --page: #12151b; --card: #1c212b; --ink: #e6e9ef;
  --faint: #9aa4b5; --rule: #303745; --first: #6ea0ff; --second: #f59e5b; } }
body { max-width: 1200px; margin: 0 auto; padding: 16px 24px 32px; background: var(--page);
  color: var(--ink); font: 14px/1.4 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { margin: 8px 0 16px; font-size: 24px; }
section { display: flex; flex-wrap: wrap; gap: 12px; margin-bottom: 12px; }
figure, dl { flex: 1 1 auto; min-width: 0; margin: 0; padding: 12px 16px; background: var(--card);
  border: 1px solid var(--rule); border-radius: 8px; overflow-x: auto; }
figure:has(svg) { flex: 1 1 240px; max-width: 420px; }
dt, th { color: var(--faint); font-weight: normal; }
dd { margin: 0; font-size: 22px; font-weight: 600; }
figcaption { margin-bottom: 8px; }
figcaption span { margin-left: 8px; color: var(--faint); }
svg text { fill: var(--faint); font-size: 12px; }
.line0, figcaption .line0 { color: var(--first); }
.line1, figcaption .line1 { color: var(--second); }
g path { fill: none; stroke: currentColor; stroke-width: 2; stroke-linecap: round; }
circle { fill: currentColor; }
.grid { stroke: var(--rule); }
.mark { stroke: var(--faint); stroke-dasharray: 4 3; }
table { width: 100%; border-collapse: collapse; font-size: 12px; font-variant-numeric: tabular-nums; }
th, td { padding: 4px 6px; text-align: right; white-space: nowrap; }
.matrix td, .matrix thead th { text-align: center; }
.hit, .miss { background: color-mix(in srgb, var(--hue) var(--opacity), transparent); }
.hit { --hue: var(--first); }
.miss { --hue: var(--second); }
pre { max-height: 420px; margin: 0; overflow: auto; font-size: 12px; }
</style>
)";

/// With more classes, the matrix is replaced by a list of its largest off-diagonal cells.
constexpr std::size_t max_matrix_classes = 40;

std::string render_section(const std::string& content) {
  return content.empty() ? "" : absl::StrCat("<section>\n", content, "</section>\n");
}

std::string render_card(std::string_view title, std::string_view note, std::string_view content) {
  return absl::StrCat("<figure><figcaption><b>", title, "</b> <span>", note, "</span></figcaption>",
                      content, "</figure>\n");
}

std::string render_text_card(std::string_view title, std::string_view text) {
  return render_card(title, "", absl::StrCat("<pre>", escape_html(text), "</pre>"));
}

std::string format_number(double value) {
  return std::isnan(value) ? "none" : absl::StrFormat("%#.4g", value);
}

std::string render_tile(std::string_view name, std::string_view value) {
  return absl::StrCat("<dl><dt>", name, "</dt><dd>", value, "</dd></dl>\n");
}

std::string render_tiles(const Report& report) {
  std::string html;
  const History& history = report.history;
  if (!history.losses.empty()) {
    html +=
        render_tile("Epochs", with_commas(history.first_epoch - 1 + std::ssize(history.losses)));
    html += render_tile("Last training loss", format_number(history.losses.back()));
  }
  if (history.best_epoch) html += render_tile("Best epoch", with_commas(*history.best_epoch));
  if (const auto& result = report.classification) {
    html += render_tile("Accuracy", absl::StrFormat("%.2f%%", 100 * result->accuracy));
    html += render_tile("Macro F1", format_number(result->macro.f1));
    html += render_tile("Macro ROC area", format_number(result->macro.roc_area));
    html += render_tile("Calibration error", format_number(result->calibration_error));
  }
  if (const auto& result = report.regression) {
    html += render_tile("Root mean squared error", format_number(result->root_mean_squared_error));
    html += render_tile("Mean absolute error", format_number(result->mean_absolute_error));
    html += render_tile("Largest error", format_number(result->largest_error));
    html += render_tile("R&sup2;", format_number(result->r_squared));
  }
  return html;
}

/// One chart for each metric, with its training and validation values.
std::string render_curves(const History& history) {
  std::vector<Chart> charts;
  const auto add = [&](std::string_view name, const std::vector<double>& values) {
    if (values.empty()) return;
    const auto find_chart = [&](std::string_view title) {
      return std::ranges::find(charts, printable(title), &Chart::title);
    };
    auto chart = name.starts_with(validation_prefix)
                     ? find_chart(name.substr(validation_prefix.size()))
                     : charts.end();
    const bool is_validation = chart != charts.end();
    if (!is_validation) chart = charts.insert(charts.end(), {printable(name), "epoch"});
    if (history.best_epoch) chart->mark.emplace(*history.best_epoch, "best epoch");
    Chart::Line& line = chart->lines.emplace_back(is_validation ? "validation" : "training");
    for (const double value : values)
      line.points.emplace_back(history.first_epoch + std::ssize(line.points), value);
  };
  add("loss", history.losses);
  for (const auto& [name, values] : history.curves) add(name, values);
  std::string html;
  for (const Chart& chart : charts) html += to_html(chart);
  return html;
}

std::string render_calibration(const metrics::Classification& result) {
  Chart chart{"calibration", "confidence", {{"accuracy", {}}, {"ideal", {{0, 0}, {1, 1}}}}, false};
  for (const metrics::CalibrationBin& bin : result.calibration) {
    if (bin.count > 0) chart.lines[0].points.emplace_back(bin.confidence, bin.accuracy);
  }
  return to_html(chart);
}

/// Here and below, `names` are HTML.
std::string render_confusion_matrix(const metrics::Classification& result,
                                    const std::vector<std::string>& names, bool has_custom_names) {
  const std::vector<std::int64_t> counts = result.confusion_matrix().to_vector<std::int64_t>();
  std::string html = "<table class=\"matrix\"><thead><tr><th></th>";
  for (std::size_t column = 0; column < names.size(); ++column)
    absl::StrAppend(&html, "<th title=\"", names[column], "\">", column, "</th>");
  html += "</tr></thead>\n";
  for (std::size_t row = 0; row < names.size(); ++row) {
    absl::StrAppend(&html, "<tr><th>",
                    has_custom_names ? "<bdi>" + names[row] + "</bdi> &middot; " : "", row,
                    "</th>");
    const auto support =
        static_cast<double>(std::max<std::int64_t>(result.classes[row].support, 1));
    for (std::size_t column = 0; column < names.size(); ++column) {
      const std::int64_t count = counts[row * names.size() + column];
      // The square root keeps small fractions visible.
      absl::StrAppendFormat(&html, R"(<td class="%s" style="--opacity:%.0f%%">%s</td>)",
                            row == column ? "hit" : "miss",
                            55 * std::sqrt(static_cast<double>(count) / support),
                            count == 0 ? "" : with_commas(count));
    }
    html += "</tr>\n";
  }
  return render_card("Confusion matrix", "rows are labels, columns are predictions",
                     html + "</table>");
}

std::string render_largest_confusions(const metrics::Classification& result,
                                      const std::vector<std::string>& names) {
  std::vector<metrics::Confusion> errors = result.confusions;
  std::erase_if(errors, [](const auto& cell) { return cell.actual == cell.predicted; });
  std::ranges::stable_sort(errors, std::greater(), &metrics::Confusion::count);
  errors.resize(std::min(errors.size(), max_matrix_classes));
  std::string html = "<table><tr><th>label</th><th>prediction</th><th>examples</th></tr>\n";
  for (const auto& [actual, predicted, count] : errors) {
    absl::StrAppend(&html, "<tr><td>", names[actual], "</td><td>", names[predicted], "</td><td>",
                    with_commas(count), "</td></tr>\n");
  }
  return render_card("Most common mistakes", "", html + "</table>");
}

std::string render_class_table(const metrics::Classification& result,
                               const std::vector<std::string>& names) {
  std::string html =
      "<table><tr><th></th><th>precision</th><th>recall</th><th>F1</th><th>ROC area</th>"
      "<th>PR area</th><th>examples</th></tr>\n";
  for (std::size_t i = 0; i < names.size(); ++i) {
    const auto& [support, precision, recall, f1, roc_area, pr_area] = result.classes[i];
    absl::StrAppend(&html, "<tr><th>", names[i], "</th>");
    for (const double value : {precision, recall, f1, roc_area, pr_area})
      absl::StrAppend(&html, "<td>", std::isnan(value) ? "" : absl::StrFormat("%.3f", value),
                      "</td>");
    absl::StrAppend(&html, "<td>", with_commas(support), "</td></tr>\n");
  }
  return render_card("Classes", "", html + "</table>");
}

std::string render_classes(const metrics::Classification& result,
                           ListView<std::string> given_names) {
  std::vector<std::string> names = get_class_names(result, given_names);
  for (std::string& name : names) name = escape_html(printable(name));
  return (names.size() <= max_matrix_classes
              ? render_confusion_matrix(result, names, !given_names.empty())
              : render_largest_confusions(result, names)) +
         render_class_table(result, names);
}

}  // namespace

std::string to_html(const Report& report) {
  const std::string title = escape_html(printable(report.title));
  const auto& result = report.classification;
  return absl::StrCat(
      head, "<title>", title, "</title>\n<h1>", title, "</h1>\n",
      render_section(render_tiles(report)),
      render_section(render_curves(report.history) + (result ? render_calibration(*result) : "")),
      render_section(result ? render_classes(*result, report.class_names) : ""),
      render_section(report.graph ? render_text_card("Model", summary(*report.graph)) : ""),
      render_section(report.profile ? render_text_card("One step", report.profile->table()) : ""),
      "</html>\n");
}

void save_report(const Report& report, const std::filesystem::path& path) {
  write_file_atomically(path, [html = to_html(report)](std::ostream& file) { file << html; });
}

}  // namespace gradgraph

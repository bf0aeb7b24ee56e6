#include "training/fit/progress.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <iostream>

#include "graph/printing.h"

namespace gradgraph {
namespace {

constexpr std::chrono::milliseconds redraw_interval{100};
constexpr std::string_view erase_line = "\r\x1b[K";

/// -1 unless it is a standard stream.
int get_descriptor(const std::ostream* stream) {
  if (stream == &std::cout) return STDOUT_FILENO;
  return stream == &std::cerr || stream == &std::clog ? STDERR_FILENO : -1;
}

bool is_terminal(const std::ostream* stream) {
  const char* kind = std::getenv("TERM");
  return ::isatty(get_descriptor(stream)) == 1 &&
         (kind == nullptr || std::string_view(kind) != "dumb");
}

int get_column_count(const std::ostream* stream) {
  winsize size{};
  const bool is_known = ::ioctl(get_descriptor(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return is_known ? size.ws_col : 80;
}

std::ostream* get_log_stream(const FitOptions& options) {
  if (options.progress == Progress::silent) return nullptr;
  return options.log != nullptr ? options.log : &std::cerr;
}

double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::max(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count(),
                  1e-9);
}

std::string format_speed(double examples_per_second) {
  if (examples_per_second < 100) return absl::StrFormat("%.3g samples/s", examples_per_second);
  return with_commas(std::llround(examples_per_second)) + " samples/s";
}

std::string format_duration(double seconds) {
  return seconds < 1 ? absl::StrFormat("%.1f ms", 1000 * seconds)
                     : absl::StrFormat("%.1f s", seconds);
}

/// "1:05" or "2:01:05".
std::string format_clock_time(double seconds) {
  const std::int64_t total_seconds = std::llround(std::min(seconds, 1e15));
  if (total_seconds < 3600)
    return absl::StrFormat("%d:%02d", total_seconds / 60, total_seconds % 60);
  return absl::StrFormat("%d:%02d:%02d", total_seconds / 3600, total_seconds / 60 % 60,
                         total_seconds % 60);
}

}  // namespace

ProgressDisplay::ProgressDisplay(const FitOptions& options, std::int64_t last_epoch)
    : stream_(get_log_stream(options)),
      has_bar_(options.progress == Progress::bar ||
               (options.progress == Progress::automatic && is_terminal(stream_))),
      last_epoch_(last_epoch) {}

ProgressDisplay::~ProgressDisplay() {
  if (!is_bar_shown_ || !stream_->good()) return;
  stream_->rdbuf()->sputn(erase_line.data(), erase_line.size());
  stream_->rdbuf()->pubsync();
}

void ProgressDisplay::start_epoch(std::int64_t epoch, std::int64_t first, std::int64_t end) {
  epoch_ = epoch;
  first_ = first;
  end_ = end;
  epoch_start_ = Clock::now();
}

void ProgressDisplay::end_training() { training_seconds_ = seconds_since(epoch_start_); }

void ProgressDisplay::end_epoch(const std::vector<std::string>& names,
                                std::span<const double> values) {
  if (stream_ == nullptr) return;
  const double seconds = seconds_since(epoch_start_);
  validation_seconds_ = seconds - training_seconds_;
  std::string line = format_epoch_label();
  for (std::size_t i = 0; i < names.size(); ++i)
    absl::StrAppendFormat(&line, "  %s %#.4g", printable(names[i]), values[i]);
  absl::StrAppend(&line, "  ", format_duration(seconds), "  ",
                  format_speed(static_cast<double>(end_ - first_) / training_seconds_));
  print_line(line);
}

void ProgressDisplay::print_line(std::string_view line) {
  if (stream_ == nullptr) return;
  *stream_ << absl::StrCat(std::exchange(is_bar_shown_, false) ? erase_line : "", line, "\n")
           << std::flush;
}

std::string ProgressDisplay::format_epoch_label() const {
  const std::string last = std::to_string(last_epoch_);
  return absl::StrFormat("epoch %*d/%s", static_cast<int>(last.size()), epoch_, last);
}

void ProgressDisplay::draw_bar(std::int64_t examples_done, double loss) {
  next_redraw_ = Clock::now() + redraw_interval;
  const auto done = static_cast<double>(examples_done);
  const auto end = static_cast<double>(end_);
  const auto later_epochs = static_cast<double>(last_epoch_ - epoch_);
  const double speed = (done - static_cast<double>(first_)) / seconds_since(epoch_start_);
  const double remaining_seconds =
      (end - done + later_epochs * end) / speed + (later_epochs + 1) * validation_seconds_;
  const std::string label = format_epoch_label();
  const std::string statistics =
      absl::StrFormat(" %3d%%  loss %#.4g  %s  %s left", 100 * examples_done / end_, loss,
                      format_speed(speed), format_clock_time(remaining_seconds));

  // A line that fills the last column would wrap, and could not be overwritten.
  const std::int64_t max_width = get_column_count(stream_) - 1;
  constexpr std::int64_t typical_statistics_width = 56;
  const std::int64_t width =
      std::min<std::int64_t>(max_width - std::ssize(label) - 3 -
                                 std::max(typical_statistics_width, std::ssize(statistics)),
                             40);
  std::string bar;
  if (width > 0) {
    const std::int64_t filled = width * examples_done / end_;
    bar = absl::StrCat(" [", std::string(filled, '='), std::string(width - filled, ' '), "]");
  }
  *stream_ << absl::StrCat("\r", (label + bar + statistics).substr(0, max_width), "\x1b[K")
           << std::flush;
  is_bar_shown_ = true;
}

}  // namespace gradgraph

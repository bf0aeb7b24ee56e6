#include "executor/profile.h"
#include "graph/printing.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

namespace gradgraph {
namespace {

/// The contents of a JSON string. A step's name can be that of a user's op.
std::string escape_json(std::string_view text) {
  std::string escaped;
  for (const char byte : text) {
    const bool is_special = byte == '"' || byte == '\\' || static_cast<unsigned char>(byte) < ' ';
    escaped += is_special ? absl::StrFormat("\\u%04x", byte) : std::string(1, byte);
  }
  return escaped;
}

}  // namespace

std::string Profile::table() const {
  std::vector<int> calls(steps.size());
  std::vector<double> times(steps.size());
  double total = 0;
  for (const Event& event : events) {
    if (event.thread != 0) continue;
    ++calls[event.step];
    times[event.step] += event.duration_us;
    if (steps[event.step].depth == 0) total += event.duration_us;
  }
  std::string text = absl::StrFormat("%10s %6s %6s  %-48s %-24s %s\n", "us", "share", "calls",
                                     "step", "result", "kernel");
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (calls[i] == 0) continue;
    const Step& step = steps[i];
    absl::StrAppendFormat(&text, "%10.1f %5.1f%% %6d  %*s%-*s %-24s %s\n", times[i],
                          100 * times[i] / total, calls[i], 2 * step.depth, "", 48 - 2 * step.depth,
                          printable(step.name), step.result, step.kernel);
  }
  absl::StrAppendFormat(&text, "%10.1f in all\n", total);
  return text;
}

std::string Profile::chrome_trace() const {
  const auto write_event = [&](std::string* text, const Event& event) {
    const Step& step = steps[event.step];
    absl::StrAppendFormat(
        text,
        R"({"name": "%s", "ph": "X", "pid": 0, "tid": %d, "ts": %.3f, "dur": %.3f, "args": {"kernel": "%s", "result": "%s"}})",
        escape_json(step.name), event.thread, event.start_us, event.duration_us,
        escape_json(step.kernel), escape_json(step.result));
  };
  return "{\"traceEvents\": [\n" + absl::StrJoin(events, ",\n", write_event) + "\n]}\n";
}

}  // namespace gradgraph

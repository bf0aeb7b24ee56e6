#include "training/report/tensorboard.h"

#include <absl/crc/crc32c.h>
#include <absl/strings/str_format.h>

#include <bit>
#include <chrono>
#include <cstring>
#include <fstream>

#include "base/arena_message.h"
#include "base/files.h"
#include "gradgraph/tensorboard_event.pb.h"
#include "training/validation.h"

namespace gradgraph {
namespace {

namespace fs = std::filesystem;
using tensorboard_proto::Event;

struct Scalar {
  std::string_view tag;
  double value;
};

std::chrono::microseconds get_wall_time() {
  return std::chrono::duration_cast<std::chrono::microseconds>(
      std::chrono::system_clock::now().time_since_epoch());
}

std::string encode_little_endian(std::unsigned_integral auto number) {
  std::string bytes;
  for (std::size_t i = 0; i < sizeof(number); ++i) bytes += static_cast<char>(number >> (8 * i));
  return bytes;
}

/// The bytes, and then their CRC-32C as TFRecord masks it.
std::string append_checksum(const std::string& bytes) {
  constexpr std::uint32_t mask_offset = 0xa282ead8;
  const auto crc = static_cast<std::uint32_t>(absl::ComputeCrc32c(bytes));
  return bytes + encode_little_endian(std::rotr(crc, 15) + mask_offset);
}

/// One TFRecord, with an event at `step` whose payload `fill` sets.
std::string encode_event(std::int64_t step, absl::FunctionRef<void(Event&)> fill) {
  ArenaMessage<Event> event;
  event->set_wall_time(std::chrono::duration<double>(get_wall_time()).count());
  event->set_step(step);
  fill(*event);
  const std::string bytes = event->SerializeAsString();
  return append_checksum(encode_little_endian(std::uint64_t{bytes.size()})) +
         append_checksum(bytes);
}

/// Appends to an event file of its own, which it creates at the first write.
class EventWriter {
 public:
  explicit EventWriter(fs::path directory) : directory_(std::move(directory)) {}

  /// The scalars are in the file when this returns, so a killed process loses none.
  void write_scalars(std::int64_t step, std::span<const Scalar> scalars) {
    std::string records;
    if (!file_.is_open()) {
      create_file();
      records = encode_event(0, [](Event& event) { event.set_file_version("brain.Event:2"); });
    }
    if (!last_step_ || step <= *last_step_) {
      records += encode_event(step, [](Event& event) {
        event.mutable_session_log()->set_status(tensorboard_proto::SessionLog::START);
      });
    }
    records += encode_event(step, [&](Event& event) {
      for (const auto& [tag, value] : scalars) {
        tensorboard_proto::Summary::Value& added = *event.mutable_summary()->add_value();
        added.set_tag(tag);
        added.set_simple_value(static_cast<float>(value));
      }
    });
    last_step_ = step;
    if (file_ << records << std::flush) return;
    const int error = errno;
    file_ = {};  // A reader stops at an incomplete record, so the next write starts a new file.
    fail(ErrorCode::io, "cannot write '", path_.string(), "': ", std::strerror(error));
  }

 private:
  void create_file() {
    // TensorBoard reads the files whose names contain "tfevents", in the order of their names.
    constexpr std::int64_t microseconds_per_second = 1'000'000;
    const std::int64_t time = get_wall_time().count();
    path_ = directory_ / absl::StrFormat("events.out.tfevents.%010d.%06d",
                                         time / microseconds_per_second,
                                         time % microseconds_per_second);
    with_file_error_context("create", directory_, [&] { fs::create_directories(directory_); });
    file_.open(path_, std::ios::binary | std::ios::app);
    if (!file_) fail(ErrorCode::io, "cannot create '", path_.string(), "': ", std::strerror(errno));
    last_step_.reset();
  }

  fs::path directory_;
  fs::path path_;
  std::ofstream file_;
  std::optional<std::int64_t> last_step_;
};

}  // namespace

Listener tensorboard(const fs::path& directory, TensorBoardOptions options) {
  require_at_least("every_steps", options.every_steps, 0);
  with_file_error_context("create", directory, [&] { fs::create_directories(directory); });
  const fs::path absolute = fs::absolute(directory);
  Listener listener;
  listener.after_epoch = [writer =
                              std::make_shared<EventWriter>(absolute)](const FitStatus& status) {
    if (status.rank != 0) return;
    std::vector<Scalar> scalars{{"loss", status.loss}};
    for (const History::Curve& curve : status.history.curves)
      scalars.push_back({curve.name, curve.values.back()});
    writer->write_scalars(status.epoch, scalars);
  };
  if (options.every_steps == 0) return listener;
  // A restart discards the later points of all tags in a directory, so steps and epochs cannot
  // share one.
  listener.after_batch = [writer = std::make_shared<EventWriter>(absolute / "steps"),
                          options](const FitStatus& status) {
    if (status.rank != 0 || !status.has_updated || status.steps_done % options.every_steps != 0)
      return;
    const Scalar loss{"step_loss", status.loss};
    writer->write_scalars(status.steps_done, {&loss, 1});
  };
  return listener;
}

}  // namespace gradgraph

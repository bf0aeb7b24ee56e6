#include "training/fit/checkpoints.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/strip.h>

#include <map>

#include "base/files.h"
#include "proto/file.h"
#include "training/validation.h"

namespace gradgraph {
namespace {

namespace fs = std::filesystem;

std::string format_file_name(std::uint64_t number) {
  return absl::StrFormat("checkpoint-%06d.gg", number);
}

/// Ignores files whose names `format_file_name` does not produce.
std::map<std::uint64_t, fs::path> list_checkpoints(const fs::path& directory) {
  std::map<std::uint64_t, fs::path> found;
  with_file_error_context("list", directory, [&] {
    if (!fs::exists(directory)) return;
    for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
      const std::string name = entry.path().filename();
      std::uint64_t number = 0;
      if (absl::SimpleAtoi(absl::StripSuffix(absl::StripPrefix(name, "checkpoint-"), ".gg"),
                           &number) &&
          name == format_file_name(number) && entry.is_regular_file()) {
        found[number] = entry.path();
      }
    }
  });
  return found;
}

void save_next_checkpoint(const Graph& graph, const fs::path& directory, std::int64_t keep) {
  auto earlier = list_checkpoints(directory);
  save(graph, directory / format_file_name(earlier.empty() ? 1 : earlier.rbegin()->first + 1));
  for (; std::ssize(earlier) >= keep; earlier.erase(earlier.begin())) {
    const fs::path& oldest = earlier.begin()->second;
    with_file_error_context("remove", oldest, [&] { fs::remove(oldest); });
  }
}

}  // namespace

Listener checkpoints(const fs::path& directory, CheckpointOptions options) {
  require_at_least("every_batches", options.every_batches, 0);
  require_at_least("the number of checkpoints to keep", options.keep, 1);
  with_file_error_context("create", directory, [&] { fs::create_directories(directory); });
  const auto save_checkpoint = [directory = fs::absolute(directory),
                                options](const FitStatus& status) {
    if (status.rank == 0) save_next_checkpoint(status.graph, directory, options.keep);
  };
  Listener listener{.after_epoch = save_checkpoint};
  if (options.every_batches > 0) {
    listener.after_batch = [=](const FitStatus& status) {
      if (status.batch % options.every_batches == 0) save_checkpoint(status);
    };
  }
  return listener;
}

std::optional<fs::path> latest_checkpoint(const fs::path& directory) {
  const auto found = list_checkpoints(directory);
  return found.empty() ? std::nullopt : std::optional(found.rbegin()->second);
}

}  // namespace gradgraph

#include "executor/backends/cpu/runtime/cpu_quota.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>
#include <vector>

#include "base/memory.h"

namespace gradgraph::engine {

std::optional<int> read_cpu_quota(const std::filesystem::path& membership_file,
                                  const std::filesystem::path& mount_directory) {
  constexpr std::int64_t unlimited = std::numeric_limits<int>::max();
  std::int64_t cores = unlimited;
  std::ifstream memberships(membership_file);
  // A line is "id:controllers:path". Version 2 of cgroups names no controllers.
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() < 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(controllers, "cpu") == 0) continue;
    // A container may have only its own cgroup mounted, which is then the root.
    std::filesystem::path directory = mount_directory / (fields[1].empty() ? "" : "cpu");
    for (const std::string_view name : absl::StrSplit(fields[2], '/')) {
      directory /= name;
      // No quota is "max" in version 2, and -1 in version 1.
      std::int64_t quota = 0;
      std::int64_t period = 0;
      std::ifstream(directory / "cpu.max") >> quota >> period;
      std::ifstream(directory / "cpu.cfs_quota_us") >> quota;
      std::ifstream(directory / "cpu.cfs_period_us") >> period;
      if (quota > 0 && period > 0) cores = std::min(cores, divide_up(quota, period));
    }
  }
  return cores < unlimited ? std::optional<int>(cores) : std::nullopt;
}

}  // namespace gradgraph::engine

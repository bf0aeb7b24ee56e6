// The limit that cgroups put on a process's CPU time.
#pragma once

#include <filesystem>
#include <optional>

namespace gradgraph::engine {

/// The lowest quota of the process's cgroup and its ancestors, in cores and rounded up.
/// `membership_file` lists the cgroups, and `mount_directory` holds their hierarchies.
std::optional<int> read_cpu_quota(
    const std::filesystem::path& membership_file = "/proc/self/cgroup",
    const std::filesystem::path& mount_directory = "/sys/fs/cgroup");

}  // namespace gradgraph::engine

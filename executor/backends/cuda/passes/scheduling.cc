#include "executor/backends/cuda/passes/scheduling.h"

#include <queue>
#include <set>

namespace gradgraph::engine::cuda {
namespace {

/// These bound the time to compile a kernel, and its operand count.
constexpr int max_group_steps = 96;
constexpr std::size_t max_group_buffers = 256;
/// The host waits for a condition, and the program is then not replayed as a CUDA graph.
constexpr double synchronization_time = 50;

/// Fusion also saves traffic and gaps that the cost model omits, so it may look this much slower.
constexpr double fusion_tolerance = 1.2;
/// The same against the sum of the steps' own times, which stops small losses from adding up.
constexpr double total_fusion_tolerance = 1.5;

/// For each step, the earlier ones that it must follow.
std::vector<std::vector<int>> find_dependencies(std::span<const std::vector<Access>> accesses) {
  // A buffer's accesses form phases, within which they commute.
  struct Phases {
    AccessKind kind = AccessKind::write;
    std::vector<int> current;
    std::vector<int> previous;
  };
  HashMap<int, Phases> buffers;
  std::vector<std::vector<int>> dependencies(accesses.size());
  for (int step = 0; step < std::ssize(accesses); ++step) {
    std::vector<int>& own = dependencies[step];
    for (const Access& access : accesses[step]) {
      Phases& phases = buffers[access.buffer];
      if (access.conflicts_with({access.buffer, std::exchange(phases.kind, access.kind)}))
        phases.previous = std::exchange(phases.current, {});
      phases.current.push_back(step);
      own.insert(own.end(), phases.previous.begin(), phases.previous.end());
    }
    std::erase(own, step);
    std::ranges::sort(own);
    own.erase(std::ranges::unique(own).begin(), own.end());
  }
  return dependencies;
}

double estimate_time(const Stages& stages) {
  double total = 0;
  for (const Stage& stage : stages) {
    double longest = 0;
    for (const Group& group : stage.groups) longest = std::max(longest, group.time);
    for (const HostLoop& loop : stage.loops)
      longest =
          std::max(longest, static_cast<double>(loop.flow->count) * estimate_time(loop.bodies[0]));
    total += launch_time + longest;
  }
  return total;
}

class Scheduler {
 public:
  Scheduler(const Steps& steps, const Resources& resources, const GpuProperties& gpu, bool fuses)
      : steps_(steps),
        resources_(resources),
        gpu_(gpu),
        fuses_(fuses),
        stage_of_(steps.size(), -1),
        group_of_(steps.size(), -1) {
    for (const Step& step : steps) accesses_.push_back(list_accesses(step, resources));
    dependencies_ = find_dependencies(accesses_);
  }

  Stages run() {
    std::vector<std::vector<int>> successors(steps_.size());
    std::vector<std::size_t> pending_counts;
    std::vector<int> next;
    for (int step = 0; step < std::ssize(steps_); ++step) {
      for (const int dependency : dependencies_[step]) successors[dependency].push_back(step);
      if (pending_counts.emplace_back(dependencies_[step].size()) == 0) next.push_back(step);
    }
    while (!next.empty()) {
      stages_.emplace_back();
      std::priority_queue ready(std::greater<>(), std::exchange(next, {}));
      while (!ready.empty()) {
        const int step = ready.top();
        ready.pop();
        if (!try_to_schedule(step)) {
          next.push_back(step);
          continue;
        }
        stage_of_[step] = static_cast<int>(stages_.size());
        for (const int successor : successors[step]) {
          if (--pending_counts[successor] == 0) ready.push(successor);
        }
      }
      finish_groups();
    }
    return std::move(stages_);
  }

 private:
  struct Candidate {
    std::vector<int> steps;
    Partitionings partitionings;
    std::set<int> buffers{};
    int nested_step_count = 0;
    double time = 0;
    /// The sum of its steps' times, if each had the whole grid.
    double ideal_time = 0;
  };

  Candidate make_candidate(int index) const {
    const Step& step = steps_[index];
    Candidate candidate{{index}, list_partitionings(step, resources_)};
    for (const Access& access : accesses_[index]) candidate.buffers.insert(access.buffer);
    visit_steps(step, [&](const Step& each) {
      const auto* task = std::get_if<Task>(&each);
      // Each check has an operand of its own.
      for (std::size_t i = 0; task != nullptr && i < task->checks.size(); ++i)
        candidate.buffers.insert(task->checks[i].record);
      ++candidate.nested_step_count;
    });
    candidate.ideal_time = candidate.time = std::holds_alternative<ControlFlow>(step)
                                                ? choose_tiling(candidate.partitionings, gpu_).time
                                                : estimate_grid_time(step, gpu_);
    return candidate;
  }

  static bool fits_kernel(const Candidate& candidate) {
    return !candidate.partitionings.empty() && candidate.nested_step_count <= max_group_steps &&
           candidate.buffers.size() <= max_group_buffers;
  }

  /// Empty if the control flow is better run inside a kernel.
  std::optional<HostLoop> make_host_loop(const ControlFlow& flow,
                                         const Candidate& candidate) const {
    HostLoop loop{&flow, {}};
    for (const Steps& body : flow.bodies)
      loop.bodies.push_back(schedule_steps(body, resources_, gpu_, fuses_));
    const double time =
        static_cast<double>(flow.count) *
        (estimate_time(loop.bodies[0]) + (flow.opcode == Opcode::scan ? 0 : synchronization_time));
    return fuses_ && fits_kernel(candidate) && candidate.time <= total_fusion_tolerance * time
               ? std::nullopt
               : std::optional(std::move(loop));
  }

  bool try_to_schedule(int index) {
    std::set<int> joined_groups;
    for (const int dependency : dependencies_[index]) {
      if (stage_of_[dependency] == std::ssize(stages_)) joined_groups.insert(group_of_[dependency]);
    }
    const bool is_independent = joined_groups.empty();
    if (!is_independent && (!fuses_ || joined_groups.contains(-1))) return false;
    if (const auto* call = std::get_if<Call>(&steps_[index])) {
      if (is_independent) stages_.back().calls.push_back(call);
      return is_independent;
    }
    Candidate candidate = make_candidate(index);
    if (const auto* flow = std::get_if<ControlFlow>(&steps_[index])) {
      // A body is scheduled once, however often its loop is retried.
      if (!host_loops_.contains(index)) host_loops_[index] = make_host_loop(*flow, candidate);
      if (std::optional<HostLoop>& loop = host_loops_[index]) {
        if (is_independent) stages_.back().loops.push_back(*std::move(loop));
        return is_independent;
      }
    }
    if (!is_independent && !join_groups(candidate, joined_groups)) return false;
    for (const int group : joined_groups) candidates_[group] = {};
    for (const int step : candidate.steps) group_of_[step] = static_cast<int>(candidates_.size());
    candidates_.push_back(std::move(candidate));
    return true;
  }

  bool join_groups(Candidate& candidate, const std::set<int>& groups) const {
    const double own_time = candidate.time;
    double longest = 0;
    for (const int index : groups) {
      const Candidate& group = candidates_[index];
      candidate.steps.insert(candidate.steps.end(), group.steps.begin(), group.steps.end());
      candidate.partitionings = combine_partitionings(group.partitionings, candidate.partitionings);
      candidate.buffers.insert(group.buffers.begin(), group.buffers.end());
      candidate.nested_step_count += group.nested_step_count;
      candidate.ideal_time += group.ideal_time;
      longest = std::max(longest, group.time);
      if (!fits_kernel(candidate)) return false;
    }
    candidate.time = choose_tiling(candidate.partitionings, gpu_).time;
    return candidate.time <= fusion_tolerance * (longest + own_time) + launch_time &&
           candidate.time <= total_fusion_tolerance * candidate.ideal_time + 2 * launch_time;
  }

  void finish_groups() {
    for (Candidate& candidate : std::exchange(candidates_, {})) {
      if (candidate.steps.empty()) continue;
      std::ranges::sort(candidate.steps);
      Group& group = stages_.back().groups.emplace_back();
      for (const int step : candidate.steps) group.steps.push_back(&steps_[step]);
      group.time = candidate.time;
      if (group.steps.size() == 1 && !std::holds_alternative<ControlFlow>(*group.steps[0]))
        continue;
      const Tiling tiling = choose_tiling(candidate.partitionings, gpu_);
      group.partitioning = *tiling.partitioning;
      group.tile_size = tiling.tile_size;
    }
  }

  const Steps& steps_;
  const Resources& resources_;
  const GpuProperties& gpu_;
  bool fuses_;
  std::vector<std::vector<Access>> accesses_;
  std::vector<std::vector<int>> dependencies_;
  Stages stages_;
  /// By step: the number of stages when it was scheduled, and its index in `candidates_` or -1.
  std::vector<int> stage_of_;
  std::vector<int> group_of_;
  /// The groups of the current stage. One that has joined another is empty.
  std::vector<Candidate> candidates_;
  HashMap<int, std::optional<HostLoop>> host_loops_;
};

}  // namespace

Stages schedule_steps(const Steps& steps, const Resources& resources, const GpuProperties& gpu,
                      bool fuses) {
  return Scheduler(steps, resources, gpu, fuses).run();
}

}  // namespace gradgraph::engine::cuda

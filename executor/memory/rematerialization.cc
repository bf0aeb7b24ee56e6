// The steps before the peak of memory use are split into segments. Buffers that cross from one
// segment to another are kept. Buffers that are otherwise read only after the peak are dropped, and
// recomputed at their first use.

#include "executor/memory/rematerialization.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>

#include "base/fail.h"
#include "base/hash_map.h"
#include "executor/memory/live_ranges.h"

namespace gradgraph::engine {
namespace {

/// An arena that fits the first-level caches is not worth rematerializing.
constexpr std::int64_t min_saved_bytes = 32 << 10;
constexpr std::int64_t min_dropped_bytes = 256;
constexpr int max_segment_count = 512;

class Rematerializer {
 public:
  Rematerializer(const StepList& list, const std::vector<LiveRange>& ranges)
      : list_(list),
        uses_(list.buffers.size()),
        idle_bytes_(list.steps.size() + 2),
        crossing_bytes_(idle_bytes_) {
    std::vector<std::int64_t> live = idle_bytes_;
    for (const LiveRange& range : ranges)
      add_interval(live, range.first, range.last + 1, range.bytes);
    std::partial_sum(live.begin(), live.end(), live.begin());
    peak_step_ = static_cast<int>(std::ranges::max_element(live) - live.begin());
    collect_uses();
    find_repeatable();
    for (std::size_t id = 0; id < uses_.size(); ++id) {
      const Uses& uses = uses_[id];
      if (uses.writers.empty() || uses.writers[0] > peak_step_) continue;
      add_interval(crossing_bytes_, uses.writers[0] + 1, uses.last_use_before_peak + 1,
                   list.buffers[id].bytes);
      if (uses.is_repeatable && uses.is_used_after_peak)
        idle_bytes_[uses.writers[0] + 1] += list.buffers[id].bytes;
    }
    std::partial_sum(idle_bytes_.begin(), idle_bytes_.end(), idle_bytes_.begin());
    std::partial_sum(crossing_bytes_.begin(), crossing_bytes_.end(), crossing_bytes_.begin());
  }

  /// The end of each segment: near equal fractions of the idle bytes, at the step that the fewest
  /// bytes cross.
  std::vector<int> choose_segment_ends(double fraction, int count) const {
    const auto find_step = [&](double segments) {
      const double bytes = fraction * static_cast<double>(idle_bytes_.back()) * segments / count;
      return std::min(
          static_cast<int>(std::ranges::lower_bound(idle_bytes_, static_cast<std::int64_t>(bytes)) -
                           idle_bytes_.begin()),
          peak_step_);
    };
    std::vector<int> ends;
    for (int i = 1; i <= count; ++i) {
      const auto cost = [&, target = find_step(i)](int step) {
        return std::pair(crossing_bytes_[step], std::abs(step - target));
      };
      int best = find_step(i);
      for (int step = find_step(i - 0.5), last = find_step(i + 0.5); step < last; ++step)
        best = std::ranges::min(best, step, {}, cost);
      ends.push_back(best);
    }
    return ends;
  }

  StepList rewrite_steps(const std::vector<int>& ends) {
    result_ = {list_.buffers, {}};
    current_.resize(uses_.size());
    for (int id = 0; id < std::ssize(uses_); ++id) {
      Uses& uses = uses_[id];
      const auto end =
          uses.writers.empty() ? ends.end() : std::ranges::upper_bound(ends, uses.writers[0]);
      uses.is_dropped = uses.is_repeatable && end != ends.end() &&
                        uses.last_use_before_peak < *end &&
                        list_.buffers[id].bytes >= min_dropped_bytes;
      current_[id] = id;
    }
    for (int index = 0; index < std::ssize(list_.steps); ++index) {
      for (const StepList::Operand& operand : list_.steps[index].operands) {
        if (index > peak_step_ && uses_[operand.buffer].is_dropped)
          rematerialize_buffer(operand.buffer, index);
      }
      append(index, {});
    }
    return std::move(result_);
  }

 private:
  struct Uses {
    absl::InlinedVector<int, 2> writers;
    /// The last step up to the peak that uses it.
    int last_use_before_peak = -1;
    /// Whether a step after the peak uses it.
    bool is_used_after_peak = false;
    bool is_repeatable = false;
    bool is_dropped = false;
  };
  using Renaming = HashMap<int, int>;

  static void add_interval(std::vector<std::int64_t>& changes, int begin, int end,
                           std::int64_t bytes) {
    if (begin >= end) return;
    changes[begin] += bytes;
    changes[end] -= bytes;
  }

  void collect_uses() {
    for (int index = 0; index < std::ssize(list_.steps); ++index) {
      for (const int id : list_.steps[index].written) uses_[id].writers.push_back(index);
      for (const StepList::Operand& operand : list_.steps[index].operands) {
        if (index <= peak_step_) uses_[operand.buffer].last_use_before_peak = index;
        uses_[operand.buffer].is_used_after_peak = index > peak_step_;
      }
    }
  }

  /// A buffer is recomputed by all of its writers, and they write all of their buffers again.
  void find_repeatable() {
    std::vector<int> unrepeatable;
    for (int id = 0; id < std::ssize(uses_); ++id) {
      const StepList::Buffer& buffer = list_.buffers[id];
      uses_[id].is_repeatable = buffer.slot == arena_slot && !buffer.is_run_invariant &&
                                !uses_[id].writers.empty() &&
                                std::ranges::all_of(uses_[id].writers, [&](int step) {
                                  return step <= peak_step_ && list_.steps[step].is_repeatable;
                                });
      if (!uses_[id].is_repeatable) unrepeatable.push_back(id);
    }
    for (std::size_t next = 0; next < unrepeatable.size(); ++next) {
      for (const int step : uses_[unrepeatable[next]].writers) {
        for (const int id : list_.steps[step].written) {
          if (std::exchange(uses_[id].is_repeatable, false)) unrepeatable.push_back(id);
        }
      }
    }
  }

  /// Parameters and carries lie outside the arena, and take new values.
  bool is_overwritten(std::int64_t id, int after, int before) const {
    const auto next = std::ranges::upper_bound(uses_[id].writers, after);
    return list_.buffers[id].slot != arena_slot && next != uses_[id].writers.end() &&
           *next < before;
  }

  /// The steps that recompute the buffer `target` before step `current_step`, or nullopt if one of
  /// their inputs has been overwritten.
  std::optional<std::set<int>> find_producer_steps(int target, int current_step) const {
    std::set<int> steps;
    for (std::vector<int> pending{target}; !pending.empty();) {
      const int id = pending.back();
      pending.pop_back();
      for (const int index : uses_[id].writers) {
        if (!steps.insert(index).second) continue;
        const StepList::Step& step = list_.steps[index];
        pending.insert(pending.end(), step.written.begin(), step.written.end());
        for (const StepList::Operand& operand : step.operands) {
          if (is_overwritten(operand.buffer, index, current_step)) return std::nullopt;
          if (uses_[operand.buffer].is_dropped) pending.push_back(operand.buffer);
        }
      }
    }
    return steps;
  }

  void rematerialize_buffer(int target, int current_step) {
    Renaming copies;
    for (const int index : find_producer_steps(target, current_step).value_or(std::set<int>())) {
      for (const int id : list_.steps[index].written) {
        if (!copies.try_emplace(id, result_.buffers.size()).second) continue;
        result_.buffers.push_back(list_.buffers[id]);
        // A buffer that is kept anyway serves later steps, so its copy dies at once.
        if (std::exchange(uses_[id].is_dropped, false)) current_[id] = copies[id];
      }
      append(index, copies);
      result_.steps.back().is_rematerialized = true;
    }
    uses_[target].is_dropped = false;
  }

  void append(int index, const Renaming& copies) {
    const auto remap = [&](std::int64_t id) {
      const auto copy = copies.find(static_cast<int>(id));
      return copy != copies.end() ? copy->second : current_[id];
    };
    StepList::Step& step = result_.steps.emplace_back(list_.steps[index]);
    for (StepList::Operand& operand : step.operands) operand.buffer = remap(operand.buffer);
    for (int& id : step.written) id = remap(id);
    for (int& id : step.reusable) id = remap(id);
  }

  const StepList& list_;
  std::vector<Uses> uses_;
  int peak_step_ = 0;
  /// For each step: the bytes written before it that are live across the peak, and those that a
  /// step before the peak has yet to read.
  std::vector<std::int64_t> idle_bytes_;
  std::vector<std::int64_t> crossing_bytes_;
  StepList result_;
  /// For each buffer, the copy that holds its value now.
  std::vector<int> current_;
};

}  // namespace

void rematerialize(StepList& list, double fraction) {
  const std::vector<LiveRange> ranges = find_live_ranges(list).ranges;
  std::int64_t best_bytes = plan_arena(ranges).bytes - min_saved_bytes;
  if (best_bytes <= 0) return;
  Rematerializer rematerializer(list, ranges);
  std::optional<StepList> best;
  for (int count = 1; count <= std::min<std::int64_t>(max_segment_count, std::ssize(list.steps));
       count += 1 + count / 2) {
    StepList candidate =
        rematerializer.rewrite_steps(rematerializer.choose_segment_ends(fraction, count));
    const std::int64_t bytes = plan_arena(find_live_ranges(candidate).ranges).bytes;
    if (bytes >= best_bytes) continue;
    best_bytes = bytes;
    best = std::move(candidate);
  }
  if (best) list = *std::move(best);
}

void plan_within_memory_limit(std::int64_t memory_limit,
                              absl::FunctionRef<std::int64_t(double)> plan) {
  // The fractions do not depend on the limit, so the size that the error names is sure to fit.
  constexpr int round_count = 12;
  std::int64_t min_bytes = std::numeric_limits<std::int64_t>::max();
  for (int round = 0; round <= round_count; ++round) {
    const std::int64_t bytes = plan(static_cast<double>(round) / round_count);
    if (memory_limit == 0 || bytes <= memory_limit) return;
    min_bytes = std::min(min_bytes, bytes);
  }
  fail(ErrorCode::out_of_memory, "the run does not fit the memory limit of ", memory_limit,
       " bytes; the smallest sufficient limit is ", min_bytes, " bytes");
}

}  // namespace gradgraph::engine

#include "executor/runtime/plan_cache.h"

#include <cmath>
#include <cstring>

#include "base/fail.h"
#include "executor/runtime/feed_validation.h"
#include "executor/runtime/threads.h"
#include "graph/graph_data.h"

namespace gradgraph::engine {

PlanCache::PlanCache(Graph graph, const ExecutorOptions& options)
    : graph_(std::move(graph)), options_(options), backend_(&get_backend(resolve_device(options))) {
  constexpr int max_threads = 1024;
  if (options.threads < 0 || options.threads > max_threads)
    fail(ErrorCode::invalid_argument, "ExecutorOptions::threads must be in [0, ", max_threads,
         "], got ", options.threads);
  if (options.memory_limit < 0)
    fail(ErrorCode::invalid_argument, "ExecutorOptions::memory_limit must not be negative, got ",
         options.memory_limit);
}

std::shared_ptr<const Plan> PlanCache::get_plan(ListView<Variable> fetches, ListView<Feed> feeds,
                                                RunOptions options, bool will_run) {
  for (const Variable& fetch : fetches) check_graph(fetch);
  for (const Feed& feed : feeds) check_graph(feed.placeholder);
  const double factor = will_run ? ShapeWorkLimit::run_factor : 1;
  const PlanRequest request{fetches, feeds, options.mode,
                            options.limit_planning ? factor : HUGE_VAL,
                            options.limit_planning && !will_run};
  const int threads = get_available_thread_count(options_.threads);

  std::optional<ShapeWorkLimit> guard_limit;
  if (request.limits_guards) guard_limit.emplace(graph_, feeds, factor);
  std::vector<Tensor> guard_values;
  while (auto plan = find_plan(request, threads, guard_values)) {
    if (guard_values.size() == plan->get_guard_values().size()) return plan;
    guard_values.push_back(
        plan->evaluate_guard(guard_values.size(), feeds, guard_limit ? &*guard_limit : nullptr));
  }

  // Planning holds no lock, so it delays no run of another plan.
  check_feeds(feeds);
  ExecutorOptions plan_options = options_;
  plan_options.threads = threads;
  Entry entry{{fetches.begin(), fetches.end()},
              {},
              options.mode,
              threads,
              std::make_shared<const Plan>(graph_, request, *backend_, memory_, plan_options)};
  for (const Feed& feed : feeds)
    entry.feeds.emplace_back(feed.placeholder.index(), feed.value.type());
  const std::scoped_lock lock(mutex_);
  auto plan = entries_.emplace_front(std::move(entry)).plan;
  evict_plans();
  return plan;
}

std::shared_ptr<const Plan> PlanCache::find_plan(const PlanRequest& request, int threads,
                                                 std::span<const Tensor> guard_values) {
  const auto has_same_bytes = [](const Tensor& a, const Tensor& b) {
    return std::memcmp(a.data(), b.data(), a.byte_count()) == 0;
  };
  const auto is_same_feed = [](const auto& known, const Feed& feed) {
    return known.first == feed.placeholder.index() && known.second == feed.value.type();
  };
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    // A plan that was made under a higher limit is not reused, so a refusal never depends on
    // history.
    return entry.mode == request.mode && entry.threads == threads &&
           entry.plan->get_required_factor() <= request.work_limit_factor &&
           std::ranges::equal(entry.fetches, request.fetches, {}, &Variable::index,
                              &Variable::index) &&
           std::ranges::equal(entry.feeds, request.feeds, is_same_feed) &&
           std::ranges::mismatch(guard_values, entry.plan->get_guard_values(), has_same_bytes)
                   .in1 == guard_values.end();
  });
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  return found->plan;
}

void PlanCache::evict_plans() {
  // Without a limit, the plans for other shapes of the newest one's fetches may add this much.
  constexpr std::int64_t free_bytes = 8 << 20;
  constexpr double free_fraction = 0.15;

  if (entries_.size() > options_.cached_plans) entries_.pop_back();
  while (!entries_.empty()) {
    const Entry& newest = entries_.front();
    auto oldest = entries_.end();
    std::int64_t max_arena_bytes = 0;
    std::int64_t max_bytes = 0;
    std::int64_t unrelated_bytes = 0;
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      const Executable::Footprint footprint = entry->plan->get_program().get_footprint();
      max_arena_bytes = std::max(max_arena_bytes, footprint.arena_bytes);
      max_bytes = std::max(max_bytes, footprint.get_total());
      const bool is_variant =
          entry->mode == newest.mode && std::ranges::equal(entry->fetches, newest.fetches, {},
                                                           &Variable::index, &Variable::index);
      if (is_variant || options_.memory_limit > 0)
        oldest = entry;
      else
        unrelated_bytes += footprint.invariant_bytes;
    }
    memory_->set_max_arena_bytes(max_arena_bytes);
    const std::int64_t limit =
        options_.memory_limit > 0
            ? options_.memory_limit
            : max_bytes + std::llround(free_fraction * static_cast<double>(max_bytes)) +
                  unrelated_bytes + free_bytes;
    if (max_arena_bytes + memory_->count_value_bytes() <= limit || oldest == entries_.begin())
      return;
    entries_.erase(oldest);
  }
}

void PlanCache::check_graph(const Variable& variable) const {
  if (&GraphData::of(variable) != &GraphData::of(graph_))
    fail(ErrorCode::invalid_argument, variable, " belongs to another graph than the executor's");
}

}  // namespace gradgraph::engine

#include "executor/backends/cuda/passes/step_passes.h"

#include "base/hash_map.h"

namespace gradgraph::engine::cuda {
namespace {

// These bound a thread's registers and the time to compile.
constexpr std::size_t max_merged_nodes = 400;
constexpr std::size_t max_merged_nodes_with_reduction = 120;
constexpr int max_merged_reductions = 4;

/// `task` on the iteration space of `target`, if it has an element for each of that one's outputs.
std::optional<Task> align_task(const Task& task, const Task& target) {
  if (task.shape == target.shape && task.output_rank == target.output_rank) return task;
  if (task.has_reduction() || task.count_outputs() != target.count_outputs()) return std::nullopt;
  Sizes outputs = target.shape;
  std::fill(outputs.begin() + target.output_rank, outputs.end(), 1);
  return transform_task(task, target.shape, target.output_rank, [&](const View& view) {
    const std::optional<View> reshaped = view.try_reshape(outputs);
    return reshaped ? std::optional(reshaped->broadcast(target.shape)) : std::nullopt;
  });
}

/// Whether each load in `reader` of what `writer` stores is of the element that the same thread
/// stores.
bool reads_only_own_elements(const Task& reader, const Task& writer, const Resources& resources) {
  bool is_safe = true;
  const auto check_load = [&](const Expr& node, bool is_reduced) {
    if (node->kind != ExpressionKind::load) return;
    for (const Task::Store& store : writer.stores) {
      if (resources.get_root(store.destination.buffer) == resources.get_root(node->view.buffer))
        is_safe &= !is_reduced && node->is_plain_load() && node->view == store.destination;
    }
  };
  visit_nodes(reader, [&](const Expr& node) {
    check_load(node, false);
    if (node->kind == ExpressionKind::reduction) {
      visit_nodes(node, [&](const Expr& inner) {
        check_load(inner, true);
        return true;
      });
    }
    return true;
  });
  return is_safe;
}

/// Whether the two, on one iteration space, load the same elements of a value that is not
/// broadcast.
bool share_large_load(const Task& a, const Task& b) {
  HashSet<View> views;
  bool is_shared = false;
  for (const Task* task : {&a, &b}) {
    visit_nodes(*task, [&](const Expr& node) {
      if (node->is_plain_load() &&
          count_addressed_bytes(node->view) >= product(a.shape) * size_of(node->dtype))
        is_shared |= task == &a ? (views.insert(node->view), false) : views.contains(node->view);
      return true;
    });
  }
  return is_shared;
}

/// One task that acts as `first` and then `second`.
std::optional<Task> merge_pair(const Task& first, const Task& second, bool is_dependent,
                               const Resources& resources) {
  // An update must wait for all checks, so it cannot share a task with one or with its operand.
  if (first.is_update != second.is_update) return std::nullopt;
  std::optional<Task> merged = first;
  std::optional<Task> later = align_task(second, first);
  if (!later && !second.has_reduction())
    std::tie(merged, later) = std::pair(align_task(first, second), second);
  if (!merged || !later || !(is_dependent || share_large_load(*merged, *later)) ||
      !reads_only_own_elements(*later, *merged, resources) ||
      !reads_only_own_elements(*merged, *later, resources))
    return std::nullopt;
  for (const Task::Store& store : later->stores) {
    const int root = resources.get_root(store.destination.buffer);
    const auto has_same_root = [&](const Task::Store& other) {
      return resources.get_root(other.destination.buffer) == root;
    };
    if (std::ranges::any_of(first.stores, has_same_root)) return std::nullopt;
  }
  const std::vector<Task::Store> forwarded = merged->stores;
  const auto forward = [&](const Expr& expr) {
    return transform_nodes(expr, [&](const Expr& node) {
      const auto store = node->is_plain_load()
                             ? std::ranges::find(forwarded, node->view, &Task::Store::destination)
                             : forwarded.end();
      return store == forwarded.end() ? node : store->value;
    });
  };
  for (const Task::Store& store : later->stores)
    merged->stores.push_back({store.destination, forward(store.value)});
  for (const Task::Check& check : later->checks)
    merged->checks.push_back({forward(check.has_failed), forward(check.value), check.record});

  std::size_t node_count = merged->stores.size();
  int reduction_count = 0;
  visit_nodes(*merged, [&](const Expr& node) {
    ++node_count;
    reduction_count += node->kind == ExpressionKind::reduction ? 1 : 0;
    return true;
  });
  const bool fits =
      reduction_count <= max_merged_reductions &&
      node_count <= (reduction_count > 0 ? max_merged_nodes_with_reduction : max_merged_nodes);
  return fits ? merged : std::nullopt;
}

class TaskMerger {
 public:
  explicit TaskMerger(const Resources& resources) : resources_(resources) {}

  void add_step(Step step) {
    if (auto* task = std::get_if<Task>(&step)) {
      while (absorb_producer(*task)) {
      }
      if (merge_into_earlier_task(*task)) return;
    }
    record_accesses(step, static_cast<int>(steps_.size()));
    steps_.emplace_back(std::move(step));
  }

  Steps finish() {
    Steps result;
    for (std::optional<Step>& step : steps_) {
      if (step) result.push_back(*std::move(step));
    }
    return result;
  }

 private:
  int find_last(const Access& access) const {
    const auto found = last_positions_.find({access.buffer, access.kind});
    return found == last_positions_.end() ? -1 : found->second;
  }

  /// The position of the last step so far that `task` may not be reordered with.
  int find_last_conflict(const Task& task) const {
    int position = -1;
    for (const Access& access : list_accesses(task, resources_)) {
      for (const AccessKind kind : {AccessKind::read, AccessKind::write, AccessKind::report}) {
        if (access.conflicts_with({access.buffer, kind}))
          position = std::max(position, find_last({access.buffer, kind}));
      }
    }
    return position;
  }

  const Task* find_task(int position) const {
    if (position < 0) return nullptr;
    const std::optional<Step>& step = steps_[position];
    return step ? std::get_if<Task>(&*step) : nullptr;
  }

  void record_accesses(const Step& step, int position) {
    for (const Access& access : list_accesses(step, resources_)) {
      int& last = last_positions_.try_emplace({access.buffer, access.kind}, -1).first->second;
      last = std::max(last, position);
    }
  }

  /// Moves a task that `task` reads from, and that nothing since depends on, down into it.
  bool absorb_producer(Task& task) {
    for (const Access& access : list_accesses(task, resources_)) {
      const int position = find_last({access.buffer, AccessKind::write});
      const Task* producer = find_task(position);
      if (producer == nullptr || find_last_conflict(*producer) > position) continue;
      if (std::optional<Task> merged = merge_pair(*producer, task, true, resources_)) {
        task = *std::move(merged);
        steps_[position].reset();
        return true;
      }
    }
    return false;
  }

  /// Moves `task` up into its last dependency, or into a later task that reads the same values.
  bool merge_into_earlier_task(const Task& task) {
    const int dependency = find_last_conflict(task);
    std::vector<int> candidates{dependency};
    for (const Access& access : list_accesses(task, resources_))
      candidates.push_back(find_last({access.buffer, AccessKind::read}));
    for (const int position : candidates) {
      const Task* earlier = position >= dependency ? find_task(position) : nullptr;
      std::optional<Task> merged =
          earlier != nullptr ? merge_pair(*earlier, task, position == dependency, resources_)
                             : std::nullopt;
      if (!merged) continue;
      record_accesses(task, position);
      steps_[position] = *std::move(merged);
      return true;
    }
    return false;
  }

  const Resources& resources_;
  std::vector<std::optional<Step>> steps_;
  HashMap<std::pair<int, AccessKind>, int> last_positions_;
};

void remove_unread_stores(Steps& steps, const std::vector<bool>& is_read,
                          const Resources& resources) {
  for (Step& step : steps) {
    if (auto* flow = std::get_if<ControlFlow>(&step)) {
      for (Steps& body : flow->bodies) remove_unread_stores(body, is_read, resources);
    } else if (auto* task = std::get_if<Task>(&step)) {
      std::erase_if(task->stores, [&](const Task::Store& store) {
        const int root = resources.get_root(store.destination.buffer);
        return resources.buffers[root].kind == BufferKind::temporary && !is_read[root];
      });
    }
  }
  std::erase_if(steps, [](const Step& step) {
    const auto* task = std::get_if<Task>(&step);
    return task != nullptr && task->stores.empty() && task->checks.empty();
  });
}

}  // namespace

Steps extract_initialization(Steps& steps, const Resources& resources) {
  std::vector<bool> varies;
  for (const Buffer& buffer : resources.buffers) {
    varies.push_back(buffer.kind == BufferKind::parameter
                         ? buffer.is_updated
                         : buffer.kind != BufferKind::temporary &&
                               buffer.kind != BufferKind::constant);
  }
  std::vector<std::vector<Access>> accesses;
  for (const Step& step : steps) accesses.push_back(list_accesses(step, resources));
  // A buffer may have several writers, so a later one can make an earlier one vary.
  std::vector<bool> step_varies(steps.size());
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (std::size_t i = 0; i < steps.size(); ++i) {
      if (step_varies[i] || std::ranges::none_of(accesses[i], [&](const Access& access) {
            return varies[access.buffer];
          }))
        continue;
      has_changed = step_varies[i] = true;
      for (const Access& access : accesses[i])
        varies[access.buffer] = varies[access.buffer] || access.kind == AccessKind::write;
    }
  }
  Steps initialization;
  Steps all = std::exchange(steps, {});
  for (std::size_t i = 0; i < all.size(); ++i)
    (step_varies[i] ? steps : initialization).push_back(std::move(all[i]));
  return initialization;
}

void merge_tasks(Steps& steps, const Resources& resources) {
  TaskMerger merger(resources);
  for (Step& step : steps) {
    if (auto* flow = std::get_if<ControlFlow>(&step)) {
      for (Steps& body : flow->bodies) merge_tasks(body, resources);
    }
    merger.add_step(std::move(step));
  }
  steps = merger.finish();
}

void remove_dead_stores(Steps& initialization, Steps& main, const Resources& resources) {
  std::vector<bool> is_read(resources.buffers.size());
  for (const Steps* steps : {&initialization, &main}) {
    for (const Step& step : *steps) {
      for (const Access& access : list_accesses(step, resources))
        is_read[access.buffer] = is_read[access.buffer] || access.kind == AccessKind::read;
    }
  }
  for (Steps* steps : {&initialization, &main}) remove_unread_stores(*steps, is_read, resources);
}

}  // namespace gradgraph::engine::cuda

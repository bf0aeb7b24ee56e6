#include "executor/memory/arena_planner.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <tuple>

#include "base/memory.h"

namespace gradgraph::engine {
namespace {

/// Greedy assignment by size packs best but is quadratic, so it handles only this many of the
/// largest buffers. That takes 10 ms.
constexpr std::size_t max_greedy_buffer_count = 3000;

std::int64_t get_padded_bytes(const LiveRange& buffer) {
  return round_up(buffer.bytes, memory_alignment);
}

/// Assigns each buffer, in `order`, the lowest offset that is free throughout its live range.
void assign_greedy_by_size(std::span<const LiveRange> buffers, std::span<const int> order,
                           ArenaLayout& layout) {
  std::vector<int> by_offset;
  for (const int index : order) {
    const LiveRange& buffer = buffers[index];
    std::int64_t offset = 0;
    for (const int other : by_offset) {
      if (buffers[other].last < buffer.first || buffers[other].first > buffer.last) continue;
      if (layout.offsets[other] >= offset + get_padded_bytes(buffer)) break;
      offset = std::max(offset, layout.offsets[other] + get_padded_bytes(buffers[other]));
    }
    layout.offsets[index] = offset;
    layout.bytes = std::max(layout.bytes, offset + get_padded_bytes(buffer));
    by_offset.insert(std::ranges::upper_bound(by_offset, offset, {},
                                              [&](int other) { return layout.offsets[other]; }),
                     index);
  }
}

/// Best fit, over unbounded memory that starts at `base`.
class FreeList {
 public:
  explicit FreeList(std::int64_t base) {
    insert(base, std::numeric_limits<std::int64_t>::max() - base);
  }

  std::int64_t allocate(std::int64_t bytes) {
    const auto [size, offset] = *by_size_.lower_bound({bytes, 0});
    erase(offset, size);
    if (size > bytes) insert(offset + bytes, size - bytes);
    return offset;
  }

  void release(std::int64_t offset, std::int64_t bytes) {
    if (const auto next = by_offset_.find(offset + bytes); next != by_offset_.end()) {
      bytes += next->second;
      erase(next->first, next->second);
    }
    if (const auto next = by_offset_.lower_bound(offset); next != by_offset_.begin()) {
      const auto [start, size] = *std::prev(next);
      if (start + size == offset) {
        erase(start, size);
        offset = start;
        bytes += size;
      }
    }
    insert(offset, bytes);
  }

 private:
  void insert(std::int64_t offset, std::int64_t size) {
    by_offset_[offset] = size;
    by_size_.emplace(size, offset);
  }
  void erase(std::int64_t offset, std::int64_t size) {
    by_offset_.erase(offset);
    by_size_.erase({size, offset});
  }

  std::map<std::int64_t, std::int64_t> by_offset_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
};

/// Calls `visit(index, is_start)` for the start and the end of each live range, in step order.
template <class Visit>
void for_each_event(std::span<const LiveRange> buffers, std::span<const int> indices,
                    const Visit& visit) {
  std::vector<std::tuple<int, bool, int>> events;
  for (const int index : indices) {
    events.emplace_back(buffers[index].first, true, index);
    events.emplace_back(buffers[index].last + 1, false, index);
  }
  std::ranges::sort(events);
  for (const auto& [step, is_start, index] : events) visit(index, is_start);
}

/// Assigns offsets to `indices`, above the buffers that `layout` already has.
void assign_best_fit(std::span<const LiveRange> buffers, std::span<const int> indices,
                     ArenaLayout& layout) {
  FreeList free_list(layout.bytes);
  for_each_event(buffers, indices, [&](int index, bool is_start) {
    const std::int64_t bytes = get_padded_bytes(buffers[index]);
    if (!is_start) return free_list.release(layout.offsets[index], bytes);
    layout.offsets[index] = free_list.allocate(bytes);
    layout.bytes = std::max(layout.bytes, layout.offsets[index] + bytes);
  });
}

}  // namespace

ArenaLayout plan_arena(std::span<const LiveRange> buffers) {
  ArenaLayout layout{.offsets = std::vector<std::int64_t>(buffers.size())};
  std::vector<int> order;
  for (int i = 0; i < std::ssize(buffers); ++i) {
    if (buffers[i].bytes > 0) order.push_back(i);
  }
  std::int64_t live = 0;
  for_each_event(buffers, order, [&](int index, bool is_start) {
    live += is_start ? get_padded_bytes(buffers[index]) : -get_padded_bytes(buffers[index]);
    layout.peak_live_bytes = std::max(layout.peak_live_bytes, live);
  });

  ArenaLayout best_fit = layout;
  assign_best_fit(buffers, order, best_fit);
  if (best_fit.bytes == layout.peak_live_bytes) return best_fit;

  std::ranges::stable_sort(order, std::greater(), [&](int index) { return buffers[index].bytes; });
  const std::size_t greedy_count = std::min(order.size(), max_greedy_buffer_count);
  assign_greedy_by_size(buffers, std::span(order).first(greedy_count), layout);
  assign_best_fit(buffers, std::span(order).subspan(greedy_count), layout);
  return best_fit.bytes < layout.bytes ? best_fit : layout;
}

}  // namespace gradgraph::engine

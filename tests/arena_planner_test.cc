// Packing live ranges into an arena.

#include "executor/memory/arena_planner.h"

#include <catch2/catch_test_macros.hpp>
#include <random>

using gradgraph::engine::LiveRange;

TEST_CASE("buffers that are live at once never overlap") {
  std::mt19937 engine(1);
  for (const int count : {1, 50, 4000}) {
    std::vector<LiveRange> buffers;
    for (int i = 0; i < count; ++i)
      buffers.push_back(
          {static_cast<std::int64_t>(engine() % 5000), i, i + static_cast<int>(engine() % 40)});
    const auto layout = gradgraph::engine::plan_arena(buffers);
    int violation_count = 0;
    for (int i = 0; i < count; ++i) {
      const std::int64_t end = layout.offsets[i] + buffers[i].bytes;
      violation_count += layout.offsets[i] % 64 != 0 || end > layout.bytes ? 1 : 0;
      for (int j = i + 1; j < count && j <= buffers[i].last; ++j) {
        violation_count += std::max(layout.offsets[i], layout.offsets[j]) <
                                   std::min(end, layout.offsets[j] + buffers[j].bytes)
                               ? 1
                               : 0;
      }
    }
    CHECK(violation_count == 0);
    CHECK(layout.bytes >= layout.peak_live_bytes);
  }
}

TEST_CASE("a chain needs two buffers") {
  const auto layout = gradgraph::engine::plan_arena(
      std::vector<LiveRange>{{640, 0, 1}, {640, 1, 2}, {640, 2, 3}, {640, 3, 4}});
  CHECK(layout.bytes == 1280);
  CHECK(layout.peak_live_bytes == 1280);
}

// A back end's steps and buffers, before the buffers have addresses.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <deque>
#include <vector>

namespace gradgraph::engine {

/// Slot 0 of a run's pointers is the arena. The others are feeds, results, parameters and
/// constants.
inline constexpr std::int64_t arena_slot = 0;

struct StepList {
  struct Buffer {
    std::int64_t bytes = 0;
    std::int64_t slot = arena_slot;
    /// Whether it depends only on constants and on parameters that the run does not write.
    bool is_run_invariant = false;
    /// Scratch memory that many steps use, and that holds no value between them.
    bool is_shared_scratch = false;
  };

  struct Operand {
    int buffer;
    std::int64_t offset = 0;
  };

  struct Step {
    /// The index of its kernel in the back end's own list. A rematerialized step shares it.
    std::size_t kernel;
    absl::InlinedVector<Operand, 4> operands{};
    absl::InlinedVector<int, 4> written{};
    /// Buffers whose memory the first of `written` may reuse.
    absl::InlinedVector<int, 4> reusable{};
    /// Whether it runs only when a run-invariant buffer has changed. Such steps come first.
    bool in_initialization = false;
    /// Whether running it twice has no side effect.
    bool is_repeatable = true;
    bool is_rematerialized = false;
  };

  std::vector<Buffer> buffers;
  std::deque<Step> steps;
};

}  // namespace gradgraph::engine

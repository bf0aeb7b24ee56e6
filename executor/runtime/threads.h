// Parallel loops on the thread pool, which oneDNN also uses.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>

namespace gradgraph::engine {

/// Calls `body(part)` for each part below `part_count`, on up to as many threads. Parts must not
/// wait for each other, and what is computed must not depend on which thread runs a part. The
/// exception of the lowest part that throws is rethrown. A nested loop runs serially.
void run_in_parallel(int part_count, absl::FunctionRef<void(int part)> body);

/// The part of the outermost parallel loop that this thread is running, or -1.
int get_current_part();

struct Range {
  std::int64_t size() const { return end - begin; }

  std::int64_t begin;
  std::int64_t end;
};

/// One of `part_count` nearly equal ranges that cover [0, count).
inline Range get_partition_range(std::int64_t count, std::int64_t part, std::int64_t part_count) {
  return {count * part / part_count, count * (part + 1) / part_count};
}

/// How many of `threads` are worth starting for work of about this many cycles.
int choose_thread_count(int threads, std::int64_t cycles);

/// The threads that a run starting now can have. 0 requests OpenMP's default.
int get_available_thread_count(int requested);

}  // namespace gradgraph::engine

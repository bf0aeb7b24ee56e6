// The core's interface to the processes of a data-parallel job. `mpi_world` implements it.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gradgraph {

namespace engine {
struct Program;
}

/// All ranks must make the same calls and runs in the same order, from one thread at a time. If
/// they do not, or if one has exited, the others throw instead of waiting. If one hangs or cannot
/// be reached, they throw after a timeout, and so does every later call.
class Ranks {
 public:
  Ranks() = default;
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  virtual ~Ranks() = default;

  /// This process's index, from 0.
  virtual int rank() const = 0;
  virtual int count() const = 0;

  /// Calls `action`, and returns whether it returned true on any rank. If it throws on one, this
  /// throws on all.
  virtual bool any(const std::function<bool()>& action) = 0;
  /// Throws on all ranks, saying that they differ in `what`, unless their fingerprints are equal.
  virtual void require_same(std::string_view what, std::uint32_t fingerprint) = 0;

  /// Every rank's result of `make_message`, by rank, valid until the next call. If it throws on
  /// one, this throws on all.
  virtual std::vector<std::string_view> all_gather(
      const std::function<std::string()>& make_message) = 0;

  /// Makes the pending call and all later ones throw on every rank, with the code `cancelled`. It
  /// does not wait for the others, and any thread may call it.
  virtual void interrupt() = 0;
  /// The rank that should save after an error. It is 0, unless that one has timed out.
  virtual int get_lowest_reachable_rank() const = 0;

  /// For the executor: rewrites a program to compute only this rank's examples, and to combine
  /// results with the other ranks. Its results remain those of the full batch. `feeds` are inputs
  /// of the program.
  virtual void partition_data_parallel(engine::Program& program,
                                       std::span<const int> feeds) const = 0;
  /// For the executor, while it handles an exception from such a program: fails the others' runs.
  virtual void abandon_run() = 0;
};

}  // namespace gradgraph

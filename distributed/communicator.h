// The collectives of a job. Not installed.
//
// Every joint operation begins and ends with `synchronize`, which is always the same small
// all-reduce. A rank that has failed, exited or diverged therefore still matches the others'
// collective, and they detect it instead of deadlocking.
//
// After a timeout, a request stays pending for ever, so every buffer that MPI sees is a member.
#pragma once

#include <mpi.h>

#include <array>
#include <cstdint>
#include <exception>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "distributed/failure_detector.h"

namespace gradgraph::distributed {

/// How the ranks' buffers are reduced. Bits are combined by "or", where all but one rank have
/// zeros.
enum class Combination : std::uint8_t { sum_f32, sum_f64, bits };

/// Throws if one collective cannot carry this many bytes.
void check_exchange_size(std::int64_t byte_count);

/// One collective within a run.
struct ExchangeSize {
  Combination combination;
  std::int64_t bytes;
};

struct RankStatus {
  /// Must be the same on all ranks.
  std::uint32_t fingerprint = 0;
  bool flag = false;
  std::exception_ptr failure{};
};

class Communicator {
 public:
  /// The process's only one. The first call starts MPI. Throws after MPI_Finalize.
  static Communicator& world();

  int rank() const { return rank_; }
  int count() const { return count_; }
  FailureDetector& get_failure_detector() { return detector_; }

  /// Returns whether any rank's flag is set. Throws on all ranks if one has failed or exited, or if
  /// they differ in the fingerprint of `what`.
  bool synchronize(std::string_view what, const RankStatus& status);

  /// Every rank's message, valid until the next call. It must follow a `synchronize`.
  std::vector<std::string_view> all_gather(std::string message);

  /// Opens a run, which must start each of these exchanges in order. They must outlive it.
  void begin_run(std::span<const ExchangeSize> sizes, std::uint32_t run_fingerprint);
  /// The send buffer, to be filled before `start_next`.
  std::byte* get_send_buffer() { return exchanges_[started_count_].sent.data(); }
  void start_next() { start(false); }
  /// The combined data. Throws if a rank has failed, so that nothing reads incomplete data.
  const std::byte* wait(std::size_t exchange);
  /// Completes the remaining collectives of the run, if one is open. Throws if it has failed on any
  /// rank.
  void end_run(const std::exception_ptr& failure = {});

 private:
  struct Buffers {
    std::vector<std::byte> sent;
    std::vector<std::byte> received;
  };

  /// The fields that `synchronize` reduces with MPI_MAX. The last two hold the rank count minus the
  /// rank, which selects the lowest rank, or else 0.
  enum Field : std::uint8_t {
    fingerprint,
    negated_fingerprint,
    flag,
    failed,
    exiting,
    field_count
  };
  using StatusVector = std::array<std::int64_t, field_count>;

  /// What a wait is for. A `status` is small, and the wait at `exit` has no timeout.
  enum class Wait : std::uint8_t { data, status, exit };

  Communicator();
  /// Throws after a timeout or an interruption.
  void require_connected();
  /// Must precede each collective. Returns `request`.
  MPI_Request* begin_collective(MPI_Request& request);
  void wait_for_requests(std::span<MPI_Request> requests, Wait kind);
  void reduce_status(const StatusVector& local, Wait kind);
  void start(bool has_failed);
  [[noreturn]] void broadcast_failure(int source, const std::exception_ptr& local);
  /// Returns whether MPI can be finalized.
  bool leave_job();
  bool is_forked_child() const;

  int process_id_;
  MPI_Comm comm_;
  FailureDetector detector_;
  int rank_ = 0;
  int count_ = 1;
  /// A rank that is known to have exited, or -1.
  int exited_rank_ = -1;
  bool is_running_ = false;
  bool has_thrown_disconnection_ = false;
  std::span<const ExchangeSize> sizes_;
  std::size_t started_count_ = 0;
  /// These only grow, so that a run of known shapes allocates nothing.
  std::vector<Buffers> exchanges_;
  std::vector<MPI_Request> requests_;
  StatusVector status_{};
  MPI_Request status_request_ = MPI_REQUEST_NULL;
  /// Of `all_gather`, by rank.
  std::vector<std::int64_t> message_sizes_;
  std::vector<std::string> messages_;
  std::vector<MPI_Request> message_requests_;
};

}  // namespace gradgraph::distributed

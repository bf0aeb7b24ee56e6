// Detects ranks that hang or cannot be reached, which MPI does not report. Not installed.
//
// A thread on each rank exchanges heartbeats with all others, so a rank that is only slow stays
// reachable. The first failure is sent to all ranks and is final. After it, nothing may call MPI,
// because Open MPI aborts the process as soon as it notices a closed connection.
#pragma once

#include <mpi.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"

namespace gradgraph::distributed {

/// Measures time in a polling loop, except while the process is suspended. Suspending the whole
/// job therefore causes no timeout.
class PollTimer {
 public:
  /// The seconds since construction or the previous call.
  double measure_interval();

 private:
  std::chrono::steady_clock::time_point previous_ = std::chrono::steady_clock::now();
};

class FailureDetector {
 public:
  /// Collective. Throws on all ranks if a timeout in rank 0's environment is invalid. There are no
  /// heartbeats unless all ranks have MPI_THREAD_MULTIPLE.
  explicit FailureDetector(MPI_Comm comm);

  bool has_failed() const { return has_failed_; }
  /// Only after a failure.
  Error get_error() const;
  /// 0 until there is a failure.
  int get_lowest_reachable_rank() const;

  /// Tells the others how far this rank has come, so that they can name the one that is late.
  void count_collective() { ++collective_count_; }
  /// Extends the heartbeat timeout, since a heartbeat may be queued behind this many bytes.
  void allow_for_transfer(std::int64_t byte_count);
  /// Records a failure if a collective has been pending for longer than the wait timeout.
  void check_wait(double waited_seconds);
  /// Records a failure. Any thread may call it.
  void interrupt();

  /// Ends the heartbeats, once no rank will start another collective.
  void stop();
  /// For a process that exits after a failure. mpirun kills all ranks when the first one exits, so
  /// this gives the lowest reachable rank time to save.
  void delay_exit();

 private:
  enum class Kind : std::uint8_t { heartbeat, heartbeat_timeout, wait_timeout, interruption };

  struct Message {
    Kind kind = Kind::heartbeat;
    /// The rank that found the failure, and the one that caused it or else -1.
    int reporter = 0;
    int suspect = -1;
    std::int64_t collective_count = 0;
  };

  struct Peer {
    std::string host;
    double silent_seconds = 0;
    std::int64_t collective_count = 0;
    /// The buffer of `request`.
    Message sent;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void run(const std::stop_token& stop_token);
  void send_heartbeats();
  void receive_messages();
  void check_silence(double elapsed_seconds);
  void send_failure();
  /// Keeps only the first failure. The caller holds `mutex_`.
  void record_failure(const Message& failure);
  std::string describe_rank(int rank) const;

  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  double heartbeat_timeout_ = 0;
  double wait_timeout_ = 0;
  std::atomic<std::int64_t> collective_count_ = 0;
  std::atomic<std::int64_t> max_transfer_bytes_ = 0;
  std::atomic<bool> has_failed_ = false;
  mutable std::mutex mutex_;
  /// By rank, including this one.
  std::vector<Peer> peers_;
  Message failure_;
  int lowest_reachable_rank_ = 0;
  std::jthread thread_;
};

}  // namespace gradgraph::distributed

#include "distributed/failure_detector.h"

#include <absl/strings/numbers.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/fail.h"

namespace gradgraph::distributed {
namespace {

constexpr const char* heartbeat_timeout_name = "GRADGRAPH_HEARTBEAT_TIMEOUT";
constexpr const char* wait_timeout_name = "GRADGRAPH_WAIT_TIMEOUT";
constexpr double default_heartbeat_timeout = 30;
constexpr double default_wait_timeout = 3600;
constexpr double heartbeats_per_timeout = 20;

/// An interruption must reach all ranks within the 0.25 s between mpirun's SIGTERM and SIGKILL.
constexpr std::chrono::milliseconds poll_interval{20};
/// A longer gap between two polls means that the process was suspended.
constexpr double max_poll_seconds = 0.25;
/// A little below a link of 100 Mb/s.
constexpr double min_bytes_per_second = 1e7;

/// Collective. The seconds in rank 0's environment, which mpirun need not pass to other hosts.
double read_timeout(const char* name, double default_seconds, MPI_Comm comm) {
  double seconds = default_seconds;
  const char* text = std::getenv(name);
  if (text != nullptr && !absl::SimpleAtod(text, &seconds)) seconds = 0;
  MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, comm);
  if (seconds > 0) return seconds;
  fail(ErrorCode::invalid_argument, name,
       " on rank 0 must be a positive number of seconds, or inf");
}

}  // namespace

double PollTimer::measure_interval() {
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::duration<double> elapsed = now - previous_;
  previous_ = now;
  return std::min(elapsed.count(), max_poll_seconds);
}

FailureDetector::FailureDetector(MPI_Comm comm)
    : heartbeat_timeout_(read_timeout(heartbeat_timeout_name, default_heartbeat_timeout, comm)),
      wait_timeout_(read_timeout(wait_timeout_name, default_wait_timeout, comm)) {
  MPI_Comm_dup(comm, &comm_);
  MPI_Comm_rank(comm_, &rank_);
  int rank_count = 0;
  MPI_Comm_size(comm_, &rank_count);

  std::vector<std::array<char, MPI_MAX_PROCESSOR_NAME>> hosts(rank_count);
  int length = 0;
  MPI_Get_processor_name(hosts[rank_].data(), &length);
  MPI_Allgather(MPI_IN_PLACE, 0, MPI_CHAR, hosts.data(), MPI_MAX_PROCESSOR_NAME, MPI_CHAR, comm_);
  for (const auto& host : hosts) peers_.emplace_back().host = host.data();

  int thread_level = 0;
  MPI_Query_thread(&thread_level);
  MPI_Allreduce(MPI_IN_PLACE, &thread_level, 1, MPI_INT, MPI_MIN, comm_);
  if (rank_count > 1 && thread_level == MPI_THREAD_MULTIPLE)
    thread_ = std::jthread([this](const std::stop_token& stop_token) { run(stop_token); });
}

void FailureDetector::run(const std::stop_token& stop_token) {
  const double heartbeat_interval =
      std::min({heartbeat_timeout_, wait_timeout_, default_heartbeat_timeout}) /
      heartbeats_per_timeout;
  PollTimer timer;
  double seconds_since_heartbeat = heartbeat_interval;
  while (!has_failed_ && !stop_token.stop_requested()) {
    const double elapsed_seconds = timer.measure_interval();
    seconds_since_heartbeat += elapsed_seconds;
    if (seconds_since_heartbeat >= heartbeat_interval) {
      seconds_since_heartbeat = 0;
      send_heartbeats();
    }
    receive_messages();
    check_silence(elapsed_seconds);
    std::this_thread::sleep_for(poll_interval);
  }
  for (Peer& peer : peers_) {
    if (peer.request != MPI_REQUEST_NULL) MPI_Request_free(&peer.request);
  }
  if (has_failed_) send_failure();
}

void FailureDetector::send_heartbeats() {
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    Peer& peer = peers_[rank];
    int is_sent = 0;
    MPI_Test(&peer.request, &is_sent, MPI_STATUS_IGNORE);
    if (rank == rank_ || is_sent == 0) continue;
    peer.sent.collective_count = collective_count_;
    MPI_Isend(&peer.sent, sizeof(Message), MPI_BYTE, rank, 0, comm_, &peer.request);
  }
}

void FailureDetector::receive_messages() {
  // A probe that finds nothing reads from the network, and only the next one finds the result.
  for (int miss_count = 0; miss_count < 2 && !has_failed_;) {
    int is_found = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, 0, comm_, &is_found, &status);
    miss_count = is_found == 0 ? miss_count + 1 : 0;
    if (is_found == 0) continue;
    Message message;
    MPI_Recv(&message, sizeof(Message), MPI_BYTE, status.MPI_SOURCE, 0, comm_, MPI_STATUS_IGNORE);
    const std::scoped_lock lock(mutex_);
    Peer& peer = peers_[status.MPI_SOURCE];
    peer.silent_seconds = 0;
    if (message.kind == Kind::heartbeat) {
      peer.collective_count = message.collective_count;
    } else {
      record_failure(message);
    }
  }
}

void FailureDetector::check_silence(double elapsed_seconds) {
  const double max_silent_seconds =
      heartbeat_timeout_ + static_cast<double>(max_transfer_bytes_) / min_bytes_per_second;
  const std::scoped_lock lock(mutex_);
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    if (rank == rank_) continue;
    peers_[rank].silent_seconds += elapsed_seconds;
    if (peers_[rank].silent_seconds > max_silent_seconds)
      record_failure({Kind::heartbeat_timeout, rank_, rank});
  }
}

// Every rank forwards the failure, since the reporter may have no link to some of the others.
void FailureDetector::send_failure() {
  std::vector<MPI_Request> requests(peers_.size(), MPI_REQUEST_NULL);
  for (int rank = 0; rank < std::ssize(peers_); ++rank) {
    if (rank != rank_ && rank != failure_.reporter)
      MPI_Isend(&failure_, sizeof(Message), MPI_BYTE, rank, 0, comm_, &requests[rank]);
  }
  // A rank that the message does not reach misses this rank's heartbeats instead.
  constexpr int max_attempt_count = 20;
  int are_sent = 0;
  for (int attempt = 0; attempt < max_attempt_count && are_sent == 0; ++attempt) {
    MPI_Testall(static_cast<int>(requests.size()), requests.data(), &are_sent, MPI_STATUSES_IGNORE);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void FailureDetector::record_failure(const Message& failure) {
  if (has_failed_) return;
  failure_ = failure;
  // Ranks that became unreachable together do not time out at the same poll.
  const auto is_unreachable = [&](int rank) {
    return peers_[rank].silent_seconds > heartbeat_timeout_ / 2 ||
           (failure.kind == Kind::wait_timeout && rank == failure.suspect);
  };
  while (lowest_reachable_rank_ < rank_ && is_unreachable(lowest_reachable_rank_))
    ++lowest_reachable_rank_;
  has_failed_ = true;
}

void FailureDetector::allow_for_transfer(std::int64_t byte_count) {
  if (byte_count > max_transfer_bytes_) max_transfer_bytes_ = byte_count;
}

void FailureDetector::check_wait(double waited_seconds) {
  if (waited_seconds <= wait_timeout_) return;
  const std::scoped_lock lock(mutex_);
  peers_[rank_].collective_count = collective_count_;
  const auto slowest = std::ranges::min_element(peers_, {}, &Peer::collective_count);
  const bool is_known = thread_.joinable() && slowest->collective_count < collective_count_;
  record_failure(
      {Kind::wait_timeout, rank_, is_known ? static_cast<int>(slowest - peers_.begin()) : -1});
}

void FailureDetector::interrupt() {
  const std::scoped_lock lock(mutex_);
  record_failure({Kind::interruption, rank_});
}

std::string FailureDetector::describe_rank(int rank) const {
  return rank < 0 ? "the other ranks" : absl::StrCat("rank ", rank, " on ", peers_[rank].host);
}

Error FailureDetector::get_error() const {
  const std::string reporter = describe_rank(failure_.reporter);
  const std::string suspect = describe_rank(failure_.suspect);
  if (failure_.kind == Kind::interruption)
    return {ErrorCode::cancelled, absl::StrCat(reporter, " was interrupted")};
  if (failure_.kind == Kind::wait_timeout) {
    return {ErrorCode::io,
            absl::StrCat(reporter, " has waited ", wait_timeout_, " s for ", suspect,
                         " to join a collective call: if that is no deadlock, raise ",
                         wait_timeout_name)};
  }
  return {ErrorCode::io, absl::StrCat(suspect, " has sent no heartbeat to ", reporter, " for ",
                                      heartbeat_timeout_, " s (", heartbeat_timeout_name,
                                      "): the process is stopped or the link is down")};
}

int FailureDetector::get_lowest_reachable_rank() const {
  const std::scoped_lock lock(mutex_);
  return lowest_reachable_rank_;
}

void FailureDetector::stop() { thread_ = {}; }

void FailureDetector::delay_exit() {
  stop();
  if (rank_ == 0) return;
  // Rank 0 may be saving beyond a broken link, where mpirun can still reach it.
  const double delay_seconds = get_lowest_reachable_rank() == rank_
                                   ? std::min(heartbeat_timeout_, default_heartbeat_timeout)
                                   : wait_timeout_;
  PollTimer timer;
  double waited_seconds = 0;
  while (waited_seconds < delay_seconds) {
    std::this_thread::sleep_for(poll_interval);
    waited_seconds += timer.measure_interval();
  }
}

}  // namespace gradgraph::distributed

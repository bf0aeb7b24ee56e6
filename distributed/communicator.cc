#include "distributed/communicator.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <thread>

#include "base/fail.h"
#include "base/memory.h"

namespace gradgraph::distributed {
namespace {

/// A wait for a status sleeps between polls after this long, and leaves the core to other ranks.
constexpr double max_spin_seconds = 0.1;

/// Each exchange ends in this many bytes that are zero unless a rank has failed.
constexpr std::int64_t marker_bytes = 8;
/// Repeated, it is a positive number in each combination's type.
constexpr std::byte failure_marker{0x3f};

/// Unwinds a run that has failed on another rank.
struct RemoteFailure : std::exception {};

Error to_error(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return error;
  } catch (const std::exception& error) {
    return {ErrorCode::invalid_argument, error.what()};
  } catch (...) {
    return {ErrorCode::invalid_argument, "an exception of unknown type"};
  }
}

bool is_local_failure(const std::exception_ptr& failure) {
  try {
    if (failure) std::rethrow_exception(failure);
    return false;
  } catch (const RemoteFailure&) {
    return false;
  } catch (...) {
    return true;
  }
}

bool is_mpi_finalized() {
  int is_finalized = 0;
  MPI_Finalized(&is_finalized);
  return is_finalized != 0;
}

/// Whether `create_communicator` has initialized MPI, which must then be finalized at exit.
bool owns_mpi = false;

MPI_Comm create_communicator() {
  int is_initialized = 0;
  MPI_Initialized(&is_initialized);
  if (is_initialized == 0) {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
    owns_mpi = true;
  }
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_ARE_FATAL);
  return comm;
}

}  // namespace

void check_exchange_size(std::int64_t byte_count) {
  // MPI counts elements in an int, and ours have at least 4 bytes.
  constexpr std::int64_t max_byte_count = std::int64_t{4} * (INT_MAX - 2);
  if (byte_count > max_byte_count) {
    fail(ErrorCode::out_of_range, "the ranks would exchange ", byte_count,
         " bytes at once, and MPI takes at most ", max_byte_count);
  }
}

Communicator& Communicator::world() {
  if (is_mpi_finalized())
    fail(ErrorCode::invalid_argument, "MPI cannot be used after MPI_Finalize");
  static auto* const instance = new Communicator;
  return *instance;
}

Communicator::Communicator()
    : process_id_(::getpid()), comm_(create_communicator()), detector_(comm_) {
  MPI_Comm_rank(comm_, &rank_);
  MPI_Comm_size(comm_, &count_);
  message_sizes_.resize(count_);
  messages_.resize(count_);
  message_requests_.resize(count_, MPI_REQUEST_NULL);

  // A process that exits within a run does not finalize, which makes mpirun end the job.
  // A forked child inherits the handler, and must leave MPI to its parent.
  std::atexit([] {
    if (is_mpi_finalized() || world().is_running_ || world().is_forked_child()) return;
    if (!owns_mpi && !world().detector_.has_failed()) return;
    if (world().leave_job()) MPI_Finalize();
  });

  // MPI_Finalize first deletes the attributes of MPI_COMM_SELF, whoever calls it. It would then
  // wait for ever for a rank that has timed out.
  const auto on_finalize = [](MPI_Comm, int, void* self, void*) -> int {
    if (!static_cast<Communicator*>(self)->leave_job()) std::_Exit(EXIT_FAILURE);
    return MPI_SUCCESS;
  };
  int key = 0;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, this);
}

bool Communicator::is_forked_child() const { return ::getpid() != process_id_; }

bool Communicator::leave_job() {
  if (exited_rank_ >= 0 || is_forked_child()) return true;
  const bool was_reported = has_thrown_disconnection_;
  try {
    StatusVector local{};
    local[exiting] = count_ - rank_;
    reduce_status(local, Wait::exit);
    return true;
  } catch (const Error& error) {
    if (!was_reported) std::cerr << "gradgraph: " << error.what() << '\n';
  }
  std::cout.flush();
  std::fflush(nullptr);
  detector_.delay_exit();
  return false;
}

void Communicator::require_connected() {
  if (!detector_.has_failed()) return;
  has_thrown_disconnection_ = true;
  throw detector_.get_error();
}

MPI_Request* Communicator::begin_collective(MPI_Request& request) {
  require_connected();
  detector_.count_collective();
  return &request;
}

void Communicator::wait_for_requests(std::span<MPI_Request> requests, Wait kind) {
  PollTimer timer;
  double waited_seconds = 0;
  while (true) {
    require_connected();
    int are_done = 0;
    MPI_Testall(static_cast<int>(requests.size()), requests.data(), &are_done, MPI_STATUSES_IGNORE);
    if (are_done != 0) return;
    waited_seconds += timer.measure_interval();
    if (kind != Wait::exit) detector_.check_wait(waited_seconds);
    if (kind != Wait::data && waited_seconds > max_spin_seconds)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void Communicator::reduce_status(const StatusVector& local, Wait kind) {
  MPI_Request* request = begin_collective(status_request_);
  status_ = local;
  MPI_Iallreduce(MPI_IN_PLACE, status_.data(), field_count, MPI_INT64_T, MPI_MAX, comm_, request);
  wait_for_requests({request, 1}, kind);
  if (status_[exiting] == 0) return;
  exited_rank_ = count_ - static_cast<int>(status_[exiting]);
  detector_.stop();
}

bool Communicator::synchronize(std::string_view what, const RankStatus& status) {
  if (is_forked_child())
    fail(ErrorCode::invalid_argument, "a forked child process cannot use the ranks of its parent");
  if (status.failure && detector_.has_failed()) std::rethrow_exception(status.failure);
  if (exited_rank_ < 0) {
    const std::int64_t local = status.fingerprint;
    reduce_status({local, -local, status.flag ? 1 : 0, status.failure ? count_ - rank_ : 0},
                  Wait::status);
  }
  if (exited_rank_ >= 0) {
    if (status.failure) std::rethrow_exception(status.failure);
    fail(ErrorCode::io, "rank ", exited_rank_, " has ended, so the job cannot continue");
  }
  if (status_[failed] != 0)
    broadcast_failure(count_ - static_cast<int>(status_[failed]), status.failure);
  if (status_[fingerprint] != -status_[negated_fingerprint])
    fail(ErrorCode::invalid_argument, "the ranks differ in ", what);
  return status_[flag] != 0;
}

void Communicator::broadcast_failure(int source, const std::exception_ptr& local) {
  // The error's code, and then its text.
  std::string message;
  if (rank_ == source) {
    const Error error = to_error(local);
    message = static_cast<char>(error.code()) + std::string(error.what());
  }
  const std::string_view received = all_gather(std::move(message))[source];
  if (local) std::rethrow_exception(local);
  fail(static_cast<ErrorCode>(received[0]), "on rank ", source, ": ", received.substr(1));
}

std::vector<std::string_view> Communicator::all_gather(std::string message) {
  MPI_Request* request = begin_collective(status_request_);
  message_sizes_[rank_] = std::ssize(message);
  MPI_Iallgather(MPI_IN_PLACE, 0, MPI_INT64_T, message_sizes_.data(), 1, MPI_INT64_T, comm_,
                 request);
  wait_for_requests({request, 1}, Wait::status);
  const std::int64_t total_bytes = std::reduce(message_sizes_.begin(), message_sizes_.end());
  check_exchange_size(total_bytes);
  detector_.allow_for_transfer(total_bytes);

  messages_[rank_] = std::move(message);
  try {
    for (int rank = 0; rank < count_; ++rank) {
      // Otherwise a rank would keep one batch for each of the others.
      if (message_sizes_[rank] == 0) std::string().swap(messages_[rank]);
      messages_[rank].resize(round_up(message_sizes_[rank], sizeof(std::uint32_t)));
    }
  } catch (const std::bad_alloc&) {
    detector_.interrupt();  // The others are already in a broadcast that this rank cannot join.
    throw;
  }
  std::vector<std::string_view> received;
  for (int rank = 0; rank < count_; ++rank) {
    const std::size_t word_count = messages_[rank].size() / sizeof(std::uint32_t);
    received.emplace_back(messages_[rank].data(), message_sizes_[rank]);
    if (word_count == 0) continue;
    MPI_Ibcast(messages_[rank].data(), static_cast<int>(word_count), MPI_UINT32_T, rank, comm_,
               begin_collective(message_requests_[rank]));
  }
  wait_for_requests(message_requests_, Wait::data);
  return received;
}

void Communicator::begin_run(std::span<const ExchangeSize> sizes, std::uint32_t run_fingerprint) {
  require_connected();
  RankStatus status{run_fingerprint};
  std::int64_t total_bytes = 0;
  try {
    exchanges_.resize(std::max(exchanges_.size(), sizes.size()));
    requests_.assign(sizes.size(), MPI_REQUEST_NULL);
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      const std::size_t bytes = sizes[i].bytes + marker_bytes;
      total_bytes += sizes[i].bytes;
      for (std::vector<std::byte>* buffer : {&exchanges_[i].sent, &exchanges_[i].received})
        buffer->resize(std::max(buffer->size(), bytes));
    }
  } catch (const std::bad_alloc&) {
    status.failure = std::make_exception_ptr(
        Error(ErrorCode::out_of_memory, "cannot allocate the buffers of the collectives"));
  }
  synchronize("their programs or feeds: each rank must be fed the same full batch", status);
  detector_.allow_for_transfer(total_bytes);
  sizes_ = sizes;
  started_count_ = 0;
  is_running_ = true;
}

void Communicator::start(bool has_failed) {
  MPI_Request* request = begin_collective(requests_[started_count_]);
  const auto [combination, bytes] = sizes_[started_count_];
  auto& [sent, received] = exchanges_[started_count_];
  std::fill_n(sent.data() + bytes, marker_bytes, has_failed ? failure_marker : std::byte{});
  MPI_Datatype type = MPI_UINT64_T;
  if (combination == Combination::sum_f32) type = MPI_FLOAT;
  if (combination == Combination::sum_f64) type = MPI_DOUBLE;
  const std::int64_t count = (bytes + marker_bytes) / (type == MPI_FLOAT ? 4 : 8);
  MPI_Iallreduce(sent.data(), received.data(), static_cast<int>(count), type,
                 combination == Combination::bits ? MPI_BOR : MPI_SUM, comm_, request);
  ++started_count_;
  // A collective advances only within calls to MPI.
  int are_done = 0;
  MPI_Testall(static_cast<int>(started_count_), requests_.data(), &are_done, MPI_STATUSES_IGNORE);
}

const std::byte* Communicator::wait(std::size_t exchange) {
  wait_for_requests({&requests_[exchange], 1}, Wait::data);
  const std::byte* data = exchanges_[exchange].received.data();
  if (std::ranges::count(std::span(data + sizes_[exchange].bytes, marker_bytes), std::byte{}) !=
      marker_bytes)
    throw RemoteFailure();
  return data;
}

void Communicator::end_run(const std::exception_ptr& failure) {
  if (!is_running_) return;
  is_running_ = false;
  while (started_count_ < sizes_.size()) start(true);
  wait_for_requests(requests_, Wait::data);
  synchronize("the final status of a run",
              {.failure = is_local_failure(failure) ? failure : nullptr});
}

}  // namespace gradgraph::distributed

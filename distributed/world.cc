// The ranks of MPI_COMM_WORLD.

#include "distributed.h"
#include "distributed/communicator.h"
#include "distributed/spmd_partitioner.h"

namespace gradgraph {
namespace {

constexpr std::string_view call_sequences = "their sequences of collective calls";

distributed::RankStatus run_action(const std::function<bool()>& action) {
  distributed::RankStatus status;
  try {
    status.flag = action();
  } catch (...) {
    status.failure = std::current_exception();
  }
  return status;
}

class World final : public Ranks {
 public:
  int rank() const override { return communicator_.rank(); }
  int count() const override { return communicator_.count(); }

  bool any(const std::function<bool()>& action) override {
    return communicator_.synchronize(call_sequences, run_action(action));
  }

  std::vector<std::string_view> all_gather(
      const std::function<std::string()>& make_message) override {
    std::string message;
    distributed::RankStatus status = run_action([&] {
      message = make_message();
      return false;
    });
    status.fingerprint = 1;  // Distinguishes this call from `any`.
    communicator_.synchronize(call_sequences, status);
    return communicator_.all_gather(std::move(message));
  }

  void interrupt() override { communicator_.get_failure_detector().interrupt(); }

  int get_lowest_reachable_rank() const override {
    return communicator_.get_failure_detector().get_lowest_reachable_rank();
  }

  void require_same(std::string_view what, std::uint32_t fingerprint) override {
    communicator_.synchronize(what, {fingerprint});
  }

  void partition_data_parallel(engine::Program& program,
                               std::span<const int> feeds) const override {
    distributed::partition_data_parallel(program, feeds, rank(), count());
  }

  void abandon_run() override { communicator_.end_run(std::current_exception()); }

 private:
  distributed::Communicator& communicator_ = distributed::Communicator::world();
};

}  // namespace

std::shared_ptr<Ranks> mpi_world() { return std::make_shared<World>(); }

}  // namespace gradgraph

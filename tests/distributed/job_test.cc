// Whole jobs, which these tests start with mpirun and watch from outside. The hidden test cases are
// the programs that those jobs run.

#include <gradgraph/distributed.h>
#include <mpi.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>
#include <fstream>
#include <sstream>
#include <thread>

#include "models.h"

namespace {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

std::string make_mpirun_command(int ranks) {
  return "'" MPIRUN "' --host localhost -n " + std::to_string(ranks);
}

constexpr const char* train =
    " '" COMMAND_PATH
    "' train --loss loss --input x=x.npy --input y=y.npy --optimizer momentum --batch-size 7 ";

/// It is in f64, so that a long run still equals that of one process.
constexpr const char* long_run_problem = "mixed losses";

void write_inputs(const std::string& problem_name, const fs::path& directory) {
  const Problem problem = get_problems().at(problem_name)(16);
  gg::save(problem.graph, directory / "model.gg");
  for (const auto& [input, value] : problem.data)
    gg::save_npy(value, directory / (input.name() + ".npy"));
}

/// Checks that out.gg has the weights that one process has after as many steps.
void check_saved_state(const fs::path& directory) {
  const gg::Graph saved = gg::load(directory / "out.gg");
  const std::int64_t step_count = gg::Trainer::resume(saved).steps_done();
  REQUIRE(step_count >= 6);
  const Problem problem = get_problems().at(long_run_problem)(16);
  const gg::Variable weights = problem.graph["w"];
  gg::Trainer trainer(problem.loss, gg::Momentum{});
  const gg::Listener stopper{.after_batch = [&](gg::FitStatus& status) {
    if (trainer.steps_done() == step_count) status.stop();
  }};
  trainer.fit(problem.data, {.epochs = 1000000,
                             .batch_size = 7,
                             .listeners = {stopper},
                             .progress = gg::Progress::silent});
  CAPTURE(step_count);
  CHECK(gg::eval(gg::max(gg::abs(weights - weights.graph().constant(saved["w"].value()))))
            .item<double>() < 1e-9);
}

/// A temporary directory with a model and its data, in which commands run.
class Job {
 public:
  explicit Job(const std::string& problem_name = "images") {
    fs::create_directories(directory);
    write_inputs(problem_name, directory);
  }
  ~Job() { fs::remove_all(directory); }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// Returns whether it succeeded.
  bool run(const std::string& command) {
    const int status =  // NOLINTNEXTLINE(bugprone-command-processor)
        std::system(("cd '" + directory.string() + "' && { " + command + "; } >log 2>&1").c_str());
    std::ostringstream text;
    text << std::ifstream(directory / "log").rdbuf();
    output = text.str();
    UNSCOPED_INFO(output);
    return status == 0;
  }

  int count_occurrences(std::string_view text) const {
    int found = 0;
    for (auto at = output.find(text); at != std::string::npos; at = output.find(text, at + 1))
      ++found;
    return found;
  }

  const fs::path directory =
      fs::temp_directory_path() / ("gradgraph-job-" + std::to_string(::getpid()));
  std::string output;
};

/// Runs these shell commands once a long job has started training, and returns whether the last
/// succeeded. `$!` is mpirun, and the file rankN has the process id of rank N.
bool run_during_training(Job& job, int rank_count, const std::string& commands,
                         const std::string& environment = "") {
  return job.run(environment + " " + make_mpirun_command(rank_count) + " --timeout 100" +
                 R"( sh -c 'echo $$ >rank$OMPI_COMM_WORLD_RANK; exec "$@"' sh)" + train +
                 "model.gg --epochs 1000000 --save out.gg --distributed & "
                 "until grep -q ' 2/1000000' log || ! kill -0 $!; do sleep 0.05; done; " +
                 commands);
}

/// Rank 1 calls `end` in its third epoch, after two checkpoints.
void train_until_terminated(void (*end)()) {
  const Problem problem = get_problems().at("images")(16);
  const gg::Listener terminator{.after_batch = [=](gg::FitStatus& status) {
    if (status.rank == 1 && status.epoch == 3) end();
  }};
  gg::Trainer(problem.loss, gg::Adam{}, {.executor = {.ranks = gg::mpi_world()}})
      .fit(problem.data,
           {.epochs = 9, .batch_size = 7, .listeners = {gg::checkpoints("run"), terminator}});
}

}  // namespace

TEST_CASE("killed", "[.]") {
  train_until_terminated([] { std::raise(SIGKILL); });
}

TEST_CASE("exits", "[.]") {
  train_until_terminated([] { std::exit(0); });
}

TEST_CASE("deadlocks", "[.]") {
  train_until_terminated([] { std::this_thread::sleep_for(std::chrono::hours(1)); });
}

TEST_CASE("is slow", "[.]") {
  const std::shared_ptr<gg::Ranks> ranks = gg::mpi_world();
  const auto sleep_on_rank = [&](int rank) {
    if (ranks->rank() == rank) std::this_thread::sleep_for(std::chrono::milliseconds(1500));
    return true;
  };
  CHECK(ranks->any([&] { return sleep_on_rank(0); }));
  sleep_on_rank(1);  // The other waits at its exit.
}

// multi_host.py runs these two.
TEST_CASE("writes the inputs of a job", "[.]") { write_inputs(long_run_problem, "."); }
TEST_CASE("checks the state that a job saved", "[.]") { check_saved_state("."); }

TEST_CASE("forks and finalizes", "[.]") {
  const std::shared_ptr<gg::Ranks> ranks = gg::mpi_world();
  const auto synchronize = [&] { return ranks->any([] { return true; }); };
  if (ranks->rank() == 1) {
    const pid_t child = ::fork();
    if (child == 0) {
      try {
        synchronize();
      } catch (const gg::Error&) {
        std::exit(0);
      }
      std::exit(1);
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    CHECK(status == 0);
  }
  CHECK(synchronize());
  MPI_Finalize();
  CHECK_THROWS_WITH(gg::mpi_world(), ContainsSubstring("MPI_Finalize"));
  CHECK_THROWS_AS(synchronize(), gg::Error);
}

TEST_CASE("finalizes first", "[.]") {
  MPI_Init(nullptr, nullptr);
  MPI_Finalize();
  CHECK_THROWS_WITH(gg::mpi_world(), ContainsSubstring("MPI_Finalize"));
}

TEST_CASE("a forked child may exit, and using MPI after MPI_Finalize is an error", "[job]") {
  const std::string test_name = GENERATE("'forks and finalizes'", "'finalizes first'");
  CHECK(Job().run(make_mpirun_command(2) + " --timeout 60 '" TESTS_PATH "' " + test_name));
}

TEST_CASE("a rank that dies fails the job, and leaves the last checkpoint intact", "[job]") {
  const std::string test_name = GENERATE("killed", "exits");
  Job job;
  CHECK(!job.run(make_mpirun_command(3) + " '" TESTS_PATH "' " + test_name));
  if (test_name == "exits") CHECK_THAT(job.output, ContainsSubstring("rank 1 has ended"));
  const fs::path latest = gg::latest_checkpoint(job.directory / "run").value_or("");
  REQUIRE(latest.filename() == "checkpoint-000002.gg");
  CHECK(gg::Trainer::resume(gg::load(latest)).steps_done() == 6);
}

TEST_CASE("the command trains on 2 ranks and then 3 as in one process, and prints once", "[job]") {
  Job job;
  REQUIRE(job.run(std::string(train) + "model.gg --epochs 3 --save alone.gg"));
  REQUIRE(
      job.run(make_mpirun_command(2) + train + "model.gg --epochs 2 --save two.gg --distributed"));
  CHECK(job.count_occurrences("epoch 2/2") == 1);
  REQUIRE(job.run(make_mpirun_command(3) + train + "two.gg --save three.gg --distributed"));
  const gg::Graph single_process = gg::load(job.directory / "alone.gg");
  const gg::Graph distributed_run = gg::load(job.directory / "three.gg");
  CHECK(get_max_difference(distributed_run, single_process) < 1e-5);
  CHECK(distributed_run.variables().size() == single_process.variables().size());
}

TEST_CASE("the command reports any rank's error once", "[job]") {
  const auto [arguments, message] = GENERATE(table<std::string, std::string>(
      {{"model.gg --seed 5", "the ranks differ in their graphs"}, {"missing.gg", "missing.gg"}}));
  Job job;
  const std::string rank = std::string(train) + "--distributed --save out.gg ";
  CHECK(!job.run(make_mpirun_command(1) + rank + "model.gg : -n 1" + rank + arguments));
  CHECK(job.count_occurrences("gradgraph: ") == 1);
  CHECK_THAT(job.output, ContainsSubstring(message));
  CHECK(!fs::exists(job.directory / "out.gg"));
}

TEST_CASE("a signal to one rank or to mpirun stops all ranks, and saves", "[job]") {
  const std::string signal = GENERATE("-INT $(cat rank0)", "-TERM $(cat rank1)", "-USR1 $!");
  Job job(long_run_problem);
  CHECK(!run_during_training(job, 2, "kill " + signal + "; wait $!"));
  CHECK(job.count_occurrences("gradgraph: interrupted") == 1);
  check_saved_state(job.directory);
}

TEST_CASE("Ctrl-C at mpirun saves, however long the save takes", "[job]") {
  Job job(long_run_problem);
  // The save blocks on a pipe until mpirun has killed the ranks and exited. Meanwhile, a command
  // that loads the destination must wait.
  CHECK(run_during_training(
      job, 2,
      "mkfifo out.gg; kill -INT $!; wait $!; '" COMMAND_PATH
      "' inspect out.gg & until grep -q waiting log || ! kill -0 $!; do sleep 0.05; done; "
      "timeout 60 cat out.gg >saved && timeout 60 cp saved out.gg && wait $! && mv saved out.gg"));
  CHECK(job.count_occurrences("waiting for an interrupted job to save 'out.gg'") == 1);
  check_saved_state(job.directory);
}

TEST_CASE("a stopped rank fails the job, and the lowest other rank saves", "[job]") {
  const int rank = GENERATE(0, 2);
  Job job(long_run_problem);
  // A stopped rank 0 would also save, once mpirun continues it, so it is killed before that.
  const std::string group = "-- -$(cat rank" + std::to_string(rank) + ")";
  CHECK(!run_during_training(
      job, 3,
      "kill -s STOP " + group + "; until grep -q saved log || ! kill -0 $!; do sleep 0.05; done; " +
          (rank == 0 ? "kill -s KILL " + group + "; " : "") + "wait $!",
      "GRADGRAPH_HEARTBEAT_TIMEOUT=1"));
  CHECK_THAT(job.output, ContainsSubstring("rank " + std::to_string(rank) + " on ") &&
                             ContainsSubstring("has sent no heartbeat"));
  CHECK(job.count_occurrences("was saved to 'out.gg'") == 1);
  CHECK(job.count_occurrences("'out.gg' by rank 1") == (rank == 0 ? 1 : 0));
  check_saved_state(job.directory);
}

TEST_CASE("a rank may be slower than the heartbeat timeout", "[job]") {
  CHECK(Job().run("GRADGRAPH_HEARTBEAT_TIMEOUT=1 " + make_mpirun_command(2) +
                  " '" TESTS_PATH "' 'is slow'"));
}

TEST_CASE("a rank that deadlocks fails the job after the wait timeout", "[job]") {
  Job job;
  CHECK(!job.run("GRADGRAPH_WAIT_TIMEOUT=2 " + make_mpirun_command(2) +
                 " --timeout 100 '" TESTS_PATH "' deadlocks --reporter compact"));
  CHECK_THAT(job.output, ContainsSubstring("has waited 2 s for rank 1 on "));
  CHECK(fs::exists(job.directory / "run/checkpoint-000002.gg"));
}

TEST_CASE("an invalid timeout is refused", "[job]") {
  Job job;
  CHECK(!job.run("GRADGRAPH_WAIT_TIMEOUT=1h " + make_mpirun_command(1) + train +
                 "model.gg --save out.gg --distributed"));
  CHECK_THAT(job.output, ContainsSubstring("GRADGRAPH_WAIT_TIMEOUT on rank 0 must be a positive"));
}

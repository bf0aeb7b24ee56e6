// What a save does to an existing file, also when it fails or is killed.

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "support.h"

namespace {

namespace fs = std::filesystem;

constexpr uid_t nobody = 65534;

Graph make_model(std::uint64_t seed) {
  Graph graph(seed);
  graph.parameter("w", make_random_tensor({3000}, seed));
  return graph;
}

/// Runs `action` in a new process, which exits with 0 only if that returns true.
pid_t start_child_process(const std::function<bool()>& action) {
  const pid_t child = fork();
  if (child != 0) {
    REQUIRE(child > 0);
    return child;
  }
  try {
    _exit(action() ? 0 : 1);
  } catch (...) {
    _exit(2);
  }
}

int wait_for_exit_status(pid_t child) {
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}

bool save_fails(const Graph& graph, const fs::path& path, int reason) {
  try {
    gg::save(graph, path);
    return false;
  } catch (const gg::Error& error) {
    return error.code() == gg::ErrorCode::io &&
           error.what() ==
               "cannot save '" + path.string() + "': " + std::generic_category().message(reason);
  }
}

/// A write beyond `bytes` fails as on a full disk, after a call of `handler`.
bool limit_file_size(rlim_t bytes, void (*handler)(int)) {
  const rlimit limit{bytes, bytes};
  return std::signal(SIGXFSZ, handler) != SIG_ERR && setrlimit(RLIMIT_FSIZE, &limit) == 0;
}

/// A directory in which a model has been saved, and another model to save over it.
struct SavedModel {
  explicit SavedModel(const std::string& name = "model.gg") : path(directory / name) {
    gg::save(next, path);
    next_bytes = read_file(path);
    gg::save(make_model(1), path);
    old_bytes = read_file(path);
  }

  /// Removes the other files in the directory, and returns their names.
  std::vector<std::string> remove_other_files() const {
    std::vector<std::string> names;
    for (const fs::path& file : fs::directory_iterator(directory / "")) {
      if (file != path) names.push_back(file.filename());
    }
    for (const std::string& name : names) fs::remove(directory / name);
    return names;
  }

  /// Offsets from the first byte of the new file to its last.
  std::vector<rlim_t> get_truncation_offsets() const {
    std::vector<rlim_t> offsets;
    for (rlim_t i = 0; i <= 16; ++i) offsets.push_back((next_bytes.size() - 1) * i / 16);
    return offsets;
  }

  TemporaryDirectory directory;
  fs::path path;
  Graph next = make_model(2);
  std::string old_bytes;
  std::string next_bytes;
};

}  // namespace

TEST_CASE("a full disk leaves the old file, and nothing else") {
  for (const char* name : {"model.gg", "model.txtpb"}) {
    const SavedModel saved(name);
    for (const rlim_t size_limit : saved.get_truncation_offsets()) {
      CAPTURE(name, size_limit);
      CHECK(wait_for_exit_status(start_child_process([&] {
              return limit_file_size(size_limit, SIG_IGN) &&
                     save_fails(saved.next, saved.path, EFBIG);
            })) == 0);
      CHECK((read_file(saved.path) == saved.old_bytes));
      CHECK(saved.remove_other_files().empty());
    }
  }
}

TEST_CASE("a read-only directory leaves the old file") {
  const SavedModel saved;
  fs::permissions(saved.path, fs::perms::all);
  fs::permissions(saved.directory / "", fs::perms{0555});
  const int status = wait_for_exit_status(start_child_process([&] {
    return (geteuid() != 0 || setuid(nobody) == 0) && save_fails(saved.next, saved.path, EACCES);
  }));
  fs::permissions(saved.directory / "", fs::perms::owner_all);
  CHECK(status == 0);
  CHECK((read_file(saved.path) == saved.old_bytes));
  CHECK(saved.remove_other_files().empty());
}

TEST_CASE("a kill in the middle of a write leaves the old file, and nothing after the next save") {
  const SavedModel saved;
  for (const rlim_t offset : saved.get_truncation_offsets()) {
    CAPTURE(offset);
    const int status = wait_for_exit_status(start_child_process([&] {
      if (limit_file_size(offset, [](int) { std::raise(SIGKILL); }))
        gg::save(saved.next, saved.path);
      return false;
    }));
    CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    CHECK((read_file(saved.path) == saved.old_bytes));
    gg::save(make_model(1), saved.path);
    CHECK(saved.remove_other_files().empty());
  }
}

TEST_CASE("a kill at any moment of a save leaves the old file or the new one") {
  const SavedModel saved;
  const Graph old = make_model(1);
  for (int iteration = 0; iteration < 100; ++iteration) {
    const pid_t child = start_child_process([&]() -> bool {
      for (;;) {
        for (const Graph& graph : {saved.next, old}) gg::save(graph, saved.path);
      }
    });
    std::this_thread::sleep_for(std::chrono::microseconds(97 * iteration));
    kill(child, SIGKILL);
    CHECK(WIFSIGNALED(wait_for_exit_status(child)));
    const std::string bytes = read_file(saved.path);
    CHECK((bytes == saved.old_bytes || bytes == saved.next_bytes));
    gg::save(old, saved.path);
    CHECK(saved.remove_other_files().empty());
  }
}

TEST_CASE("a save through dangling symbolic links writes their target") {
  const TemporaryDirectory directory;
  fs::create_directory(directory / "runs");
  fs::create_symlink("runs/latest.gg", directory / "model.gg");
  fs::create_symlink("7.gg", directory / "runs/latest.gg");
  gg::save(Graph(7), directory / "model.gg");
  CHECK(fs::is_symlink(directory / "model.gg"));
  CHECK(gg::load(directory / "runs/7.gg").seed() == 7);

  fs::create_symlink("cycle.gg", directory / "cycle.gg");
  CHECK(save_fails(Graph(), directory / "cycle.gg", ELOOP));
}

TEST_CASE("a save over a read-only file is an error") {
  const SavedModel saved;
  fs::permissions(saved.path, fs::perms{0444});
  check_error(gg::ErrorCode::io, {"model.gg", "read-only"},
              [&] { gg::save(saved.next, saved.path); });
  CHECK((read_file(saved.path) == saved.old_bytes));
  CHECK(saved.remove_other_files().empty());
}

TEST_CASE("a save keeps the owner of the file") {
  constexpr uid_t owner = 12345;
  const SavedModel saved;
  if (chown(saved.path.c_str(), owner, owner) != 0) SKIP("changing a file's owner needs root");
  fs::permissions(saved.directory / "", fs::perms::all);
  const auto check_file = [&](const std::string& bytes) {
    struct stat status{};
    REQUIRE(stat(saved.path.c_str(), &status) == 0);
    CHECK((status.st_uid == owner && status.st_gid == owner));
    CHECK((read_file(saved.path) == bytes));
    CHECK(saved.remove_other_files().empty());
  };
  const auto run_as_other_user = [](const std::function<bool()>& action) {
    CHECK(wait_for_exit_status(
              start_child_process([&] { return setuid(nobody) == 0 && action(); })) == 0);
  };
  fs::permissions(saved.path, fs::perms{0644});
  gg::save(saved.next, saved.path);
  check_file(saved.next_bytes);
  run_as_other_user([&] { return save_fails(make_model(1), saved.path, EACCES); });
  check_file(saved.next_bytes);

  fs::permissions(saved.path, fs::perms{0666});
  run_as_other_user([&] {
    gg::save(make_model(1), saved.path);
    return true;
  });
  check_file(saved.old_bytes);
}

TEST_CASE("a save to standard output continues the file that it is redirected to") {
  const TemporaryDirectory directory;
  gg::save_npy(f32({1, 2}), directory / "array.npy");
  write_file(directory / "log", "earlier\n");
  std::fflush(nullptr);
  CHECK(wait_for_exit_status(start_child_process([&] {
          dup2(open((directory / "log").c_str(), O_WRONLY | O_APPEND), STDOUT_FILENO);
          gg::save_npy(f32({1, 2}), "/dev/stdout");
          return write(STDOUT_FILENO, "later", 5) == 5;
        })) == 0);
  CHECK(
      (read_file(directory / "log") == "earlier\n" + read_file(directory / "array.npy") + "later"));
}

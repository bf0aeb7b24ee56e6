// The libFuzzer target. GRADGRAPH_READER names the reader, and GRADGRAPH_SEEDS the seed directory.

#include <absl/crc/crc32c.h>
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <sanitizer/allocator_interface.h>
#include <sanitizer/common_interface_defs.h>
#include <sys/time.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <fstream>
#include <sstream>

#include "load_and_run.h"
#include "mutator.h"

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): libFuzzer's names.
extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

namespace {

namespace fs = std::filesystem;
using fuzz::Stage;

/// The files have at most 16 KiB. Instrumented code is about ten times slower.
constexpr std::int64_t max_loading_bytes = 128 << 20;
constexpr int cpu_timeout_seconds = 10;

std::atomic<Stage> stage = Stage::done;
std::atomic<std::int64_t> loading_bytes = 0;

[[noreturn]] void report_failure(const char* message) {
  stage = Stage::done;
  std::fprintf(stderr, "ERROR: gradgraph %s\n", message);
  std::abort();
}

void record_allocation(const volatile void*, std::size_t size) {
  if (stage != Stage::loading) return;
  loading_bytes += static_cast<std::int64_t>(size);
  if (loading_bytes > max_loading_bytes) report_failure("took too much memory to load a file");
}

void record_deallocation(const volatile void* memory) {
  if (stage == Stage::loading && __sanitizer_get_ownership(memory) != 0)
    loading_bytes -= static_cast<std::int64_t>(__sanitizer_get_allocated_size(memory));
}

/// A file may ask for any amount of computing, so a long run only ends this process.
void handle_timeout(int) {
  if (stage == Stage::running) std::_Exit(0);
  report_failure(stage == Stage::loading ? "hangs while loading" : "hangs while planning");
}

/// Measures CPU time, which does not depend on the machine's load.
void enter_stage(Stage next) {
  stage = next;
  loading_bytes = 0;
  const itimerval timer{.it_interval = {},
                        .it_value = {next == Stage::done ? 0 : cpu_timeout_seconds, 0}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

std::string get_environment_variable(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) throw std::invalid_argument(std::string(name) + " is not set");
  return value;
}

const fuzz::Format& get_fuzzed_format() {
  static const fuzz::Format& chosen =
      fuzz::get_format(get_environment_variable("GRADGRAPH_READER"));
  return chosen;
}

fuzz::Mutator& get_mutator() {
  static fuzz::Mutator instance = [] {
    std::vector<std::string> seeds;
    for (const fs::directory_entry& entry :
         fs::directory_iterator(get_environment_variable("GRADGRAPH_SEEDS"))) {
      std::ostringstream bytes;
      bytes << std::ifstream(entry.path(), std::ios::binary).rdbuf();
      seeds.push_back(bytes.str());
    }
    return fuzz::Mutator(get_fuzzed_format(), seeds);
  }();
  return instance;
}

std::string_view to_string_view(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

/// Makes a safetensors header end at the last brace, so that an edit can change its length.
void repair_header_length(std::uint8_t* data, std::size_t size) {
  const std::size_t brace = to_string_view(data, size).rfind('}');
  if (brace == std::string_view::npos || brace < sizeof(std::uint64_t)) return;
  const std::size_t end =
      std::min(to_string_view(data, size).find_first_not_of(' ', brace + 1), size);
  const std::uint64_t length = end - sizeof(length);
  std::memcpy(data, &length, sizeof(length));
}

/// Returns 0 if the file would be too long.
std::size_t write_message(const fuzz::Message& file, std::uint8_t* data, std::size_t max_size) {
  const std::string bytes = get_fuzzed_format().print(file);
  return bytes.size() > max_size ? 0 : bytes.copy(reinterpret_cast<char*>(data), max_size);
}

}  // namespace

// The sanitizer's operator new aborts at its size limit, whereas the standard one throws.
void* operator new(std::size_t size, const std::nothrow_t&) noexcept { return std::malloc(size); }
void* operator new(std::size_t size) {
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  __sanitizer_install_malloc_and_free_hooks(record_allocation, record_deallocation);
  std::signal(SIGPROF, handle_timeout);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const fs::path file =
      fs::temp_directory_path() /
      (std::to_string(getpid()) + std::string(get_fuzzed_format().extension));
  const std::string_view bytes = to_string_view(data, size);
  std::ofstream(file, std::ios::binary) << bytes;
  fuzz::load_and_run(file, static_cast<std::uint32_t>(absl::ComputeCrc32c(bytes)), enter_stage);
  enter_stage(Stage::done);
  fs::remove(file);
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t max_size, unsigned seed) {
  std::unique_ptr<fuzz::Message> file =
      seed % 8 == 0 ? nullptr : get_fuzzed_format().parse(to_string_view(data, size));
  if (file != nullptr) {
    get_mutator().mutate(*file, seed);
  } else {
    // Half of the changes to bytes are printed again, which repairs their checksums.
    size = LLVMFuzzerMutate(data, size, max_size);
    if (get_fuzzed_format().reader == "safetensors" && seed % 8 != 0)
      repair_header_length(data, size);
    if (seed % 16 == 0) file = get_fuzzed_format().parse(to_string_view(data, size));
  }
  const std::size_t written = file != nullptr ? write_message(*file, data, max_size) : 0;
  return written != 0 ? written : size;
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const std::uint8_t* first, std::size_t first_size,
                                                 const std::uint8_t* second,
                                                 std::size_t second_size, std::uint8_t* result,
                                                 std::size_t max_size, unsigned seed) {
  // libFuzzer would otherwise cross over as often as it mutates, and the files would only grow.
  if (seed % 8 != 0) return 0;
  const std::unique_ptr<fuzz::Message> file =
      get_fuzzed_format().parse(to_string_view(first, first_size));
  const std::unique_ptr<fuzz::Message> other =
      get_fuzzed_format().parse(to_string_view(second, second_size));
  if (file == nullptr || other == nullptr) return 0;
  get_mutator().cross_over(*file, *other, seed);
  return write_message(*file, result, max_size);
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

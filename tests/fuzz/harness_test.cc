// Keeps the fuzzers' parts working in a build that has no libFuzzer.

#include "../support.h"
#include "formats.h"
#include "load_and_run.h"
#include "mutator.h"
#include "seeds.h"

namespace {

/// Stops at `target_stage`.
bool reaches_stage(fuzz::Stage target_stage, const TemporaryDirectory& directory,
                   const fuzz::Format& format, const std::string& bytes) {
  struct Reached {};
  const std::filesystem::path file = directory / ("input" + std::string(format.extension));
  write_file(file, bytes);
  try {
    fuzz::load_and_run(file, 0, [&](fuzz::Stage stage) {
      if (stage == target_stage) throw Reached();  // NOLINT(bugprone-std-exception-baseclass)
    });
    return false;
  } catch (const Reached&) {
    return true;
  }
}

}  // namespace

TEST_CASE("the fuzzers' seeds run, and many of their mutants load") {
  const TemporaryDirectory directory;
  for (const fuzz::Format& format : fuzz::get_formats()) {
    INFO(format.reader);
    const std::vector<std::string> seeds = fuzz::make_seeds(format.reader);
    const auto running = std::ranges::count_if(seeds, [&](const std::string& seed) {
      return reaches_stage(fuzz::Stage::done, directory, format, seed);
    });
    CHECK(running * 5 >= std::ssize(seeds) * 4);
    if (format.prototype == nullptr) continue;

    // Without the fuzzer's limit on memory, planning a mutant could take gigabytes.
    fuzz::Mutator mutator(format, seeds);
    std::size_t loaded_mutants = 0;
    for (std::uint32_t i = 0; i < seeds.size(); ++i) {
      const std::unique_ptr<fuzz::Message> file = format.parse(seeds[i]);
      if (i % 8 == 0) mutator.cross_over(*file, *format.parse(seeds[i / 2]), i);
      mutator.mutate(*file, i * 7919);
      const std::string mutant = format.print(*file);
      loaded_mutants +=
          mutant != seeds[i] && reaches_stage(fuzz::Stage::planning, directory, format, mutant) ? 1
                                                                                                : 0;
    }
    CHECK(loaded_mutants * 10 >= seeds.size());
  }
}

TEST_CASE("write a fuzzer's seeds", "[.seeds]") {
  const char* const reader = std::getenv("GRADGRAPH_READER");
  const char* const directory = std::getenv("GRADGRAPH_SEEDS");
  REQUIRE((reader != nullptr && directory != nullptr));
  int number = 0;
  for (const std::string& seed : fuzz::make_seeds(reader))
    write_file(std::filesystem::path(directory) / std::to_string(number++), seed);
}

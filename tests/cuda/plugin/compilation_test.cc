// NVRTC, the disk cache, and the errors of opening a GPU. None of these tests needs a GPU.

#include "executor/backends/cuda/driver/nvrtc.h"
#include "executor/backends/cuda/driver/shared_library.h"
#include "tests/cuda/test_gpu.h"
#include "tests/support.h"

namespace gradgraph::engine::cuda {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> list_files(const fs::path& directory) {
  return {fs::directory_iterator(directory), fs::directory_iterator()};
}

TEST_CASE("NVRTC compiles a kernel to a cubin", "[cuda]") {
  const std::string source = make_kernel_text(1, R"(
    extern __shared__ __align__(16) char shared_memory[];
    float* x = (float*)operands.p[0];
    *(float*)shared_memory = __shfl_xor_sync(~0u, erfcxf(__ldg(x + threadIdx.x)), 1);
    if (__syncthreads_or(x[0] > 0)) atomicMin((int*)x, __float_as_uint(*(float*)shared_memory));)");
  const std::string cubin = compile_to_cubin(source, 90);
  CHECK(cubin.starts_with("\177ELF"));
  CHECK(cubin.find(".text.kernel") != std::string::npos);
  check_error(ErrorCode::internal, {"kernel.cu(4)", "undeclared_name"},
              [] { compile_to_cubin(make_kernel_text(1, "undeclared_name;"), 90); });
  check_error(ErrorCode::not_found, {"NVRTC", "sm_35"}, [&] { compile_to_cubin(source, 35); });
}

TEST_CASE("a cached cubin is reused, and a damaged one is compiled again", "[cuda]") {
  const TemporaryDirectory root;
  DiskCache cache(root / "cache");
  const std::string source = make_kernel_text(1, "*operands.p[0] = 1;");
  const std::string cubin = compile_to_cubin(source, 90, cache);
  const fs::path path = list_files(root / "cache").at(0);
  const std::string entry = read_file(path);

  const fs::file_time_type earlier = fs::last_write_time(path) - std::chrono::hours(1);
  fs::last_write_time(path, earlier);
  CHECK(compile_to_cubin(source, 90, cache) == cubin);
  CHECK(fs::last_write_time(path) == earlier);

  std::string flipped = entry;
  flipped[flipped.size() - 100] ^= 1;
  for (const std::string& damaged : {flipped, entry.substr(0, entry.size() / 2), std::string()}) {
    write_file(path, damaged);
    CHECK(compile_to_cubin(source, 90, cache) == cubin);
    CHECK(read_file(path) == entry);
  }

  CHECK(compile_to_cubin(source, 80, cache) != cubin);
  CHECK(compile_to_cubin(make_kernel_text(1, "*operands.p[0] = 2;"), 90, cache) != cubin);
}

TEST_CASE("the disk cache never returns the value of another key", "[cuda]") {
  const TemporaryDirectory root;
  DiskCache(root / "first").store("ab", "c");
  DiskCache second(root / "second");
  second.store("a", "bc");
  CHECK(second.find("a") == "bc");
  // The same as a collision of the file names.
  write_file(list_files(root / "second").at(0), read_file(list_files(root / "first").at(0)));
  CHECK_FALSE(second.find("a"));
}

TEST_CASE("an unwritable disk cache is no error", "[cuda]") {
  const TemporaryDirectory root;
  write_file(root / "file", "");
  for (const fs::path& directory : {root / "file" / "cache", fs::path()}) {
    DiskCache cache(directory);
    cache.store("key", "value");
    CHECK_FALSE(cache.find("key"));
  }
}

TEST_CASE("a full disk cache evicts its oldest entries", "[cuda]") {
  const TemporaryDirectory root;
  const std::string value(1000, 'x');
  DiskCache cache(root / "cache");
  for (const char* key : {"a", "b", "c"}) {
    cache.store(key, value);
    for (const fs::path& path : list_files(root / "cache"))
      fs::last_write_time(path, fs::last_write_time(path) - std::chrono::hours(1));
  }
  DiskCache(root / "cache", 2500).store("d", value);
  CHECK_FALSE(cache.find("a"));
  CHECK_FALSE(cache.find("b"));
  CHECK(cache.find("c") == value);
  CHECK(cache.find("d") == value);
}

TEST_CASE("a missing library or GPU gives an error that names it", "[cuda]") {
  check_error(ErrorCode::not_found, {"the example library", "libabsent.so.1"},
              [] { SharedLibrary("libabsent.so.1", "the example library"); });
  check_error(ErrorCode::not_found, {"too old", "absent_function"},
              [] { SharedLibrary("libm.so.6", "libm").find_symbol("absent_function"); });
  for (const int index : {-1, 1000})
    check_error(ErrorCode::not_found,
                find_real_gpu()
                    ? std::vector<std::string>{"no GPU with index " + std::to_string(index)}
                    : std::vector<std::string>{},
                [&] { open_gpu(index); });
}

// CTest runs it with mock/old_driver.cc as the driver.
TEST_CASE("an old driver gives an error that names both versions", "[.old_driver]") {
  check_error(ErrorCode::not_found, {"driver is too old", "12.4", "13.0"}, [] { open_gpu(0); });
}

}  // namespace
}  // namespace gradgraph::engine::cuda

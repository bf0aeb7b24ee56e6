// The emulator must expose the bugs that it claims to, or the tests that rely on it prove little.
#include "tests/cuda/emulated_gpu.h"

#include "tests/cuda/test_gpu.h"
#include "tests/support.h"

namespace gradgraph::engine::cuda {
namespace {

/// A kernel of 64 threads with `x` as its operand, and as many floats of `shared` memory.
struct EmulatedLaunch {
  explicit EmulatedLaunch(const std::string& body, std::int64_t block_count = 1) {
    const std::string text = make_kernel_text(1, R"(
      extern __shared__ __align__(16) char shared_memory[];
      float* shared = (float*)shared_memory;
      float* x = (float*)operands.p[0];
      const int t = threadIdx.x;)" + body);
    kernel = std::move(gpu->compile(std::array{KernelSource{text, block_count, 64, 256}})[0]);
  }

  /// Returns x[0].
  float run() const {
    kernel->enqueue(*stream, std::array{memory.get()});
    return download_values<float>(*stream, memory.get(), 1)[0];
  }

  std::shared_ptr<Gpu> gpu = create_emulated_gpu();
  std::shared_ptr<std::byte> memory = gpu->allocate(256);
  std::unique_ptr<Stream> stream = gpu->create_stream();
  std::unique_ptr<Operation> kernel;
};

TEST_CASE("the emulator poisons uninitialized memory", "[emulator]") {
  CHECK(std::isnan(EmulatedLaunch("").run()));
  // Each block reads what only the previous block wrote.
  CHECK(std::isnan(EmulatedLaunch("if (t == 0) { x[0] = shared[0]; shared[0] = 1; }", 2).run()));
}

TEST_CASE("the emulator makes races change the result", "[emulator]") {
  for (const char* body : {"x[0] = blockIdx.x;", "x[0] = t % 32;",
                           "if (t % 32 == 0) shared[0] = t; __syncwarp(); x[0] = shared[0];"}) {
    const EmulatedLaunch launch(body, 2);
    CHECK(launch.run() != launch.run());
  }

  const EmulatedLaunch launch("");
  const std::array<float, 2> values = {1, 2};
  const auto graph = launch.stream->capture([&] {
    launch.stream->fork_and_join(
        2, [&](int i) { launch.stream->copy(launch.memory.get(), &values[i], sizeof(float)); });
  });
  graph->enqueue(*launch.stream, {});
  const float first = launch.run();
  graph->enqueue(*launch.stream, {});
  CHECK(launch.run() != first);
}

TEST_CASE("the emulator runs nothing before a synchronization", "[emulator]") {
  const EmulatedLaunch launch("");
  float value = 1;
  launch.stream->copy(&value, launch.memory.get(), sizeof(float));
  CHECK(value == 1);
  launch.stream->synchronize();
  CHECK(std::isnan(value));
}

TEST_CASE("the emulator reports faults", "[emulator]") {
  const auto check_fault = [](const char* body, const char* phrase) {
    check_error(ErrorCode::internal, {phrase}, [&] { EmulatedLaunch(body).run(); });
  };
  check_fault("struct __align__(16) Vector { float v[4]; }; *(Vector*)(x + 1) = Vector{};",
              "misaligned");
  check_fault("shared[t + 1] = 0;", "past its 256 bytes of shared memory");
  check_fault("if (t == 3) __syncthreads(); else __syncwarp();", "different collective");

  const EmulatedLaunch launch("");
  std::byte host_memory{};
  launch.kernel->enqueue(*launch.stream, std::array{&host_memory});
  check_error(ErrorCode::internal, {"operand 0 is neither device nor pinned"},
              [&] { launch.stream->synchronize(); });
}

}  // namespace
}  // namespace gradgraph::engine::cuda

// The contract of Gpu and Stream: on a GPU where there is one, and otherwise on the emulator.
#include <catch2/generators/catch_generators.hpp>
#include <cmath>
#include <future>
#include <numbers>

#include "tests/cuda/test_gpu.h"
#include "tests/support.h"

namespace gradgraph::engine::cuda {
namespace {

using Integers = std::vector<int>;

/// Computes x[0] = 10 * x[0] + digit, so that the result shows the order of launches.
KernelSource make_digit_kernel(int digit) {
  return {.text = make_kernel_text(
              1, "int* x = (int*)operands.p[0]; *x = 10 * *x + " + std::to_string(digit) + ";"),
          .threads_per_block = 1};
}

TEST_CASE("a kernel runs once for each thread of each block", "[cuda]") {
  const std::shared_ptr<Gpu> gpu = get_test_gpu();
  const std::string text =
      make_kernel_text(1,
                       "((int*)operands.p[0])[blockIdx.x * 40 + threadIdx.x] += "
                       "100 * blockIdx.x + threadIdx.x;");
  const auto kernels = gpu->compile(std::vector<KernelSource>{{text, 3, 40}, {text, 0, 40}});
  const auto memory = upload_values(*gpu, Integers(121, 1));
  const auto stream = gpu->create_stream();
  for (const auto& kernel : kernels) kernel->enqueue(*stream, std::array{memory.get()});
  Integers expected(121, 1);
  for (int i = 0; i < 120; ++i) expected[i] += i / 40 * 100 + i % 40;
  CHECK(download_values<int>(*stream, memory.get(), 121) == expected);
  CHECK(reinterpret_cast<std::uintptr_t>(memory.get()) % 256 == 0);
}

TEST_CASE("barriers, shared memory and warp operations work", "[cuda]") {
  const std::shared_ptr<Gpu> gpu = get_test_gpu();
  const int shared_bytes = gpu->get_properties().max_shared_bytes;
  const std::string text =
      make_kernel_text(1, "const int shared_bytes = " + std::to_string(shared_bytes) + R"(;
    extern __shared__ __align__(16) char shared_memory[];
    double* warp_sums = (double*)(shared_memory + shared_bytes) - 4;
    long long* results = (long long*)operands.p[0];
    const int t = threadIdx.x;
    double sum = t;
    #pragma unroll
    for (int mask = 16; mask > 0; mask /= 2) sum += __shfl_xor_sync(~0u, sum, mask);
    if (t % 32 == 0) warp_sums[t / 32] = sum;
    const int is_any = __syncthreads_or(t == 77);
    const int is_none = __syncthreads_or(0);
    const unsigned ballot = __ballot_sync(~0u, t % 4 == 2);
    const int fifth = __shfl_sync(~0u, t, 5);
    __syncwarp();
    if (t != 100) return;
    results[0] = warp_sums[0] + warp_sums[1] + warp_sums[2] + warp_sums[3];
    results[1] = is_any != 0;
    results[2] = is_none;
    results[3] = ballot;
    results[4] = fifth;
    results[5] = __ffs(ballot);
    results[6] = __popcll(ballot);)");
  const auto kernels = gpu->compile(std::array{KernelSource{text, 1, 128, shared_bytes}});
  const auto stream = gpu->create_stream();
  for (int launch = 0; launch < 2; ++launch) {
    const auto results = gpu->allocate(7 * sizeof(std::int64_t));
    kernels[0]->enqueue(*stream, std::array{results.get()});
    CHECK(download_values<std::int64_t>(*stream, results.get(), 7) ==
          std::vector<std::int64_t>{127 * 128 / 2, 1, 0, 0x44444444, 101, 3, 8});
  }
}

TEST_CASE("kernels keep subnormals and have accurate math functions", "[cuda]") {
  const std::shared_ptr<Gpu> gpu = get_test_gpu();
  const std::string text = make_kernel_text(1, R"(
    double* x = (double*)operands.p[0];
    x[0] = (float)x[0] / 1024.0f;
    x[1] = sinf(x[1]);
    x[2] = erfcx(x[2]);
    x[3] = erfcx(x[3]);
    x[4] = lgamma(x[4]);)");
  const auto memory = upload_values(*gpu, Numbers{0x1p-126, 1e6, 1, 1e9, 5});
  const auto stream = gpu->create_stream();
  const auto kernels = gpu->compile(std::array{KernelSource{text, 1, 1}});
  kernels[0]->enqueue(*stream, std::array{memory.get()});
  check_close(f64(download_values<double>(*stream, memory.get(), 5)),
              f64({0x1p-136, std::sin(1e6), std::numbers::e * std::erfc(1.0),
                   std::numbers::inv_sqrtpi / 1e9, std::log(24.0)}));
}

TEST_CASE("a captured graph runs only when it is enqueued", "[cuda]") {
  const std::shared_ptr<Gpu> gpu = get_test_gpu();
  const auto kernels = gpu->compile(std::array{make_digit_kernel(1), make_digit_kernel(2)});
  const auto memory = upload_values(*gpu, Integers{0});
  const auto pinned = gpu->allocate_pinned(sizeof(int));
  const auto stream = gpu->create_stream();
  const auto inner =
      stream->capture([&] { kernels[1]->enqueue(*stream, std::array{memory.get()}); });
  const auto graph = stream->capture([&] {
    kernels[0]->enqueue(*stream, std::array{memory.get()});
    inner->enqueue(*stream, {});
    stream->copy(pinned.get(), memory.get(), sizeof(int));
  });
  const auto empty = stream->capture([] {});
  CHECK(download_values<int>(*stream, memory.get(), 1) == Integers{0});

  const auto other_stream = gpu->create_stream();
  CHECK(other_stream->measure([&] {
    for (const Operation* operation : {graph.get(), empty.get(), graph.get()})
      operation->enqueue(*other_stream, {});
  }) > 0);
  CHECK(other_stream->is_idle());
  CHECK(*reinterpret_cast<int*>(pinned.get()) == 1212);

  // A kernel accesses pinned memory directly.
  kernels[0]->enqueue(*stream, std::array{pinned.get()});
  stream->synchronize();
  CHECK(*reinterpret_cast<int*>(pinned.get()) == 12121);
}

TEST_CASE("branches run after the fork and before the join", "[cuda]") {
  const std::shared_ptr<Gpu> gpu = get_test_gpu();
  const auto kernels = gpu->compile(std::array{
      make_digit_kernel(1), make_digit_kernel(2),
      KernelSource{
          make_kernel_text(1, "int& x = ((int*)operands.p[0])[threadIdx.x]; x = 10 * x + 9;"), 1,
          4}});
  const auto memory = upload_values(*gpu, Integers(4, 0));
  const auto stream = gpu->create_stream();
  const auto append_digit = [&](int digit, int index) {
    kernels[digit - 1]->enqueue(*stream, std::array{memory.get() + index * sizeof(int)});
  };
  const auto enqueue = [&] {
    kernels[2]->enqueue(*stream, std::array{memory.get()});
    stream->fork_and_join(4, [](int) {});
    // Branch 0 is empty, and branch 2 forks again.
    stream->fork_and_join(3, [&](int branch) {
      if (branch > 0) append_digit(1, branch);
      if (branch == 2) stream->fork_and_join(2, [&](int inner) { append_digit(2, 2 + inner); });
    });
    kernels[2]->enqueue(*stream, std::array{memory.get()});
  };
  const bool is_captured = GENERATE(false, true);
  const auto graph = is_captured ? stream->capture(enqueue) : nullptr;
  is_captured ? graph->enqueue(*stream, {}) : enqueue();
  CHECK(download_values<int>(*stream, memory.get(), 4) == Integers{99, 919, 9129, 929});
}

TEST_CASE("a stream is usable after an exception in a capture", "[cuda]") {
  const std::shared_ptr<Gpu> gpu = get_test_gpu();
  const auto kernels = gpu->compile(std::array{make_digit_kernel(1)});
  const auto memory = upload_values(*gpu, Integers{0});
  const auto stream = gpu->create_stream();
  check_error(ErrorCode::internal, {"takes 1 operands, got 2"}, [&] {
    stream->capture([&] {
      kernels[0]->enqueue(*stream, std::array{memory.get()});
      kernels[0]->enqueue(*stream, std::array{memory.get(), memory.get()});
    });
  });
  kernels[0]->enqueue(*stream, std::array{memory.get()});
  CHECK(download_values<int>(*stream, memory.get(), 1) == Integers{1});
}

TEST_CASE("other threads use the GPU during a capture", "[cuda]") {
  const std::shared_ptr<Gpu> gpu = get_test_gpu();
  const auto run_digit_kernel = [&](int digit) {
    const auto kernels = gpu->compile(std::array{make_digit_kernel(digit)});
    const auto memory = upload_values(*gpu, Integers{4});
    const auto pinned = gpu->allocate_pinned(1 << 20);
    const auto stream = gpu->create_stream();
    const auto graph =
        stream->capture([&] { kernels[0]->enqueue(*stream, std::array{memory.get()}); });
    graph->enqueue(*stream, {});
    return download_values<int>(*stream, memory.get(), 1)[0];
  };
  const auto kernels = gpu->compile(std::array{make_digit_kernel(1)});
  const auto memory = upload_values(*gpu, Integers{0});
  const auto stream = gpu->create_stream();
  const auto graph = stream->capture([&] {
    kernels[0]->enqueue(*stream, std::array{memory.get()});
    std::vector<std::future<int>> results;
    for (int digit = 0; digit < 4; ++digit)
      results.push_back(std::async(std::launch::async, run_digit_kernel, digit));
    for (int digit = 0; digit < 4; ++digit) CHECK(results[digit].get() == 40 + digit);
    kernels[0]->enqueue(*stream, std::array{memory.get()});
  });
  graph->enqueue(*stream, {});
  CHECK(download_values<int>(*stream, memory.get(), 1) == Integers{11});
}

TEST_CASE("a full GPU gives an error and stays usable", "[cuda]") {
  const std::shared_ptr<Gpu> gpu = get_test_gpu();
  const auto memory = upload_values(*gpu, Integers{7});
  for (const std::int64_t byte_count : {gpu->get_properties().memory_bytes, std::int64_t{1} << 60})
    check_error(ErrorCode::out_of_memory, {"out of GPU memory", std::to_string(byte_count)},
                [&] { gpu->allocate(byte_count); });
  CHECK(gpu->allocate(0) != nullptr);
  CHECK(download_values<int>(*gpu->create_stream(), memory.get(), 1) == Integers{7});
}

TEST_CASE("an invalid kernel gives an error that names the cause", "[cuda]") {
  const std::shared_ptr<Gpu> gpu = get_test_gpu();
  const std::string text = make_kernel_text(1, "");
  check_error(ErrorCode::internal, {"threads_per_block", "2048"},
              [&] { gpu->compile(std::array{KernelSource{text, 1, 2048}}); });
  check_error(ErrorCode::internal, {"shared_bytes"},
              [&] { gpu->compile(std::array{KernelSource{text, 1, 32, 1 << 20}}); });
  check_error(ErrorCode::internal, {"cannot compile", "undeclared_name"}, [&] {
    gpu->compile(
        std::array{KernelSource{text}, KernelSource{make_kernel_text(1, "undeclared_name;")}});
  });
}

}  // namespace
}  // namespace gradgraph::engine::cuda

// What happens at and past the limits. The tests tagged [.large] need 18 GB, and run only by name.

#include <sys/resource.h>
#include <unistd.h>

#include <fstream>

#include "support.h"

using gg::ErrorCode;

namespace {

/// During its lifetime, the process may use only `bytes` more memory, and a minute of CPU time.
class ResourceLimitScope {
 public:
  explicit ResourceLimitScope(rlim_t bytes) {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    // A sanitizer reserves terabytes, and ends the process when an allocation fails.
    if (pages > rlim_t{1} << 30) SKIP("memory cannot be capped under a sanitizer");
    lower_limit(RLIMIT_AS, memory_, pages * ::getpagesize() + bytes);
    lower_limit(RLIMIT_CPU, time_, std::clock() / CLOCKS_PER_SEC + 60);
  }
  ~ResourceLimitScope() {
    ::setrlimit(RLIMIT_AS, &memory_);
    ::setrlimit(RLIMIT_CPU, &time_);
  }
  ResourceLimitScope(const ResourceLimitScope&) = delete;
  ResourceLimitScope& operator=(const ResourceLimitScope&) = delete;

 private:
  static void lower_limit(int resource, rlimit& before, rlim_t limit) {
    ::getrlimit(resource, &before);
    const rlimit lowered{std::min(limit, before.rlim_cur), before.rlim_max};
    if (::setrlimit(resource, &lowered) != 0) FAIL("setrlimit failed");
  }

  rlimit memory_{};
  rlimit time_{};
};

constexpr rlim_t megabyte = 1 << 20;

/// Doubles x inside this many bodies.
Variable build_nested_bodies(const Variable& x, int depth) {
  if (depth == 0) return x * 2;
  if (depth % 2 == 0)
    return gg::cond(
        gg::sum(x) > 0, [&] { return build_nested_bodies(x, depth - 1); }, [&] { return x; });
  const auto step = [&](const Variables& carries, const Variables&) {
    return gg::ScanResult{{build_nested_bodies(carries[0], depth - 1)}};
  };
  return gg::scan(step, {x}, {}, {.length = 1}).carries[0];
}

}  // namespace

TEST_CASE("planning takes no memory by the sizes of values or of windows") {
  const ResourceLimitScope limits(300 * megabyte);
  constexpr std::int64_t count = std::int64_t{1} << 40;
  FedGraph fed;
  const Variable pixel = fed.feed(f32({1}, {{1, 1, 1, 1}}));
  Variables fetches{gg::sum(gg::arange(0, fed.graph.constant(Tensor::scalar(count)))),
                    gg::sum(gg::random_uniform({fed.graph, {count >> 30, 1 << 30}, DType::f32}))};
  for (std::int64_t window = 4000; window < 4020; ++window)
    fetches.push_back(gg::max_pool(pixel, {.window = window, .padding = gg::Padding::same()}));
  CHECK(gg::Executor(fed.graph).plan(fetches, fed.feeds).arena_bytes > 0);

  const Variable indices = gg::arange(0, fed.graph.constant(Tensor::scalar(std::int64_t{1} << 28)));
  fed.graph.constant(Tensor::zeros({4 * megabyte}));  // It allows for the work, but not the memory.
  check_error(ErrorCode::out_of_range, {"more memory"}, [&] {
    gg::Executor(fed.graph).plan({gg::reshape(pixel, gg::reshape(gg::min(indices) + 1, {1}))},
                                 fed.feeds);
  });
}

TEST_CASE("rank 16 and 16 levels of nesting work, and more is refused") {
  const ResourceLimitScope limits(1000 * megabyte);
  FedGraph fed;
  const Variable x = fed.feed(make_random_tensor(gg::Integers(16, 2), 1, DType::f32));
  const Variable product = gg::matmul(gg::transpose(x), x);
  const Variable gradient = gg::gradients(gg::softmax(product, 3) * x, {x})[0];
  const gg::Executor plain(fed.graph, {.threads = 1, .optimize = false});
  check_close(gg::Executor(fed.graph, {.threads = 1}).run({gradient}, fed.feeds)[0],
              plain.run({gradient}, fed.feeds)[0], {.absolute = 1e-5});
  check_error(ErrorCode::out_of_range, {"rank 17", "limit of 16"}, [&] { gg::expand_dims(x, 0); });

  const Variable one = fed.feed(f32({1}));
  const Variable deep = build_nested_bodies(one, 16);
  fed.check(deep, f64({2}));
  fed.check(gg::gradients(deep, {one})[0], f64({2}));
  check_error(ErrorCode::out_of_range, {"nest more than 16"},
              [&] { build_nested_bodies(one, 1'000'000); });
}

TEST_CASE("sizes past the limits or past memory are refused before they take any") {
  const ResourceLimitScope limits(200 * megabyte);
  FedGraph fed;
  const Variable x = fed.feed(f32({1}));
  check_error(ErrorCode::out_of_range, {"2^48"},
              [&] { gg::broadcast_to(x, {1L << 32, 1L << 32}); });
  check_error(ErrorCode::out_of_range, {"2^48"},
              [&] { fed.eval(gg::broadcast_to(x, fed.feed(i64({0x1p40, 0x1p40})))); });
  const Variable axes = fed.graph.constant(Tensor::zeros({1 << 24}, DType::i8));
  check_error(ErrorCode::out_of_range, {"longer than 1048576"}, [&] { gg::transpose(x, axes); });
  check_error(ErrorCode::invalid_argument, {"threads", "100000", "1024"},
              [&] { gg::Executor(fed.graph, {.threads = 100'000}); });
  for (const std::int64_t count : {1L << 27, 1L << 40, 1L << 47}) {
    CAPTURE(count);
    const Variable wide = gg::broadcast_to(x, {count / 64, 64});
    const Variable running_sum = gg::cumsum(wide, 0);
    check_error(ErrorCode::out_of_memory, {"cannot allocate"}, [&] { Tensor::zeros({count}); });
    check_error(ErrorCode::out_of_memory, {"cannot allocate"},
                [&] { fed.graph.parameter("w", {count}, gg::init::xavier()); });
    for (const Variable& fetch : {gg::exp(wide), gg::sum(running_sum),
                                  gg::sum(gg::matmul(gg::transpose(running_sum), running_sum))}) {
      check_error(ErrorCode::out_of_memory, {"cannot allocate"},
                  [&] { gg::Executor(fed.graph, {.threads = 1}).run({fetch}, fed.feeds); });
    }
  }
  fed.check(x + 1, f64({2}));
}

TEST_CASE(
    "running out of memory while building or planning is an Error, and the graph stays valid") {
  FedGraph fed;
  const Variable x = fed.feed(f64({0}));
  Variable y = x;
  double added = 0;
  std::vector<ErrorCode> codes;
  codes.reserve(2);
  const auto run_with_memory_limit = [&](const auto& action) {
    const ResourceLimitScope limits(8 * megabyte);
    try {
      action();
    } catch (const gg::Error& error) {
      codes.push_back(error.code());
    }
  };
  const Variable one = fed.feed(f64({1}));
  run_with_memory_limit([&] {
    for (;; ++added) y = y + one;
  });
  run_with_memory_limit([&] { gg::Executor(fed.graph, {.threads = 1}).run({y}, fed.feeds); });
  CHECK(codes == std::vector(2, ErrorCode::out_of_memory));
  CHECK(fed.eval(y).item<double>() == added);
}

TEST_CASE("oneDNN and protobuf still work after memory has run out at their first use") {
  FedGraph fed;
  const Variable images = fed.feed(make_random_tensor({2, 32, 15, 15}, 1, DType::f32));
  const Variable weights = fed.feed(make_random_tensor({32, 32, 5, 5}, 2, DType::f32));
  const Variables fetches =
      gg::gradients(gg::square(gg::conv(images, weights, {.stride = 2})), {images, weights});
  const auto retry_with_increasing_limit = [](const auto& action) {
    for (rlim_t bytes = 0;; bytes += 16 << 10) {
      try {
        const ResourceLimitScope limits(bytes);
        return action();
      } catch (const gg::Error& error) {
        if (error.code() != ErrorCode::out_of_memory) throw;
      }
    }
  };
  const TemporaryDirectory directory;
  const std::filesystem::path path = directory / "model.txtpb";
  retry_with_increasing_limit([&] { gg::save(fed.graph, path); });
  CHECK(gg::load(path).placeholders().size() == 2);

  const gg::Executor executor(fed.graph, {.threads = 1});
  const auto found = retry_with_increasing_limit([&] { return executor.run(fetches, fed.feeds); });
  const auto expected =
      gg::Executor(fed.graph, {.threads = 1, .optimize = false}).run(fetches, fed.feeds);
  for (const int i : {0, 1}) check_close(found[i], expected[i], {.fraction_of_max = 1e-4});
}

TEST_CASE("a chain of a million ops is differentiated, run, copied and destroyed") {
  FedGraph fed;
  const Variable x = fed.feed(f64({1}));
  const Variable factor = fed.feed(f64({1 + 1e-6}));
  Variable y = x;
  constexpr int depth = 1'000'000;
  for (int i = 0; i < depth; ++i) y = y * factor;
  const Tensor expected = f64({std::pow(1 + 1e-6, depth)});
  for (const Tensor& result : gg::Executor(fed.graph).run({y, gg::gradients(y, {x})[0]}, fed.feeds))
    check_close(result, expected, {.relative = 1e-9});
  CHECK(gg::extract({y}).clone().variables().size() == depth + 2);
}

TEST_CASE("a graph takes 2^24 variables, and no more", "[.large]") {
  const ResourceLimitScope limits(6000 * megabyte);
  Graph graph;
  const Variable x = graph.constant(Tensor::scalar(1.0));
  Variable y = x;
  check_error(ErrorCode::out_of_range, {"16777216 variables"}, [&] {
    while (true) y = -x;
  });
  CHECK(y.index() == (1 << 24) - 1);
  CHECK(gg::eval(y).item<int>() == -1);
}

TEST_CASE("a tensor of more than 2^31 elements computes correctly", "[.large]") {
  // Zeros, except for a 3 in the first row and a 5 in the last.
  constexpr std::int64_t width = 1024;
  constexpr std::int64_t rows = (1 << 21) + 1024;
  constexpr std::int64_t last_nonzero = rows * width - 2;
  Tensor values = Tensor::zeros({rows, width});
  values.mutable_values<float>()[1] = 3;
  values.mutable_values<float>()[last_nonzero] = 5;
  FedGraph fed;
  const Variable x = fed.feed(values);
  const Variable list = gg::reshape(x, {-1});
  const auto ones = [&](const gg::Shape& shape) { return fed.feed(Tensor::ones(shape)); };
  const auto check = [&](const Variable& variable, double expected) {
    INFO(variable.producer()->location.line());
    CHECK(fed.eval(variable).item<double>() == expected);
  };
  const auto last = [](const Variable& variable) {
    return gg::select(gg::reshape(variable, {-1}), 0, -1);
  };
  check(gg::sum(gg::square(x)), 34);
  check(gg::argmax(list), last_nonzero);
  check(gg::count_zero(x), last_nonzero);
  check(gg::gather(list, fed.feed(i64({last_nonzero}))), 5);
  check(gg::argmax(gg::sum(x, 0)), width - 2);
  check(gg::argmax(gg::max(x, 1)), rows - 1);
  check(gg::argmax(gg::reshape(gg::transpose(x), {-1})), (width - 1) * rows - 1);
  check(last(gg::cumsum(list)), 8);
  check(last(gg::matmul(x, ones({width, 16}))), 5);
  check(gg::sum(gg::matmul(gg::transpose(x), ones({rows, 2}))), 16);
  check(last(gg::conv(gg::reshape(x, {-1, 1, 32, 32}), ones({1, 1, 4, 4}), {.stride = 4})), 5);
  check(last(gg::max_pool(gg::reshape(x, {1, 1, rows, width}), {.window = 4})), 5);
  check(last(gg::conv(gg::reshape(x, {1, 1, rows, width}), ones({1, 1, 4, 4}), {.stride = 4})), 5);
  const Tensor gradient = fed.eval(gg::gradients(gg::square(x + 1), {x})[0]);
  CHECK(gradient.values<float>()[last_nonzero] == 12);
  CHECK(gradient.values<float>()[last_nonzero + 1] == 2);
}

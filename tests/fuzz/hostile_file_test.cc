// Regression tests for malicious files in our own formats. A file can give
// any op any inputs and attributes, as `call_op` can.

#include <sstream>

#include "../support.h"
#include "formats.h"

namespace {

using gg::ErrorCode;
constexpr std::int64_t max_int64 = std::numeric_limits<std::int64_t>::max();

/// Loads a .gg file with these nodes, and with the right checksums.
Graph load_nodes(const std::string& nodes) {
  const std::unique_ptr<fuzz::Message> file =
      fuzz::get_format("txtpb").parse("format_version: 1 graph {" + nodes + "}");
  REQUIRE(file != nullptr);
  std::istringstream stream(fuzz::get_format("gg").print(*file));
  return gg::load(stream);
}

}  // namespace

TEST_CASE("a false size in a file allocates nothing") {
  check_error(ErrorCode::damaged_file, {"cut short", "of 400000000000000 bytes"}, [] {
    load_nodes("nodes { names: 'w' state { dtype: 'f32' sizes: 100000000000000 streamed: true } }");
  });
  check_error(ErrorCode::damaged_file, {"1000000 parts has 1 names"}, [] {
    load_nodes(R"(nodes { names: 'x' placeholder { dtype: 'f32' dims {} } }
              nodes { names: 'y' op { name: 'split' inputs: 'x' attributes { name: 'count' integer: 1000000 } } })");
  });
}

TEST_CASE("integers at the ends of their range overflow nothing") {
  FedGraph fed;
  const Variable x = fed.feed(f64({1, 2, 3, 4}, {{2, 2}}));
  fed.check(gg::tril(x, max_int64), f64({1, 2, 3, 4}, {{2, 2}}));
  fed.check(gg::triu(x, max_int64), f64({0, 0, 0, 0}, {{2, 2}}));
  fed.check(gg::triu(x, -max_int64 - 1), f64({1, 2, 3, 4}, {{2, 2}}));

  // 2^16 sizes of 2^48 add up to 0 in 64 bits.
  constexpr std::int64_t count = 1 << 16;
  const Variable sizes = fed.graph.constant(Tensor::from(gg::Integers(count, gg::max_elements)));
  check_error(ErrorCode::shape_mismatch, {"add up to 0"},
              [&] { gg::call_op("split", {fed.feed(f64({})), sizes}, {{"count", count}}); });

  const Variable open = fed.graph.placeholder("open", DType::f64, {"n"});
  check_error(ErrorCode::shape_mismatch, {"size 0"},
              [&] { gg::eval(gg::select(open, 0, max_int64), {{open, f64({1})}}); });
  check_error(ErrorCode::out_of_range, {"steps"}, [&] {
    fed.eval(
        gg::call_op("checkpoint_stride", {fed.graph.constant(Tensor::scalar(max_int64)),
                                          fed.graph.constant(Tensor::scalar(std::int64_t{2}))})[0]);
  });
  check_error(ErrorCode::invalid_argument, {"from 5 up to 5 is empty"},
              [&] { gg::random_integers({fed.graph, {3}, DType::i64}, 5, 5); });
}

TEST_CASE("planning refuses windows and matmuls that no run could finish") {
  constexpr std::int64_t large = 1 << 24;
  FedGraph fed;
  const Variable pixel = fed.feed(f32({1}, {{1, 1, 1, 1}}));
  const auto check_refused = [&](const std::string& phrase,
                                 const std::function<Variable()>& build) {
    check_error(ErrorCode::out_of_range, {phrase},
                [&] { gg::Executor(fed.graph).plan({build()}, fed.feeds); });
  };
  check_refused("limit of 2^24", [&] {
    return gg::max_pool(pixel, {.window = large / 2, .padding = gg::Padding::same()});
  });
  check_refused("limit of 2^24", [&] {
    const Variable pooled =
        gg::max_pool(pixel, {.window = large / 2, .padding = gg::Padding::same()});
    return gg::gradients(gg::sum(pooled), {pixel})[0];
  });
  check_refused("2^48 pixels", [&] {
    return gg::im2col(pixel, {.window = 1, .stride = large, .padding = large});
  });
  const Variable square = gg::broadcast_to(pixel, {1, 1, large, large});
  check_refused("2^56", [&] { return gg::matmul(square, square); });
  check_refused("2^56", [&] { return gg::attention(square, square, square); });
  check_refused("2^56",
                [&] { return gg::conv(square, gg::broadcast_to(pixel, {1, 1, 1024, 1024})); });

  // Its cost is beyond 64 bits too, but it can be cancelled between steps.
  const auto step = [&](const Variables& now, const Variables&) {
    return gg::ScanResult{{gg::sum(gg::broadcast_to(now[0], {large}))}};
  };
  const Variable endless =
      gg::scan(step, {gg::sum(pixel)}, {}, {.length = gg::max_elements}).carries[0];
  const gg::CancelScope scope({.seconds = 0});
  check_error(ErrorCode::cancelled, {""}, [&] { fed.eval(endless); });
}

TEST_CASE("sizes that oneDNN cannot handle are planned on our own kernels") {
  FedGraph fed;
  const Variable pixel = fed.feed(f32({1}, gg::Shape()));
  const auto ones = [&](const gg::Shape& shape) { return gg::broadcast_to(pixel, shape); };
  const Variable filters = ones({8, 8, 2, 2});
  // A longer gradient would be summed in parts that oneDNN can prepare.
  const Variable wide = gg::conv(ones({1, 8, 2, 1 << 15}), filters);
  for (const Variable& images : {
           gg::conv(ones({1 << 20, 2, 2, 3, 3}), ones({1 << 20, 2, 2, 2, 2})),
           gg::conv(ones({1, 1, 1 << 18}), ones({1, 1, 1 << 17})),
           gg::conv(ones({1, 8, 4, 1 << 24}), filters),
           gg::conv(ones({1, 8, 4, 4}), filters, {.padding = 4000}),
           gg::depthwise_conv(ones({1, 8, 99, 99}), ones({8, 1, 60, 60}), {.padding = 59}),
           gg::conv_transpose(ones({1, 4096, 10'000}), ones({4096, 8, 4}), {.stride = 3}),
           gg::gradients(gg::sum(wide), {filters})[0],
       }) {
    const std::string plan =
        gg::Executor(fed.graph, {.threads = 1, .optimize = false}).plan({images}, fed.feeds).text;
    INFO(plan);
    CHECK(plan.find("simd patches") != std::string::npos);
  }
}

#include "support.h"

#include <hwy/targets.h>

#include <cstring>
#include <fstream>
#include <random>
#include <sstream>

namespace {

/// Every plan of every test is verified after each pass.
[[maybe_unused]] const int verifier_status = setenv("GRADGRAPH_VERIFY_IR", "1", /*overwrite=*/1);

}  // namespace

Tensor f64(const Numbers& values, const std::optional<gg::Shape>& shape) {
  return Tensor::from(values, shape.value_or(gg::Shape{values.size()}));
}
Tensor f32(const Numbers& values, const std::optional<gg::Shape>& shape) {
  return f64(values, shape).cast(DType::f32);
}
Tensor i64(const Numbers& values, const std::optional<gg::Shape>& shape) {
  return f64(values, shape).cast(DType::i64);
}

Tensor make_random_tensor(const gg::Shape& shape, std::uint64_t seed, DType dtype) {
  return gg::init::uniform(-1, 1)({DType::f32, shape}, seed).cast(dtype);
}

Tensor stack_copies(const Tensor& tensor, std::int64_t copies) {
  gg::Integers sizes = tensor.shape().sizes();
  sizes.insert(sizes.begin(), copies);
  Tensor result = Tensor::uninitialized(sizes, tensor.dtype());
  auto* next = static_cast<char*>(result.mutable_data());
  for (std::int64_t i = 0; i < copies; ++i)
    next = std::copy_n(static_cast<const char*>(tensor.data()), tensor.byte_count(), next);
  return result;
}

void check_close(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  REQUIRE(to_string(actual.shape()) == to_string(expected.shape()));
  const Numbers actual_values = actual.to_vector<double>();
  const Numbers expected_values = expected.to_vector<double>();
  double largest = 0;
  for (const double value : expected_values)
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  const auto [first, second] =
      std::ranges::mismatch(actual_values, expected_values, [&](double a, double b) {
        if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
        return std::abs(a - b) <= tolerance.absolute + tolerance.relative * std::abs(b) +
                                      tolerance.fraction_of_max * largest;
      });
  if (first == actual_values.end()) {
    SUCCEED();
  } else {
    FAIL_CHECK("element " << first - actual_values.begin() << " is " << *first << ", not "
                          << *second << " (off by " << *first - *second << "), in "
                          << to_string(actual));
  }
}

void check_value(const Variable& variable, const Tensor& expected, const gg::Feeds& feeds,
                 Tolerance tolerance) {
  for (const bool optimize : {true, false}) {
    CAPTURE(optimize);
    check_close(gg::Executor(variable.graph(), {.optimize = optimize}).run({variable}, feeds)[0],
                expected, tolerance);
  }
}

void check_error(gg::ErrorCode code, const std::vector<std::string>& phrases,
                 const std::function<void()>& action) {
  try {
    action();
    FAIL_CHECK("nothing was thrown; expected an error about " << phrases.at(0));
  } catch (const gg::Error& error) {
    const std::string message = error.what();
    CAPTURE(message);
    CHECK(error.code() == code);
    for (const std::string& phrase : phrases) {
      CAPTURE(phrase);
      CHECK(message.find(phrase) != std::string::npos);
    }
  }
}

Variable FedGraph::feed(const Tensor& value) {
  return feeds
      .emplace_back(gg::Feed{
          graph.placeholder("in" + std::to_string(feeds.size()), value.dtype(), value.shape()),
          value})
      .placeholder;
}

bool have_same_bits(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() && std::memcmp(a.data(), b.data(), a.byte_count()) == 0;
}

std::string serialize_graph(const Graph& graph) {
  std::ostringstream stream;
  gg::save(graph, stream);
  return stream.str();
}

Graph save_and_load(const Graph& graph, gg::FileFormat format) {
  std::stringstream stream;
  gg::save(graph, stream, format);
  return gg::load(stream, format);
}

void for_each_instruction_set(const std::function<void()>& action) {
  struct Restore {
    ~Restore() { hwy::SetSupportedTargetsForTest(0); }
  } const restore;
  const std::int64_t supported = hwy::SupportedTargets();
  for (const std::int64_t target : {HWY_AVX3, HWY_AVX2, HWY_SSE2, HWY_NEON_WITHOUT_AES}) {
    if ((supported & target) == 0) continue;
    INFO(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    action();
  }
}

TemporaryDirectory::TemporaryDirectory()
    : path_(std::filesystem::temp_directory_path() /
            ("gradgraph-test-" + std::to_string(std::random_device()()))) {
  std::filesystem::create_directory(path_);
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string read_file(const std::filesystem::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

void write_file(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

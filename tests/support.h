// Helpers shared by the tests.
#pragma once

#include <gradgraph/gradgraph.h>

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <limits>

namespace gg = gradgraph;
using gg::DType;
using gg::Graph;
using gg::Tensor;
using gg::Variable;
using gg::Variables;

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

using Numbers = std::vector<double>;

/// Without a shape, they have rank 1.
Tensor f64(const Numbers& values, const std::optional<gg::Shape>& shape = std::nullopt);
Tensor f32(const Numbers& values, const std::optional<gg::Shape>& shape = std::nullopt);
Tensor i64(const Numbers& values, const std::optional<gg::Shape>& shape = std::nullopt);

/// Uniform in [-1, 1), and exact in f32.
Tensor make_random_tensor(const gg::Shape& shape, std::uint64_t seed, DType dtype = DType::f64);
/// `copies` of a tensor along a new first axis.
Tensor stack_copies(const Tensor& tensor, std::int64_t copies);

struct Tolerance {
  double relative = 1e-6;
  double absolute = 0;
  /// Also allows this fraction of the largest finite expected value.
  double fraction_of_max = 0;
};

/// Shapes must be equal. NaN and infinities must match exactly.
void check_close(const Tensor& actual, const Tensor& expected, Tolerance tolerance = {});

/// Checks a variable's value with optimisation on and off.
void check_value(const Variable& variable, const Tensor& expected, const gg::Feeds& feeds = {},
                 Tolerance tolerance = {});

/// Checks that `action` throws an Error with this code, whose message holds each of the phrases.
void check_error(gg::ErrorCode code, const std::vector<std::string>& phrases,
                 const std::function<void()>& action);

/// A graph with its feeds, so that inputs are neither folded nor special.
struct FedGraph {
  Variable feed(const Tensor& value);
  void check(const Variable& variable, const Tensor& expected, Tolerance tolerance = {}) const {
    check_value(variable, expected, feeds, tolerance);
  }
  Tensor eval(const Variable& variable) const { return gg::eval(variable, feeds); }

  Graph graph;
  gg::Feeds feeds;
};

/// Whether the types and all bytes are equal.
bool have_same_bits(const Tensor& a, const Tensor& b);

/// The contents of its .gg file.
std::string serialize_graph(const Graph& graph);
Graph save_and_load(const Graph& graph, gg::FileFormat format = gg::FileFormat::binary);

/// Runs `action` once for each instruction set that this machine has Highway kernels for.
void for_each_instruction_set(const std::function<void()>& action);

/// A new directory that the destructor removes.
class TemporaryDirectory {
 public:
  TemporaryDirectory();
  ~TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, const std::string& bytes);

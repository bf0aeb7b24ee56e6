// `x[...]` against NumPy's indexing, and reading and printing tensors.

#include <iomanip>
#include <numeric>
#include <sstream>

#include "support.h"

namespace {

using gg::ellipsis;
using gg::ErrorCode;
using gg::new_axis;
using gg::Range;

/// NumPy's `arange(n).reshape(shape)`.
Tensor make_sequence(const gg::Shape& shape, DType dtype = DType::f64) {
  Numbers values(shape.element_count());
  std::iota(values.begin(), values.end(), 0);
  return f64(values, shape).cast(dtype);
}

/// Checks an index expression on `arange(24).reshape(2, 3, 4)`, with static and with dynamic
/// dimensions. Each expected value is a flat index, which also gives the expected gradient.
void check_subscript(const std::function<Variable(const Variable&)>& apply, const gg::Shape& shape,
                     const Numbers& expected) {
  const Tensor value = make_sequence({2, 3, 4});
  const Tensor weights = make_random_tensor(shape, 1);
  Numbers gradient(value.element_count());
  for (std::size_t i = 0; i < expected.size(); ++i)
    gradient[static_cast<std::size_t>(expected[i])] += weights.values<double>()[i];
  for (const gg::Shape& declared : {value.shape(), gg::Shape{"batch", -1, "width"}}) {
    Graph graph;
    const Variable x = graph.placeholder("x", DType::f64, declared);
    const Variable part = apply(x);
    CHECK(compatible(part.shape(), shape));
    check_value(part, f64(expected, shape), {{x, value}});
    check_value(gg::gradients(gg::sum(part * weights), {x})[0], f64(gradient, value.shape()),
                {{x, value}});
  }
}

// NOLINTNEXTLINE(cppcoreguidelines-macro-usage)
#define INDEXING(...) [&](const Variable& x) { return __VA_ARGS__; }

// The expected values of the next two tests are NumPy's.
TEST_CASE("indices, ranges, new axes and an ellipsis select what NumPy's do") {
  check_subscript(INDEXING(x[1][-1]), {4}, {20, 21, 22, 23});
  check_subscript(INDEXING(x[std::size_t{1}][0][2]), {}, {14});
  check_subscript(INDEXING(x[{1, 0, 2}]), {}, {14});
  check_subscript(INDEXING(x[{{}, Range{1}, Range{.step = -2}}]), {2, 2, 2},
                  {7, 5, 11, 9, 19, 17, 23, 21});
  check_subscript(INDEXING(x[{ellipsis, new_axis, -1}]), {2, 3, 1}, {3, 7, 11, 15, 19, 23});
  check_subscript(INDEXING(x[{-1, new_axis, Range{{}, {}, -1}, Range{1, 3}}]), {1, 3, 2},
                  {21, 22, 17, 18, 13, 14});
  check_subscript(INDEXING(x[Range{5}]), {0, 3, 4}, {});
}

TEST_CASE("index arrays and masks follow NumPy's advanced indexing") {
  const Tensor rows = i64({1, 0, -1});
  const Tensor columns = i64({0, 3}, {{2, 1}}).cast(DType::i32);
  const Tensor mask = Tensor::from({true, false, true});
  check_subscript(INDEXING(x[{0, {}, rows}]), {3, 3}, {1, 5, 9, 0, 4, 8, 3, 7, 11});
  check_subscript(INDEXING(x[{{}, 0, rows}]), {2, 3}, {1, 0, 3, 13, 12, 15});
  check_subscript(INDEXING(x[{1, ellipsis, rows}]), {3, 3}, {13, 17, 21, 12, 16, 20, 15, 19, 23});
  check_subscript(INDEXING(x[{rows, {}, columns}]), {2, 3, 3},
                  {12, 16, 20, 0, 4, 8, 12, 16, 20, 15, 19, 23, 3, 7, 11, 15, 19, 23});
  check_subscript(INDEXING(x[{{}, rows, columns}]), {2, 2, 3},
                  {4, 0, 8, 7, 3, 11, 16, 12, 20, 19, 15, 23});
  check_subscript(INDEXING(x[{{}, mask, 1}]), {2, 2}, {1, 9, 13, 21});
  check_subscript(INDEXING(x[{{}, mask, columns}]), {2, 2, 2}, {0, 8, 3, 11, 12, 20, 15, 23});
  check_subscript(INDEXING(x[gg::fmod(x, 5) == 0]), {5}, {0, 5, 10, 15, 20});
  check_subscript(INDEXING(x[{{}, x[0] > 8}]), {2, 3}, {9, 10, 11, 21, 22, 23});
  check_subscript(INDEXING(x[x.graph().constant(-1)][0]), {4}, {12, 13, 14, 15});
}

/// The elements of `range(size)[start:stop:step]`, by the Python reference's definition.
Numbers list_range_indices(const Range& range, std::int64_t size) {
  const std::int64_t lowest = range.step > 0 ? 0 : -1;
  const std::int64_t highest = lowest + size;
  const auto resolve_bound = [&](std::optional<std::int64_t> bound, bool defaults_to_lowest) {
    if (!bound) return defaults_to_lowest ? lowest : highest;
    return std::clamp(*bound < 0 ? *bound + size : *bound, lowest, highest);
  };
  const std::int64_t stop = resolve_bound(range.stop, range.step < 0);
  Numbers indices;
  for (std::int64_t i = resolve_bound(range.start, range.step > 0); (stop - i) * range.step > 0;
       i += range.step)
    indices.push_back(static_cast<double>(i));
  return indices;
}

TEST_CASE("a range on a dynamic axis follows Python's rules for every kind of bound") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f64, {"length"});
  const std::vector<std::optional<std::int64_t>> bounds{{}, -9, -5, -2, 0, 3, 5, 9};
  std::vector<Range> ranges;
  Variables parts;
  for (const auto start : bounds) {
    for (const auto stop : bounds) {
      for (const std::int64_t step : {-3, -1, 1, 2})
        parts.push_back(x[ranges.emplace_back(start, stop, step)]);
    }
  }
  for (const std::int64_t size : {0, 1, 5}) {
    const std::vector<Tensor> values = gg::Executor(graph).run(parts, {{x, make_sequence({size})}});
    for (std::size_t i = 0; i < ranges.size(); ++i)
      CHECK(values[i].to_vector<double>() == list_range_indices(ranges[i], size));
  }
}

TEST_CASE("a subscript keeps the dimensions that it does not index, and needs no rank") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f64, {"batch", 3, 4});
  CHECK(x[{{}, 0, Range{1}}].shape() == gg::Shape{"batch", 3});
  const Variable unranked = graph.placeholder("unranked", DType::f64, gg::Shape::unknown());
  check_value(unranked[{1, Range{1}}], f64({4, 5}), {{unranked, make_sequence({2, 3})}});
}

TEST_CASE("an invalid subscript is an error that names the cause") {
  static_assert(!std::is_assignable_v<Variable, Variable> && !std::is_assignable_v<Tensor, Tensor>);
  static_assert(!std::is_convertible_v<double, gg::Subscript>);
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f64, {"batch", 3});
  const gg::Feeds feeds{{x, make_sequence({2, 3})}};
  check_error(ErrorCode::out_of_range, {"no index -4"}, [&] { x[{{}, -4}]; });
  check_error(ErrorCode::shape_mismatch, {"more indices"}, [&] { x[{0, 0, 0}]; });
  check_error(ErrorCode::invalid_argument, {"one ellipsis"}, [&] { x[{ellipsis, ellipsis}]; });
  check_error(ErrorCode::invalid_argument, {"step", "subscript_test.cc"},
              [&] { x[Range{.step = 0}]; });
  check_error(ErrorCode::dtype_mismatch, {"indices must be integers"}, [&] { x[x]; });
  check_error(ErrorCode::shape_mismatch, {"the mask"}, [&] { x[{{}, Tensor::from({true})}]; });
  for (const int index : {2, -3}) {
    check_error(ErrorCode::shape_mismatch, {"the index is out of range", "subscript_test.cc"},
                [&] { gg::eval(x[index], feeds); });
  }
  const Variable mask = graph.placeholder("mask", DType::boolean, {-1, -1});
  for (const gg::Shape& shape : {gg::Shape{3, 2}, gg::Shape{1, 3}}) {
    check_error(ErrorCode::shape_mismatch, {"subscript_test.cc"}, [&] {
      gg::eval(x[mask], {feeds[0], {mask, Tensor::ones(shape, DType::boolean)}});
    });
  }
}

TEST_CASE("a tensor's elements are read and written by index") {
  Tensor matrix = make_sequence({2, 3}, DType::f32);
  CHECK(matrix.at(1, 2) == 5);
  CHECK(matrix.at<int>(-2, std::size_t{1}) == 1);
  matrix.mutable_at<float>(1, 0) = 9;
  check_close(matrix[-1], f64({9, 4, 5}));
  CHECK(matrix[1][1].at() == 4);
  constexpr std::int64_t large = (std::int64_t{1} << 60) + 1;
  CHECK(Tensor::from({large}).at<std::int64_t>(0) == large);
  check_error(ErrorCode::out_of_range, {"axis 1 of f32[2, 3] has no index 3"},
              [&] { matrix.at(0, 3); });
  check_error(ErrorCode::out_of_range, {"no index -3"}, [&] { matrix[-3]; });
  check_error(ErrorCode::shape_mismatch, {"2 indices, not 1"}, [&] { matrix.at(0); });
  check_error(ErrorCode::dtype_mismatch, {"f32"}, [&] { matrix.mutable_at<double>(0, 0); });
}

TEST_CASE("a tensor on foreign memory keeps its owner, and a parameter does not alias it") {
  auto memory = std::make_shared<std::vector<float>>(std::vector<float>{1, 2, 3});
  const std::weak_ptr<const void> observer = memory;
  float* const data = memory->data();
  const gg::TensorType type{DType::f32, {3}};
  CHECK_FALSE(Tensor::from_memory(static_cast<const float*>(data), type, memory).is_writable());
  check_error(ErrorCode::invalid_argument, {"aligned"},
              [&] { Tensor::from_memory(reinterpret_cast<char*>(data) + 1, type, nullptr); });
  Tensor view = Tensor::from_memory(data, type, std::move(memory));
  CHECK(view.data() == data);
  CHECK_FALSE(observer.expired());
  const Variable parameter = Graph().parameter("w", std::exchange(view, {}));
  CHECK(observer.expired());
  check_close(parameter.value(), f64({1, 2, 3}));
}

std::string print_tensor(const Tensor& tensor, const auto&... manipulators) {
  std::ostringstream stream;
  (stream << ... << manipulators) << tensor;
  return stream.str();
}

// The expected texts are those of NumPy's `str`.
TEST_CASE("tensors print in rows as NumPy's do") {
  CHECK(print_tensor(f32({1, -2.5, 100, 0.125}, {{2, 2}})) ==
        "[[  1.     -2.5  ]\n [100.      0.125]]");
  CHECK(print_tensor(i64({-1, 0, 1, 2, 3, 4, 5, 6}, {{2, 2, 2}}).cast(DType::i8)) ==
        "[[[-1  0]\n  [ 1  2]]\n\n [[ 3  4]\n  [ 5  6]]]");
  CHECK(print_tensor(Tensor::from({true, false})) == "[ True False]");
  CHECK(print_tensor(f64({1.5, not_a_number, -inf}).cast(DType::f16)) == "[ 1.5  nan -inf]");
  CHECK(print_tensor(Tensor::zeros({0, 3})) == "[]");
  CHECK(print_tensor(Tensor::scalar(0.25)) == "0.25");
  CHECK(print_tensor(make_sequence({30}, DType::i64)) ==
        "[ 0  1  2  3  4  5  6  7  8  9 10 11 12 13 14 15 16 17 18 19 20 21 22 23\n"
        " 24 25 26 27 28 29]");
  CHECK(print_tensor(make_sequence({40, 50}, DType::i64)) ==
        "[[   0    1    2 ...   47   48   49]\n [  50   51   52 ...   97   98   99]\n"
        " [ 100  101  102 ...  147  148  149]\n ...\n [1850 1851 1852 ... 1897 1898 1899]\n"
        " [1900 1901 1902 ... 1947 1948 1949]\n [1950 1951 1952 ... 1997 1998 1999]]");
}

TEST_CASE("printed numbers have the stream's precision and notation") {
  const Tensor values = f64({1 + 1e-9, 2e-7});
  CHECK(print_tensor(values) == "[1.     2.e-07]");
  CHECK(print_tensor(values[0], std::setprecision(17)) == "1.0000000010000001");
  CHECK(print_tensor(values, std::setprecision(10)) == "[1.000000001 2.e-07     ]");
  CHECK(print_tensor(values, std::fixed, std::setprecision(2)) == "[1.00 0.00]");
  CHECK(print_tensor(values, std::scientific, std::setprecision(1)) == "[1.0e+00 2.0e-07]");
}

}  // namespace

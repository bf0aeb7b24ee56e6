// .npz archives, against those that NumPy wrote, and mapped .npy files.
#include <fstream>
#include <numeric>

#include "references.h"

using gg::ErrorCode;
namespace fs = std::filesystem;

namespace {

void check_fixture_arrays(const gg::NamedTensors& arrays) {
  Numbers counts(24);
  std::iota(counts.begin(), counts.end(), 0);
  REQUIRE(arrays.size() == 4);
  CHECK(arrays.at("x").dtype() == DType::f32);
  check_close(arrays.at("x"), f64(counts, {{2, 3, 4}}));
  check_close(arrays.at("layer/größe"), f64(counts, {{2, 3, 4}}));
  CHECK(arrays.at("id").item<std::int64_t>() == 9007199254740993);
  CHECK(arrays.at("empty").shape() == gg::Shape{0, 3});
}

gg::NamedTensors load_bytes(const std::string& bytes) {
  const TemporaryDirectory directory;
  write_file(directory / "a.npz", bytes);
  return gg::load_npz(directory / "a.npz");
}

/// Sets a 32-bit field of each entry in the central directory.
std::string set_directory_field(std::string bytes, std::size_t offset, std::uint32_t value) {
  for (std::size_t entry = 0; (entry = bytes.find("PK\1\2", entry + 1)) != std::string::npos;) {
    for (int i = 0; i < 4; ++i) bytes[entry + offset + i] = static_cast<char>(value >> (8 * i));
  }
  return bytes;
}

std::int64_t read_resident_file_kilobytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "RssFile:";) {
  }
  std::int64_t kilobytes = 0;
  status >> kilobytes;
  return kilobytes;
}

}  // namespace

TEST_CASE(".npz archives are read as NumPy writes them, and written again") {
  const TemporaryDirectory directory;
  for (const std::string name : {"stored", "compressed", "zip64"}) {
    INFO(name);
    const gg::NamedTensors arrays = gg::load_npz(training_file("npz/" + name + ".npz"));
    check_fixture_arrays(arrays);
    gg::save_npz(arrays, directory / "a.npz", {.compress = name == "compressed"});
    check_fixture_arrays(gg::load_npz(directory / "a.npz"));
  }
  CHECK(contains_phrase(read_file(directory / "a.npz"),
                        read_file(training_file("npy/version_1.npy"))));
  for (const char* name : {"/x", "a/../../x", "", "\xff"}) {
    check_error(ErrorCode::invalid_argument, {"a.npz", "name"},
                [&] { gg::save_npz({{name, f32({1})}}, directory / "a.npz"); });
  }
  check_error(ErrorCode::dtype_mismatch, {"bf16"},
              [&] { gg::save_npz({{"x", Tensor::ones({1}, DType::bf16)}}, directory / "a.npz"); });
  check_fixture_arrays(gg::load_npz(directory / "a.npz"));
  gg::save_npz({}, directory / "a.npz");
  CHECK(gg::load_npz(directory / "a.npz").empty());

  const fs::path mixed = training_file("npz/with_strings.npz");
  check_close(gg::load_npz(mixed, {.names = {"x"}}).at("x"), f64({1, 2}));
  check_error(ErrorCode::dtype_mismatch, {"array 'names'", "<U3"}, [&] { gg::load_npz(mixed); });
  check_error(ErrorCode::not_found, {"no array 'y'", "[names, x]"},
              [&] { gg::load_npz(mixed, {.names = {"y"}}); });
}

TEST_CASE("a damaged .npz archive is refused, or gives the right elements") {
  const std::string stored = read_file(training_file("npz/stored.npz"));
  const std::string compressed = read_file(training_file("npz/compressed.npz"));
  for (const std::string& bytes : {stored, compressed}) {
    for (std::size_t length = 0; length < bytes.size(); length += 7)
      check_error(ErrorCode::damaged_file, {"a.npz"}, [&] { load_bytes(bytes.substr(0, length)); });
    int error_count = 0;
    for (std::size_t i = 0; i < bytes.find("PK\1\2"); i += 3) {
      std::string damaged = bytes;
      damaged[i] ^= 4;
      try {
        check_fixture_arrays(load_bytes(damaged));
      } catch (const gg::Error&) {
        ++error_count;
      }
    }
    CHECK(error_count > 100);
  }
  constexpr std::size_t compressed_size_offset = 20;
  constexpr std::size_t size_offset = 24;
  check_error(ErrorCode::damaged_file, {"cannot expand"},
              [&] { load_bytes(set_directory_field(compressed, size_offset, 4'000'000'000)); });
  check_error(ErrorCode::damaged_file, {"overlap"}, [&] {
    load_bytes(set_directory_field(compressed, compressed_size_offset, compressed.size() / 3));
  });
}

TEST_CASE("an .npz archive that expands beyond the limit is refused") {
  const TemporaryDirectory directory;
  gg::save_npz({{"zeros", Tensor::zeros({1 << 20})}, {"x", f32({1})}}, directory / "a.npz",
               {.compress = true});
  CHECK(fs::file_size(directory / "a.npz") < 10000);
  CHECK(gg::load_npz(directory / "a.npz").at("zeros").element_count() == 1 << 20);
  CHECK(gg::load_npz(directory / "a.npz", {.names = {"x"}, .max_bytes = 1000}).size() == 1);
  check_error(ErrorCode::out_of_range, {"over the limit of 1000", "max_bytes"},
              [&] { gg::load_npz(directory / "a.npz", {.max_bytes = 1000}); });
}

TEST_CASE("a mapped .npy file trains as the loaded one does") {
  const TemporaryDirectory directory;
  const Tensor features = make_random_tensor({100, 5}, 1, DType::f32);
  const Tensor targets = make_random_tensor({100}, 2, DType::f32);
  gg::save_npy(features, directory / "x.npy");
  gg::save_npy(targets, directory / "y.npy");
  const auto train = [](const Tensor& x_values, const Tensor& y_values) {
    Graph graph;
    const Variable x = graph.placeholder("x", DType::f32, {"batch", 5});
    const Variable y = graph.placeholder("y", DType::f32, {"batch"});
    const Variable output = gg::matmul(x, graph.parameter("w", Tensor::zeros({5})));
    const gg::Dataset data{{x, x_values.rows(10, 100)}, {y, y_values.rows(10, 100)}};
    gg::Trainer(gg::mean_squared_error(output, y), gg::Sgd{.learning_rate = 0.1})
        .fit(data.split(0.2).first,
             {.epochs = 2, .batch_size = 16, .progress = gg::Progress::silent});
    return gg::predict(output, data);
  };
  check_close(train(gg::map_npy(directory / "x.npy"), gg::map_npy(directory / "y.npy")),
              train(features, targets), {.relative = 0});

  for (const std::string name : {"version_2", "bool", "scalar", "empty"}) {
    const fs::path path = training_file("npy/" + name + ".npy");
    check_close(gg::map_npy(path), gg::load_npy(path), {.relative = 0});
  }
  check_error(ErrorCode::invalid_argument, {"Fortran"},
              [] { gg::map_npy(training_file("npy/fortran_big_f8.npy")); });
  fs::resize_file(directory / "x.npy", 200);
  check_error(ErrorCode::damaged_file, {"cut short"}, [&] { gg::map_npy(directory / "x.npy"); });
}

TEST_CASE("a data set keeps no page of a mapped file resident") {
  const TemporaryDirectory directory;
  gg::save_npy(Tensor::ones({1 << 14, 1 << 10}), directory / "x.npy");
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 1 << 10});
  const Variable sums = gg::sum(x, -1);
  const gg::Dataset data{{x, gg::map_npy(directory / "x.npy")}};
  gg::predict(sums, data.first(300));  // Pages in the library's code.
  const std::int64_t initial_kilobytes = read_resident_file_kilobytes();
  check_close(gg::predict(sums, data), Tensor::full({1 << 14}, 1 << 10));
  CHECK(read_resident_file_kilobytes() - initial_kilobytes < 16 << 10);  // The file has 64 MiB.
}

TEST_CASE("writing to a mapped tensor or over its file corrupts nothing") {
  const TemporaryDirectory directory;
  const fs::path path = directory / "x.npy";
  const Tensor values = make_random_tensor({3000}, 1);
  gg::save_npy(values, path);
  Tensor mapped = gg::map_npy(path);
  check_error(ErrorCode::invalid_argument, {"cannot be written"}, [&] { mapped.mutable_data(); });
  Graph graph;
  const Variable w = graph.parameter("w", mapped);
  gg::Trainer(gg::sum(w), gg::Sgd{.learning_rate = 1}).step({});
  gg::save_npy(mapped.rows(0, 2), path);
  check_close(mapped, values, {.relative = 0});
  check_close(gg::load_npy(path), values.rows(0, 2), {.relative = 0});

  // NumPy's save truncates the file and writes it in place.
  gg::save_npy(values, path);
  const Variable x = graph.placeholder("x", DType::f64, {"batch"});
  const gg::Dataset data{{x, gg::map_npy(path)}};
  const std::string bytes = read_file(path);
  fs::resize_file(path, 0);
  check_error(ErrorCode::io, {"x.npy", "truncated"},
              [&] { gg::predict(x, data, {.batch_size = 3000}); });
  write_file(path, bytes + "more");
  check_error(ErrorCode::io, {"x.npy", "modified"}, [&] { data.first(1); });
}

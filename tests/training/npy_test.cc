// Reading and writing .npy files, against those that NumPy wrote.
#include <numeric>

#include "references.h"

using gg::ErrorCode;

namespace {

/// A version 1.0 file with this header.
Tensor load_with_header(const std::string& header, const std::string& elements = "") {
  const TemporaryDirectory directory;
  write_file(directory / "a.npy", std::string("\x93NUMPY\1\0", 8) +
                                      static_cast<char>(header.size()) + '\0' + header + elements);
  return gg::load_npy(directory / "a.npy");
}

}  // namespace

TEST_CASE(".npy files are read and written as NumPy writes them") {
  Numbers counts(24);
  std::iota(counts.begin(), counts.end(), 0);
  const auto check_file = [&](const std::string& name, DType dtype, const Tensor& expected) {
    INFO(name);
    const Tensor loaded = gg::load_npy(training_file("npy/" + name + ".npy"));
    CHECK(loaded.dtype() == dtype);
    check_close(loaded, expected, {.relative = 0});
  };
  const Tensor block = f64(counts, {{2, 3, 4}});
  for (const char* name : {"version_1", "version_2", "version_3"})
    check_file(name, DType::f32, block);
  check_file("fortran_big_u1", DType::u8, block);
  check_file("fortran_big_i2", DType::i16, block);
  check_file("fortran_big_f2", DType::f16, block);
  check_file("fortran_big_f8", DType::f64, block);
  check_file("bool", DType::boolean, f64({1, 0, 1}));
  check_file("scalar", DType::i64, Tensor::scalar(-7));
  check_file("empty", DType::u32, Tensor::zeros({0, 3}));
  check_close(load_with_header(R"({"shape":(2L,),"fortran_order":True,"descr":"=i1"})", "\x05\xff"),
              f64({5, -1}));

  const TemporaryDirectory directory;
  for (const std::string name : {"version_1.npy", "bool.npy", "scalar.npy", "empty.npy"}) {
    gg::save_npy(gg::load_npy(training_file("npy/" + name)), directory / "copy.npy");
    CHECK(read_file(directory / "copy.npy") == read_file(training_file("npy/" + name)));
  }
  check_error(ErrorCode::dtype_mismatch, {"copy.npy", "bf16"},
              [&] { gg::save_npy(Tensor::ones({1}, DType::bf16), directory / "copy.npy"); });
  CHECK(gg::load_npy(directory / "copy.npy").shape() == gg::Shape{0, 3});
}

TEST_CASE("bad .npy files are refused") {
  check_error(ErrorCode::dtype_mismatch, {"complex.npy", "'<c8'"},
              [] { gg::load_npy(training_file("npy/complex.npy")); });
  check_error(ErrorCode::dtype_mismatch, {"records"},
              [] { gg::load_npy(training_file("npy/records.npy")); });
  check_error(ErrorCode::io, {"missing.npy"}, [] { gg::load_npy(training_file("missing.npy")); });
  const auto with_shape = [](const std::string& shape) {
    load_with_header("{'descr': '<f4', 'fortran_order': False, 'shape': " + shape + "}");
  };
  check_error(ErrorCode::damaged_file, {"cut short"}, [&] { with_shape("(1000000, 1000000)"); });
  check_error(ErrorCode::damaged_file, {"a size"}, [&] { with_shape("(-1,)"); });
  check_error(ErrorCode::damaged_file, {"a size"}, [&] { with_shape("(99999999999999999999,)"); });
  check_error(ErrorCode::out_of_range, {"a.npy"}, [&] { with_shape("(4294967296, 4294967296)"); });
  check_error(ErrorCode::damaged_file, {"no 'fortran_order'"},
              [] { load_with_header("{'descr': '<f4'}"); });

  const TemporaryDirectory directory;
  const std::string file_bytes = read_file(training_file("npy/version_2.npy"));
  const auto check_refused = [&](const std::string& bytes, const std::string& phrase) {
    write_file(directory / "bad.npy", bytes);
    check_error(ErrorCode::damaged_file, {phrase}, [&] { gg::load_npy(directory / "bad.npy"); });
  };
  for (std::size_t length = 0; length < file_bytes.size(); ++length)
    check_refused(file_bytes.substr(0, length), "bad.npy");
  check_refused("PK\3\4", ".npz");
  check_refused(file_bytes.substr(0, 8) + "\xff\xff\xff\xff", "4294967295 bytes");
}

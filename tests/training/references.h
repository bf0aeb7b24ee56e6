// What the training tests share, above all the values that references.py wrote.
#pragma once

#include <sstream>

#include "../support.h"

inline std::filesystem::path training_file(const std::string& name) {
  return std::filesystem::path(SOURCE_DIRECTORY) / "tests" / "training" / name;
}

inline Tensor reference(const std::string& name) {
  static const std::string text = read_file(training_file("references.txt"));
  const std::size_t start = text.find("\n" + name + " ");
  INFO(name);
  REQUIRE(start != std::string::npos);
  std::istringstream line(text.substr(start + name.size() + 1));
  std::size_t rank = 0;
  line >> rank;
  gg::Integers sizes(rank);
  for (std::int64_t& size : sizes) line >> size;
  Tensor tensor = Tensor::uninitialized(sizes, DType::f64);
  for (double& value : tensor.mutable_values<double>()) line >> value;
  return tensor;
}

inline void check_numbers(const Numbers& actual, const Numbers& expected,
                          Tolerance tolerance = {}) {
  check_close(f64(actual), f64(expected), tolerance);
}

inline void check_reference(const Numbers& actual, const std::string& name,
                            Tolerance tolerance = {.relative = 1e-10, .absolute = 1e-12}) {
  INFO(name);
  check_numbers(actual, reference(name).to_vector<double>(), tolerance);
}

inline bool contains_phrase(const std::string& text, std::string_view phrase) {
  return text.find(phrase) != std::string::npos;
}

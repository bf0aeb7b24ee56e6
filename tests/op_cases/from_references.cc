#include <fstream>
#include <map>
#include <sstream>

#include "../references/references.h"
#include "op_cases.h"

namespace {

/// After a heading, the file has two lines for each case: its key, and then rank, sizes and
/// values.
std::map<std::string, Tensor> read_expected_values() {
  std::ifstream file(SOURCE_DIRECTORY "/tests/references/expected.txt");
  std::map<std::string, Tensor> all;
  std::string line;
  std::getline(file, line);
  for (std::string key; std::getline(file, key) && std::getline(file, line);) {
    std::istringstream words(line);
    Numbers numbers;
    for (std::string word; words >> word;) numbers.push_back(std::stod(word));
    const auto values = numbers.begin() + 1 + static_cast<int>(numbers.at(0));
    REQUIRE(
        all.emplace(key, f64({values, numbers.end()}, gg::Integers(numbers.begin() + 1, values)))
            .second);
  }
  return all;
}

}  // namespace

OpTestCases get_reference_cases() {
  const std::map<std::string, Tensor> expected = read_expected_values();
  OpTestCases op_cases;
  for (const references::Reference& each : references::all_references()) {
    if (each.python.starts_with('?')) continue;
    INFO("run bench/ops --write-expected for " << each.key());
    REQUIRE(expected.contains(each.key()));
    op_cases.push_back({each.op, each.inputs(references::Size::small), each,
                        expected.at(each.key()), each.extremes});
  }
  return op_cases;
}

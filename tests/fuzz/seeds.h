// Small valid files for the fuzzers to start from.
#pragma once

#include <string>
#include <vector>

namespace fuzz {

std::vector<std::string> make_seeds(std::string_view reader);
std::vector<std::string> make_tensorflow_seeds();

}  // namespace fuzz

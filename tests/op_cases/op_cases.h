// The test cases of all ops. op_test.cc runs every generic check on each.
#pragma once

#include "../support.h"
#include "extremes.h"

using In = const Variables&;

struct OpTestCase {
  /// The registered op that `build` adds, or else the name of a plain function.
  std::string op;
  /// Floats are f64, and away from kinks.
  std::vector<Tensor> inputs;
  std::function<Variable(In)> build;
  /// Computed analytically or with <cmath>.
  Tensor expected;
  Extremes extremes{};
};

using OpTestCases = std::vector<OpTestCase>;

OpTestCases get_binary_cases();
OpTestCases get_unary_cases();
OpTestCases get_other_elementwise_cases();
OpTestCases get_reduction_cases();
OpTestCases get_shaping_cases();
OpTestCases get_indexing_cases();
OpTestCases get_matmul_and_state_cases();
OpTestCases get_image_cases();
OpTestCases get_attention_cases();
OpTestCases get_network_cases();
/// Those of references/, with the values that PyTorch gave.
OpTestCases get_reference_cases();

inline OpTestCases get_all_op_cases() {
  OpTestCases all;
  for (const auto list :
       {get_binary_cases, get_unary_cases, get_other_elementwise_cases, get_reduction_cases,
        get_shaping_cases, get_indexing_cases, get_matmul_and_state_cases, get_image_cases,
        get_attention_cases, get_network_cases, get_reference_cases})
    std::ranges::move(list(), std::back_inserter(all));
  return all;
}

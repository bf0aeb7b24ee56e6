// Building IR by hand, and comparing it with its printed form.
#pragma once

#include <catch2/catch_test_macros.hpp>

#include "executor/ir/builder.h"
#include "executor/ir/primitive.h"
#include "executor/ir/printer.h"
#include "executor/ir/verifier.h"

namespace gradgraph::engine {

/// A program under construction. Passes invalidate the builder, so build first.
struct TestProgram {
  ValueId add_input(Sizes shape, DType dtype = DType::f32) {
    return program.add_input(dtype, std::move(shape));
  }

  /// Scans `body`, whose first `carry_count` operands are carries. The others are stacked on axis
  /// 0.
  ValueIds add_scan(const Program& body, const ValueIds& inputs, std::size_t carry_count,
                    std::int64_t step_count, bool reverse = false) {
    Loop loop{.bodies = {body}, .count = step_count, .carries = carry_count, .reverse = reverse};
    for (std::size_t i = 0; i < inputs.size(); ++i)
      loop.input_axes.push_back(i < carry_count ? unsplit_axis : 0);
    std::vector<Value> types;
    for (const ValueId output : body.outputs) {
      const bool is_carry = types.size() < carry_count;
      loop.output_axes.push_back(is_carry ? unsplit_axis : 0);
      Sizes shape = body[output].shape;
      if (!is_carry) shape.insert(shape.begin(), step_count);
      types.push_back({body[output].dtype, std::move(shape)});
    }
    return builder.add({.primitive = &primitives::scan,
                        .inputs = inputs,
                        .loop = std::make_shared<const Loop>(std::move(loop))},
                       types);
  }

  void add_finite_check(ValueId x) {
    builder.add_existing({.primitive = &primitives::require_finite,
                          .inputs = {x},
                          .error_context = std::make_shared<const std::string>("x")});
  }

  /// Sets the outputs, of which the last `update_count` are new values of parameters.
  Program& finish(std::vector<ValueId> outputs, std::size_t update_count = 0) {
    program.outputs = std::move(outputs);
    program.update_count = update_count;
    verify_program(program);
    return program;
  }

  Program program;
  Builder builder{program};
};

/// Verifies the program, and compares its text. `expected` starts with a newline.
inline void check_ir(const Program& program, const std::string& expected) {
  CHECK_NOTHROW(verify_program(program));
  CHECK("\n" + to_string(program) == expected);
}

}  // namespace gradgraph::engine

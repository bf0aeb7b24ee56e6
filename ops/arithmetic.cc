#include "ops/arithmetic.h"

#include "ops/logic.h"
#include "ops/math.h"
#include "ops/operands.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

Variable multiply_gradient(const DiffContext& context, std::size_t input) {
  return multiply_or_zero(context.upstream(), context.inputs[1 - input]);
}

Variables divide_gradients(const DiffContext& context) {
  const Variable dividend_gradient =
      multiply_or_zero(context.upstream(), reciprocal(context.inputs[1]));
  if (!context.wanted[1]) return {dividend_gradient};
  return {dividend_gradient, -multiply_or_zero(dividend_gradient, context.output())};
}

Variable power_gradient(const DiffContext& context, std::size_t input) {
  const Variable& base = context.inputs[0];
  const Variable& exponent = context.inputs[1];
  return multiply_or_zero(context.upstream(),
                          input == 0 ? multiply_or_zero(exponent, pow(base, exponent - 1))
                                     : context.output() * log(where(base == 0, 1, base)));
}

Variable extremum_gradient(const DiffContext& context, std::size_t input) {
  const Variable& upstream = context.upstream();
  const Variable tie_gradient =
      where(context.inputs[0] == context.inputs[1], upstream * 0.5, upstream);
  return where(context.inputs[input] == context.output(), tie_gradient, 0);
}

Variable clip_gradient(const DiffContext& context, std::size_t input) {
  const Variable& x = context.inputs[0];
  const Variable is_selected = context.inputs[input] == context.output();
  return where(input == 0 ? is_selected : logical_and(is_selected, x != context.output()),
               context.upstream(), 0);
}

/// The integer quotient of a and b, given their `remainder`.
Variable compute_integer_quotient(const Variable& a, const Variable& b, const Variable& remainder) {
  return round((a - remainder) / b);
}

Variable remainder_gradient(const DiffContext& context, std::size_t input) {
  if (input == 0) return context.upstream();
  return -multiply_or_zero(
      context.upstream(),
      compute_integer_quotient(context.inputs[0], context.inputs[1], context.output()));
}

/// Whether a remainder with the sign of the dividend needs the divisor added to get its sign.
Variable has_wrong_sign(const Variable& remainder, const Variable& divisor) {
  return where(divisor < 0, remainder > 0, remainder < 0);
}

Variable fold_left(std::string_view op, ListView<Variable> values) {
  if (values.empty())
    fail(ErrorCode::invalid_argument, "there must be at least one value to combine");
  Variable total = values[0];
  for (const Variable& value : values.subspan(1)) total = make(op, {total, value});
  return total;
}

Variables maximum_n_gradients(const DiffContext& context) {
  Variables ties;
  for (const Variable& value : context.inputs)
    ties.push_back(cast(value == context.output(), value.dtype()));
  const Variable tie_gradient = context.upstream() / add_n(ties);
  Variables gradients;
  for (const Variable& value : context.inputs)
    gradients.push_back(where(value == context.output(), tie_gradient, 0));
  return gradients;
}

}  // namespace

void register_arithmetic_ops(OpRegistry& registry) {
  const auto binary = [&](std::string name, Accepts accepts, DiffRule rule) {
    registry.add(elementwise(std::move(name), 2, accepts, std::move(rule)));
  };
  binary("add", Accepts::numbers,
         [](const DiffContext& context) { return Variables(2, context.upstream()); });
  binary("subtract", Accepts::numbers,
         each_input([](const DiffContext& context, std::size_t input) {
           return input == 0 ? context.upstream() : -context.upstream();
         }));
  binary("multiply", Accepts::numbers, each_input(multiply_gradient));
  binary("multiply_or_zero", Accepts::floats, each_input(multiply_gradient));
  binary("divide", Accepts::numbers, divide_gradients);
  binary("pow", Accepts::floats, each_input(power_gradient));
  binary("maximum", Accepts::anything, each_input(extremum_gradient));
  binary("minimum", Accepts::anything, each_input(extremum_gradient));
  registry.add(elementwise("negative", 1, Accepts::numbers, [](const DiffContext& context) {
    return Variables{-context.upstream()};
  }));

  DifferentialFunction clip_function =
      elementwise("clip", 3, Accepts::numbers, each_input(clip_gradient));
  clip_function.decompose = [](const Node& node) {
    return Variables{minimum(maximum(node.inputs[0], node.inputs[1]), node.inputs[2])};
  };
  registry.add(std::move(clip_function));

  // Floats have a kernel.
  DifferentialFunction fmod_function =
      elementwise("fmod", 2, Accepts::numbers, each_input(remainder_gradient));
  fmod_function.decompose = [](const Node& node) {
    return Variables{node.inputs[0] - node.inputs[0] / node.inputs[1] * node.inputs[1]};
  };
  registry.add(std::move(fmod_function));
  registry.add({
      .name = "maximum_n",
      .max_inputs = DifferentialFunction::any_number,
      .do_diff = maximum_n_gradients,
      .decompose = [](const Node& node) { return Variables{fold_left("maximum", node.inputs)}; },
      .type = OpType::broadcast,
  });
}

Variable add(const Operand& a, const Operand& b) { return make("add", resolve({&a, &b})); }
Variable subtract(const Operand& a, const Operand& b) {
  return make("subtract", resolve({&a, &b}));
}
Variable multiply(const Operand& a, const Operand& b) {
  return make("multiply", resolve({&a, &b}));
}
Variable divide(const Operand& a, const Operand& b) { return make("divide", resolve({&a, &b})); }
Variable negative(const Input& x) { return make("negative", {x}); }
Variable pow(const Operand& base, const Operand& exponent) {
  return make("pow", resolve({&base, &exponent}));
}
Variable maximum(const Operand& a, const Operand& b) { return make("maximum", resolve({&a, &b})); }
Variable minimum(const Operand& a, const Operand& b) { return make("minimum", resolve({&a, &b})); }
Variable multiply_or_zero(const Operand& a, const Operand& b) {
  return make("multiply_or_zero", resolve({&a, &b}));
}

Variable clip(const Input& x, const Operand& low, const Operand& high) {
  const Operand value(x);
  return make("clip", resolve({&value, &low, &high}));
}

Variable fmod(const Operand& a, const Operand& b) { return make("fmod", resolve({&a, &b})); }

Variable floor_mod(const Operand& a, const Operand& b) {
  const Variable divisor = resolve({&a, &b})[1];
  const Variable remainder = fmod(a, divisor);
  return where(has_wrong_sign(remainder, divisor), remainder + divisor, remainder);
}

Variable floor_divide(const Operand& a, const Operand& b) {
  const Variables operands = resolve({&a, &b});
  const Variable remainder = fmod(operands[0], operands[1]);
  const Variable quotient = operands[0] / operands[1];
  const Variable truncated =
      !is_floating(remainder.dtype())
          ? quotient
          : where(operands[1] == 0, stop_gradient(quotient),
                  compute_integer_quotient(operands[0], operands[1], remainder));
  return where(has_wrong_sign(remainder, operands[1]), truncated - 1, truncated);
}

Variable squared_difference(const Operand& a, const Operand& b) { return square(a - b); }

Variable add_n(OperandList values, const CallSite&) {
  return fold_left("add", resolve_list(values));
}
Variable mean_n(OperandList values, const CallSite&) {
  const Variables terms = resolve_list(values);
  return add_n(terms) / terms.size();
}
Variable maximum_n(OperandList values, const CallSite&) {
  return make("maximum_n", resolve_list(values));
}

Variable argmax_n(OperandList operands, const CallSite&) {
  const Variables values = resolve_list(operands);
  const Variable largest = maximum_n(values);
  Variable index = zeros_like(cast(largest, DType::i64));
  for (std::size_t i = values.size(); i-- > 0;)
    index = where(logical_or(values[i] == largest, is_nan(values[i])), i, index);
  return index;
}

}  // namespace gradgraph

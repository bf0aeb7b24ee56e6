#include "interop/tensorflow/liveness.h"

#include <limits>

#include "ops/ops.h"
#include "ops/rules.h"

namespace gradgraph::interop {

Variable Liveness::evaluate(const Condition& condition) {
  const Variable scalar = reshape(condition.predicate, Shape{});
  return condition.value ? scalar : logical_not(scalar);
}

bool Liveness::has_condition(const Variable& predicate, bool value) const {
  return std::ranges::any_of(conditions_, [&](const Condition& condition) {
    return condition.predicate.is(predicate) && condition.value == value;
  });
}

void Liveness::add_check(const Variable& check) {
  if (check.defined() && !check.is(check_))
    check_ = check_.defined() ? with_effects(check_, {check}) : check;
}

void Liveness::add_dependency(const Liveness& other) {
  is_dead_ |= other.is_dead_;
  for (const auto& [predicate, value] : other.conditions_) add_condition(predicate, value);
  add_check(other.check_);
}

void Liveness::add_condition(const Variable& predicate, bool value) {
  constexpr std::size_t max_conditions = 64;
  if (predicate.kind() == VariableKind::constant) {
    is_dead_ |= predicate.value().item<bool>() != value;
    return;
  }
  is_dead_ |= has_condition(predicate, !value);
  if (has_condition(predicate, value)) return;
  if (conditions_.size() == max_conditions)
    fail(ErrorCode::out_of_range, "conditionals cannot nest more than ", max_conditions, " deep");
  conditions_.push_back({predicate, value});
}

void Liveness::add_assertion(const Variable& condition, std::string_view node_name) {
  if (condition.kind() == VariableKind::constant && condition.value().item<bool>()) return;
  Variable has_failed = evaluate({condition, false});
  for (const Condition& enclosing : conditions_)
    has_failed = logical_and(has_failed, evaluate(enclosing));
  add_check(check_finite(where(has_failed, std::numeric_limits<double>::quiet_NaN(), 0),
                         absl::StrCat("the assertion '", node_name, "' failed, so its result")));
}

Variable Liveness::attach_assertions(const Variable& x) const {
  return check_.defined() ? with_effects(x, {check_}) : x;
}

Variable Liveness::merge(const Liveness& other) {
  const auto opposite = std::ranges::find_if(other.conditions_, [&](const Condition& condition) {
    return has_condition(condition.predicate, !condition.value);
  });
  if (opposite == other.conditions_.end())
    fail(ErrorCode::invalid_argument,
         "the inputs of a Merge node must be the two sides of a conditional");
  std::erase_if(conditions_, [&](const Condition& condition) {
    return !other.has_condition(condition.predicate, condition.value);
  });
  add_check(other.check_);
  return evaluate(*opposite);
}

}  // namespace gradgraph::interop

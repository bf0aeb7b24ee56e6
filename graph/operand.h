// Parameter types of op builders. They record the caller's source location, for error messages.
#pragma once

#include <concepts>
#include <source_location>
#include <type_traits>

#include "variable.h"

namespace gradgraph {

/// New nodes get the source location of the outermost CallSite on the thread. So an op that
/// is built from others reports the user's line and not the library's.
class CallSite {
 public:
  CallSite(std::source_location location = std::source_location::current());
  CallSite(const CallSite&) {}
  CallSite& operator=(const CallSite&) = delete;
  ~CallSite();

  /// The line that new nodes on this thread get. Line 0 if no CallSite is open.
  static std::source_location current();
  /// Sets the current line and returns the previous one. Line 0 lets the next CallSite set it.
  static std::source_location exchange(std::source_location location);

 private:
  bool outermost_ = false;
};

/// Attributes new nodes to `location` during its lifetime, whatever CallSite is open.
class LocationScope {
 public:
  explicit LocationScope(std::source_location location) : outer_(CallSite::exchange(location)) {}
  ~LocationScope() { CallSite::exchange(outer_); }
  LocationScope(const LocationScope&) = delete;
  LocationScope& operator=(const LocationScope&) = delete;

 private:
  std::source_location outer_;
};

/// A copy of `value` as a constant outside the user's graphs. An op moves it into the graph of its
/// other operands.
Variable make_detached_constant(const Tensor& value);

/// A variable, as an op takes it. Pass a `Variable` or a `Tensor`, and do not store one of these.
class Input : public Variable {
 public:
  Input(const Variable& variable, std::source_location location = std::source_location::current())
      : Variable(variable), site_(location) {}
  /// A template, so that a braced list is never taken for a tensor.
  template <std::same_as<Tensor> T>
  Input(const T& value, std::source_location location = std::source_location::current())
      : Variable(make_detached_constant(value)), site_(location) {}

 private:
  CallSite site_;
};

/// A variable, a tensor, or a plain number that takes the dtype of the other operand.
class Operand {
 public:
  Operand(Variable variable, std::source_location location = std::source_location::current())
      : variable_(std::move(variable)), site_(location) {}
  template <std::same_as<Tensor> T>
  Operand(const T& value, std::source_location location = std::source_location::current())
      : variable_(make_detached_constant(value)), site_(location) {}
  template <Number T>
  Operand(T number, std::source_location location = std::source_location::current())
      : number_(Tensor::scalar(number)), site_(location) {}

  /// `variable()` is undefined if it is a number, and `number()` otherwise.
  bool is_number() const { return number_.defined(); }
  const Tensor& number() const { return number_; }
  const Variable& variable() const { return variable_; }
  /// The variable, or the number as a constant in `graph`. Throws if an integer dtype cannot hold
  /// it.
  Variable resolve(Graph graph, DType dtype) const;

 private:
  Variable variable_;
  Tensor number_;
  CallSite site_;
};

/// A braced list of operands, or a list of variables. Do not store it.
class OperandList {
 public:
  OperandList(std::initializer_list<Operand> operands) : operands_(operands) {}
  template <class Range>
    requires std::is_convertible_v<const Range&, std::span<const Variable>>
  OperandList(const Range& variables) : variables_(variables) {}

  /// At most one of the two has elements.
  ListView<Operand> operands() const { return operands_; }
  ListView<Variable> variables() const { return variables_; }

 private:
  ListView<Operand> operands_;
  ListView<Variable> variables_;
};

/// For nodes that have no user source location. Unlike line 0, no CallSite replaces it.
std::source_location no_location();

}  // namespace gradgraph

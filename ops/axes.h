// A choice of axes.
#pragma once

#include <concepts>
#include <variant>

#include "../graph/variable.h"

namespace gradgraph {

/// One axis, a list, or an integer variable. Negative axes count from the end. The default, `{}`,
/// is all axes, while an empty `Integers` is none.
class Axes {
 public:
  Axes() = default;
  template <std::integral T>
  Axes(T axis) : axes_(Integers{static_cast<std::int64_t>(axis)}) {}
  Axes(std::initializer_list<std::int64_t> axes) : axes_(Integers(axes)) {}
  Axes(Integers axes) : axes_(std::move(axes)) {}
  Axes(Variable axes) : axes_(std::move(axes)) {}

  /// An op's inputs: `x`, then the axes unless they are all of them.
  Variables after(const Variable& x) const;

 private:
  std::variant<std::monostate, Integers, Variable> axes_;
};

}  // namespace gradgraph

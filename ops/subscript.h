// NumPy's indexing: what goes between the brackets of `x[...]`.
#pragma once

#include <optional>
#include <variant>

#include "../graph/operand.h"

namespace gradgraph {

/// Python's start:stop:step. The default, `{}`, is the whole axis.
struct Range {
  std::optional<std::int64_t> start{};
  std::optional<std::int64_t> stop{};
  std::int64_t step = 1;
};
/// Python's `...` and `None` in a subscript.
struct Ellipsis {};
struct NewAxis {};
inline constexpr Ellipsis ellipsis;
inline constexpr NewAxis new_axis;

/// A range, an index, `ellipsis`, `new_axis`, or a variable or tensor of indices or of bools.
struct Subscript : std::variant<Range, std::int64_t, Ellipsis, NewAxis, Variable> {
  using Location = std::source_location;

  Subscript(Range range = {}, Location call = Location::current())
      : variant(range), location(call) {}
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Subscript(T position, Location call = Location::current())
      : variant(static_cast<std::int64_t>(position)), location(call) {}
  Subscript(Ellipsis, Location call = Location::current()) : variant(ellipsis), location(call) {}
  Subscript(NewAxis, Location call = Location::current()) : variant(new_axis), location(call) {}
  Subscript(Variable indices, Location call = Location::current())
      : variant(std::move(indices)), location(call) {}
  Subscript(const Tensor& indices, Location call = Location::current())
      : variant(make_detached_constant(indices)), location(call) {}

  /// The user's line, for error messages.
  Location location;
};

/// `x[subscripts]`, for a list of any length: NumPy's `x[1:, ..., None, -1]` is
/// `{Range{1}, ellipsis, new_axis, -1}`. Index arrays and masks follow its advanced indexing.
Variable subscript(const Input& x, ListView<Subscript> subscripts);

}  // namespace gradgraph

// Printing a tensor in rows, as NumPy does.
#pragma once

#include <iosfwd>

#include "tensor.h"

namespace gradgraph {

/// Writes nested rows with aligned columns, and wraps them at 75 characters. Of over 1,000
/// elements, it writes the first and last 3 of each axis. Each number has the stream's precision
/// and notation.
std::ostream& print_rows(std::ostream& stream, const Tensor& tensor);

/// The same. It is a template, so that a user's own overload takes precedence.
template <std::same_as<Tensor> T>
std::ostream& operator<<(std::ostream& stream, const T& tensor) {
  return print_rows(stream, tensor);
}

}  // namespace gradgraph

// The bytes of a .npy file, for the files and archives that hold them. Not installed.
#pragma once

#include <istream>

#include "graph/tensor.h"

namespace gradgraph::npy {

struct Header {
  DType dtype = DType::f32;
  bool is_swapped = false;
  bool is_fortran = false;
  Integers sizes;

  std::int64_t get_byte_count() const { return Shape(sizes).element_count() * size_of(dtype); }
};

/// Leaves `file` at the first element.
Header read_header(std::istream& file);
/// In row-major order and the machine's byte order.
Tensor read_elements(std::istream& file, Header header);

/// The bytes that precede the tensor's elements. Throws for bf16.
std::string format_header(const Tensor& tensor);

}  // namespace gradgraph::npy

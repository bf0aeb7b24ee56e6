// What an op's own kernel is given.
#pragma once

#include "node.h"

namespace gradgraph {

/// Dense row-major elements that the executor owns. f16 and bf16 arrive as f32.
struct Array {
  /// T must be the array's element type.
  template <Element T>
  std::span<T> values() const {
    if (dtype_of<T>() != dtype) fail_dtype(dtype_of<T>());
    return {static_cast<T*>(data), count};
  }
  /// Throws the error of `values`.
  [[noreturn]] void fail_dtype(DType expected) const;

  DType dtype = DType::f32;
  std::span<const std::int64_t> sizes;
  std::size_t count = 0;
  void* data = nullptr;
};

struct KernelCall {
  /// T must be the input's element type.
  template <Element T>
  std::span<const T> input(std::size_t index) const {
    return inputs[index].values<T>();
  }
  /// Uninitialized: the kernel must write every element.
  template <Element T>
  std::span<T> output(std::size_t index = 0) const {
    return outputs[index].values<T>();
  }
  /// As `Node::attribute`.
  template <class T>
  const T& attribute(std::string_view name) const {
    return op.attribute<T>(name);
  }

  std::span<const Array> inputs;
  std::span<const Array> outputs;
  /// The function and the attributes. It has no variables.
  const Node& op;
};

/// A kernel that calls `body(call, T{})`, where T is float or double as the first input is.
template <class Body>
auto for_floats(Body body) {
  return [body](const KernelCall& call) {
    call.inputs[0].dtype == DType::f64 ? body(call, double{}) : body(call, float{});
  };
}

}  // namespace gradgraph

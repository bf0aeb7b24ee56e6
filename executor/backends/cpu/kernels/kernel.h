// A computation prepared for fixed shapes and strides.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace gradgraph::engine {

/// The address of each operand of a step: what it reads, then what it writes.
using Pointers = std::byte* const*;

template <class T>
T* as(std::byte* pointer) {
  return reinterpret_cast<T*>(pointer);
}

/// `run` allocates nothing, and may be called from many threads at once.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  virtual void run(Pointers operands) const = 0;
};

using KernelPtr = std::unique_ptr<const Kernel>;

/// A kernel whose last operand is a scratch area.
struct KernelWithScratch {
  KernelPtr kernel;
  std::int64_t scratch_bytes;
};

template <class Concrete>
KernelWithScratch with_scratch(std::unique_ptr<Concrete> kernel) {
  const std::int64_t bytes = kernel->scratch_bytes();
  return {std::move(kernel), bytes};
}

template <class Body>
KernelPtr make_kernel(Body body) {
  class Closure final : public Kernel {
   public:
    explicit Closure(Body function) : body_(std::move(function)) {}
    void run(Pointers operands) const override { body_(operands); }

   private:
    Body body_;
  };
  return std::make_unique<Closure>(std::move(body));
}

}  // namespace gradgraph::engine

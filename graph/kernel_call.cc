#include "graph/kernel_call.h"

#include "base/fail.h"

namespace gradgraph {

void Array::fail_dtype(DType expected) const {
  fail(ErrorCode::dtype_mismatch, "the kernel asked for ", expected, ", but the array holds ",
       dtype);
}

}  // namespace gradgraph

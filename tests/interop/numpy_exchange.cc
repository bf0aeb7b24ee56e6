// Our side of numpy_exchange.py, which loads it with ctypes. Each function consumes its argument.

#include <gradgraph/dlpack.h>
#include <gradgraph/gradgraph.h>

#include <sstream>

namespace gg = gradgraph;

extern "C" DLManagedTensorVersioned* import_and_export(DLManagedTensorVersioned* managed) {
  return gg::to_dlpack(gg::from_dlpack(managed));
}

/// The bytes of the text that `<<` prints.
extern "C" DLManagedTensorVersioned* print_tensor(DLManagedTensorVersioned* managed) {
  std::ostringstream stream;
  stream << gg::from_dlpack(managed);
  return gg::to_dlpack(gg::Tensor::from(stream.str()));
}

#include "executor/backends/cuda/driver/shared_library.h"

#include <dlfcn.h>

#include "base/fail.h"

namespace gradgraph::engine::cuda {

SharedLibrary::SharedLibrary(const std::string& file_name, std::string_view description)
    : handle_(::dlopen(file_name.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
  if (!handle_)
    fail(ErrorCode::not_found, "cannot load ", description, ": ", ::dlerror(),
         "; install it, or add its directory to LD_LIBRARY_PATH");
}

void* SharedLibrary::find_symbol(const char* name) const {
  void* const address = ::dlsym(handle_, name);
  if (!address) fail(ErrorCode::not_found, "a CUDA library is too old: ", ::dlerror());
  return address;
}

}  // namespace gradgraph::engine::cuda

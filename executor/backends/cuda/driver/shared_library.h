// NVIDIA's libraries are loaded at their first use, so that a plan pays only for those that it
// calls, and a missing one gives an Error.
#pragma once

#include <string>
#include <string_view>

namespace gradgraph::engine::cuda {

/// It is never unloaded.
class SharedLibrary {
 public:
  /// Throws `not_found`, with `description` in the message, if `file_name` cannot be loaded.
  SharedLibrary(const std::string& file_name, std::string_view description);

  /// Throws `not_found` if the library is too old to have `name`.
  void* find_symbol(const char* name) const;

 private:
  void* handle_;
};

}  // namespace gradgraph::engine::cuda

/// The name of `function` after macro expansion, which adds the suffix of its ABI version.
#define GRADGRAPH_SYMBOL_NAME(function) #function

/// The address of a declared C `function` in `library`. Each use looks it up once.
#define GRADGRAPH_IMPORT(library, function)                                                     \
  ([] {                                                                                         \
    static void* const symbol_address = (library).find_symbol(GRADGRAPH_SYMBOL_NAME(function)); \
    return reinterpret_cast<decltype(&(function))>(symbol_address);                             \
  }())

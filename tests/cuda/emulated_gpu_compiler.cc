// Builds kernel sources into a shared object with the host compiler, and loads it.
#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_replace.h>
#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <sstream>

#include "base/fail.h"
#include "base/hash_map.h"
#include "tests/cuda/emulated_gpu_kernel.h"

namespace gradgraph::engine::cuda {
namespace {

namespace fs = std::filesystem;

/// Empty if `text` has no device library.
std::string_view get_device_library(std::string_view text) {
  constexpr std::string_view last_line = "// end of device library\n";
  const std::size_t position = text.find(last_line);
  return text.substr(0, position == std::string_view::npos ? 0 : position + last_line.size());
}

std::string write_translation_unit(std::string_view device_library,
                                   const std::vector<std::string_view>& texts) {
  std::string unit = absl::StrCat(host_shim, "#line 1 \"device_library\"\n", device_library);
  const auto first_line = std::ranges::count(device_library, '\n') + 1;
  for (std::size_t i = 0; i < texts.size(); ++i) {
    absl::StrAppend(&unit, "#define kernel kernel_", i, "\nnamespace source_", i, " {\n#line ",
                    first_line, " \"source_", i, "\"\n", texts[i].substr(device_library.size()),
                    "\nEXPORT void entry_", i, "(Operands* operands) { kernel(*operands); }\n",
                    "EXPORT const unsigned long operand_count_", i,
                    " = sizeof(Operands) / sizeof(char*);\n}\n#undef kernel\n");
  }
  // The shim defines shared_memory for every namespace.
  return absl::StrReplaceAll(unit, {{"extern __shared__ __align__(16) char shared_memory[];", ""}});
}

/// If compilation fails, the source stays on disk and the Error has its path.
void* build_shared_object(const std::string& unit) {
  std::string pattern = fs::temp_directory_path() / "gradgraph-kernels-XXXXXX";
  if (!::mkdtemp(pattern.data())) fail(ErrorCode::io, "cannot create the directory ", pattern);
  const fs::path directory = pattern;
  std::ofstream(directory / "kernels.cc") << unit;
  // With -nostdlib, the C library's functions resolve to those that this process has loaded.
  const std::string command = absl::StrCat(
      "cd '", pattern, "' && '", HOST_COMPILER,
      "' -std=c++20 -O0 -w -pipe -shared -fPIC -nostdlib -fvisibility=hidden -fsigned-char"
      " -fno-exceptions -fno-asynchronous-unwind-tables -fsanitize=alignment"
      " kernels.cc -o kernels.so 2>errors.txt");
  if (std::system(command.c_str()) != 0) {  // NOLINT(bugprone-command-processor)
    std::ostringstream errors;
    errors << std::ifstream(directory / "errors.txt").rdbuf();
    fail(ErrorCode::internal, "cannot compile a generated kernel in ", pattern, "/kernels.cc:\n",
         errors.str());
  }
  const absl::Cleanup remove = [&] { fs::remove_all(directory); };
  void* const library = ::dlopen((directory / "kernels.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) fail(ErrorCode::internal, "cannot load generated kernels: ", ::dlerror());
  return library;
}

HostKernel find_kernel(void* library, std::size_t index) {
  const auto find = [&](const std::string& name) { return ::dlsym(library, name.c_str()); };
  return {reinterpret_cast<decltype(HostKernel::entry)>(find(absl::StrCat("entry_", index))),
          *static_cast<std::size_t*>(find(absl::StrCat("operand_count_", index))),
          static_cast<ShimState*>(find("emulator"))};
}

}  // namespace

std::vector<HostKernel> compile_for_host(std::span<const KernelSource> sources) {
  static std::mutex mutex;
  static HashMap<std::string, HostKernel> cache;
  const std::scoped_lock lock(mutex);

  std::map<std::string_view, std::vector<std::string_view>> texts_by_device_library;
  std::set<std::string_view> seen;
  for (const KernelSource& source : sources)
    if (!cache.contains(source.text) && seen.insert(source.text).second)
      texts_by_device_library[get_device_library(source.text)].push_back(source.text);
  for (const auto& [device_library, texts] : texts_by_device_library) {
    void* const library = build_shared_object(write_translation_unit(device_library, texts));
    for (std::size_t i = 0; i < texts.size(); ++i) cache.emplace(texts[i], find_kernel(library, i));
  }

  std::vector<HostKernel> kernels;
  for (const KernelSource& source : sources) kernels.push_back(cache.at(source.text));
  return kernels;
}

}  // namespace gradgraph::engine::cuda

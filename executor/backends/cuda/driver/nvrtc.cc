#include "executor/backends/cuda/driver/nvrtc.h"

#include <absl/cleanup/cleanup.h>
#include <cuda.h>
#include <nvrtc.h>

#include <vector>

#include "base/fail.h"
#include "executor/backends/cuda/driver/shared_library.h"

#define GRADGRAPH_NVRTC(function) GRADGRAPH_IMPORT(load_nvrtc(), function)
#define GRADGRAPH_CALL_NVRTC(function, ...) \
  check_nvrtc_result(GRADGRAPH_NVRTC(function)(__VA_ARGS__), #function)

namespace gradgraph::engine::cuda {
namespace {

const SharedLibrary& load_nvrtc() {
  static const SharedLibrary library(absl::StrCat("libnvrtc.so.", CUDA_VERSION / 1000),
                                     "NVRTC, the CUDA runtime compiler");
  return library;
}

void check_nvrtc_result(nvrtcResult result, const char* function_name) {
  if (result == NVRTC_SUCCESS) return;
  fail(result == NVRTC_ERROR_OUT_OF_MEMORY ? ErrorCode::out_of_memory : ErrorCode::internal,
       function_name, " failed: ", GRADGRAPH_NVRTC(nvrtcGetErrorString)(result));
}

std::vector<std::string> get_options(int architecture) {
  return {absl::StrCat("--gpu-architecture=sm_", architecture), "--std=c++20", "--ftz=false",
          "--prec-div=true", "--prec-sqrt=true", "--device-as-default-execution-space",
          // Omits the declarations of textures and the device runtime, which take time to parse.
          "--minimal",
          // NVRTC would keep a second copy in the driver's cache.
          "--no-cache"};
}

std::string get_log(nvrtcProgram program) {
  std::size_t size = 0;
  GRADGRAPH_CALL_NVRTC(nvrtcGetProgramLogSize, program, &size);
  std::vector<char> log(size + 1);
  GRADGRAPH_CALL_NVRTC(nvrtcGetProgramLog, program, log.data());
  return log.data();
}

}  // namespace

std::string get_nvrtc_version() {
  int major = 0;
  int minor = 0;
  GRADGRAPH_CALL_NVRTC(nvrtcVersion, &major, &minor);
  return absl::StrCat(major, ".", minor);
}

std::string compile_to_cubin(const std::string& source, int architecture) {
  nvrtcProgram program = nullptr;
  GRADGRAPH_CALL_NVRTC(nvrtcCreateProgram, &program, source.c_str(), "kernel.cu", 0, nullptr,
                       nullptr);
  const absl::Cleanup destroy = [&] { GRADGRAPH_NVRTC(nvrtcDestroyProgram)(&program); };

  const std::vector<std::string> options = get_options(architecture);
  std::vector<const char*> arguments;
  for (const std::string& option : options) arguments.push_back(option.c_str());
  const nvrtcResult result =
      GRADGRAPH_NVRTC(nvrtcCompileProgram)(program, std::ssize(arguments), arguments.data());
  if (result == NVRTC_ERROR_COMPILATION)
    fail(ErrorCode::internal, "cannot compile a generated kernel:\n", get_log(program));
  // An architecture that this version does not support, or a missing libnvrtc-builtins.
  if (result == NVRTC_ERROR_INVALID_OPTION || result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE)
    fail(ErrorCode::not_found, "NVRTC ", get_nvrtc_version(), " cannot compile for sm_",
         architecture, ": ", get_log(program));
  check_nvrtc_result(result, "nvrtcCompileProgram");

  std::size_t size = 0;
  GRADGRAPH_CALL_NVRTC(nvrtcGetCUBINSize, program, &size);
  std::string cubin(size, '\0');
  GRADGRAPH_CALL_NVRTC(nvrtcGetCUBIN, program, cubin.data());
  return cubin;
}

std::string compile_to_cubin(const std::string& source, int architecture, DiskCache& cache) {
  const std::string key = absl::StrCat("NVRTC ", get_nvrtc_version(), " ",
                                       absl::StrJoin(get_options(architecture), " "), "\n", source);
  if (std::optional<std::string> cubin = cache.find(key)) return *std::move(cubin);
  std::string cubin = compile_to_cubin(source, architecture);
  cache.store(key, cubin);
  return cubin;
}

}  // namespace gradgraph::engine::cuda

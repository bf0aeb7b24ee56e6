# Precompiled headers for the targets with many sources. .ci/run lints without them, which checks each file's includes.

function(gradgraph_precompile_headers target)
  if(TARGET ${target} AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    target_precompile_headers(${target} PRIVATE ${PROJECT_SOURCE_DIR}/cmake/precompiled.h ${ARGN})
    target_compile_options(${target} PRIVATE -fpch-preprocess)  # For ccache.
  endif()
endfunction()

foreach(target gradgraph gradgraph_cuda_objects gradgraph_interop gradgraph_tensorflow gradgraph_command_parts)
  gradgraph_precompile_headers(${target})
endforeach()
foreach(target test_support gradgraph_tests gradgraph_cuda_tests gradgraph_mpi_tests fuzz_tests)
  gradgraph_precompile_headers(${target} <catch2/catch_test_macros.hpp>)
endforeach()
gradgraph_precompile_headers(gradgraph_onnx <onnx/onnx_pb.h>)

# Some of these have their own code generation flags.
file(GLOB simd_sources executor/backends/cpu/kernels/simd/*.cc)
set_source_files_properties(${simd_sources} PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

cmake_minimum_required(VERSION 3.25)
project(gradgraph LANGUAGES CXX)
# Given to project(), it would also become the version of a parent that has none.
set(PROJECT_VERSION 0.1.0)

option(GRADGRAPH_DEVELOP "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(GRADGRAPH_ONNX "Build gradgraph::onnx, which needs libonnx" ${PROJECT_IS_TOP_LEVEL})
option(GRADGRAPH_MPI "Build gradgraph::mpi, which needs MPI" ${PROJECT_IS_TOP_LEVEL})
option(GRADGRAPH_CUDA "Build the CUDA plugin, which needs the CUDA 13 toolkit and cuDNN 9" OFF)
option(GRADGRAPH_COMMAND "Build the command, which needs CLI11" ${PROJECT_IS_TOP_LEVEL})
option(GRADGRAPH_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})
if(PROJECT_IS_TOP_LEVEL)
  option(BUILD_SHARED_LIBS "Build a shared library" ON)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
endif()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
if(GRADGRAPH_DEVELOP)
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_EXTENSIONS OFF)
  add_compile_options(-Wall -Wextra -Wshadow)
  # GCC takes the inline storage of absl::InlinedVector for uninitialized.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endif()

include(cmake/functions.cmake)
if(GRADGRAPH_INSTALL)
  include(GNUInstallDirs)
endif()
find_package(absl CONFIG REQUIRED)
find_package(dnnl 3.13 CONFIG REQUIRED)
if(NOT DNNL_CPU_THREADING_RUNTIME STREQUAL "THREADPOOL")
  message(FATAL_ERROR "gradgraph needs oneDNN with DNNL_CPU_RUNTIME=THREADPOOL (on conda-forge, onednn=*=threadpool*), "
                      "but the one in ${dnnl_DIR} has ${DNNL_CPU_THREADING_RUNTIME}")
endif()
find_package(Eigen3 CONFIG REQUIRED)
find_package(hwy 1.4 CONFIG REQUIRED)
find_package(nlohmann_json 3.11 CONFIG REQUIRED)
find_package(OpenMP REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
if(GRADGRAPH_ONNX)
  find_package(ONNX 1.22 CONFIG REQUIRED)
endif()
if(GRADGRAPH_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI 3 REQUIRED COMPONENTS CXX)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS
     base/*.cc graph/*.cc ops/*.cc autodiff/*.cc executor/*.cc proto/*.cc samediff/*.cc training/*.cc
     weights/*.cc)
list(FILTER sources EXCLUDE REGEX "/executor/backends/cuda/")
gradgraph_add_library(gradgraph ${sources})
target_compile_features(gradgraph PUBLIC cxx_std_20)
target_link_libraries(gradgraph PRIVATE
  absl::cleanup absl::crc32c absl::hash_container_defaults absl::inlined_vector absl::int128
  absl::str_format absl::strings absl::synchronization
  DNNL::dnnl $<BUILD_INTERFACE:Eigen3::Eigen> hwy::hwy hwy::hwy_contrib
  $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
  OpenMP::OpenMP_CXX protobuf::libprotobuf utf8_range::utf8_validity ${CMAKE_DL_LIBS})
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  find_package(xbyak CONFIG REQUIRED)
  get_target_property(xbyak_includes xbyak::xbyak INTERFACE_INCLUDE_DIRECTORIES)
  list(TRANSFORM xbyak_includes PREPEND -isystem)
  set_source_files_properties(executor/backends/cpu/kernels/chain/x86_generator.cc
    executor/backends/cpu/kernels/generated/x86_assembler.cc
    executor/backends/cpu/kernels/generated/machine_code.cc PROPERTIES
    COMPILE_OPTIONS "${xbyak_includes}")
endif()
target_compile_options(gradgraph PRIVATE -ffp-contract=fast -fno-semantic-interposition)
# Saturating casts vectorise only if comparisons may not trap. Clang warns of each loop that stays scalar.
set_source_files_properties(executor/backends/cpu/kernels/simd/integers.cc PROPERTIES
  COMPILE_OPTIONS "-fno-trapping-math;$<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>")
# Interleaving the independent vectors of an unrolled loop makes tanh and GELU 20% faster.
set_source_files_properties(executor/backends/cpu/kernels/simd/map.cc PROPERTIES
  COMPILE_OPTIONS "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
target_include_directories(gradgraph PUBLIC $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
gradgraph_add_schema(gradgraph proto/graph.proto)
gradgraph_add_entry_header(gradgraph.h)

if(GRADGRAPH_CUDA OR GRADGRAPH_DEVELOP)
  add_subdirectory(executor/backends/cuda)
endif()
add_subdirectory(interop)
if(GRADGRAPH_MPI)
  add_subdirectory(distributed)
endif()
if(GRADGRAPH_COMMAND)
  add_subdirectory(cli)
  if(GRADGRAPH_CUDA)
    add_dependencies(gradgraph_command gradgraph_cuda)
  endif()
endif()
if(GRADGRAPH_INSTALL)
  include(cmake/install.cmake)
endif()

if(GRADGRAPH_DEVELOP)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  enable_testing()
  add_subdirectory(bench)
  add_subdirectory(examples)
  add_subdirectory(tests)
  include(cmake/precompiled_headers.cmake)
endif()

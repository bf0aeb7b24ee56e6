# The CUDA back end. Only driver/ and libraries/ include CUDA, so the rest is also tested without it.
file(GLOB_RECURSE portable_sources CONFIGURE_DEPENDS *.cc)
file(GLOB plugin_sources CONFIGURE_DEPENDS driver/*.cc libraries/*.cc plugin.cc)
list(REMOVE_ITEM portable_sources ${plugin_sources})

set(dependencies gradgraph::gradgraph absl::cleanup absl::crc32c absl::function_ref absl::hash_container_defaults
                 absl::inlined_vector absl::str_format absl::strings absl::synchronization)
add_library(gradgraph_cuda_objects OBJECT ${portable_sources})
gradgraph_set_compile_options(gradgraph_cuda_objects)
target_link_libraries(gradgraph_cuda_objects PUBLIC ${dependencies})
if(NOT GRADGRAPH_CUDA)
  return()
endif()

if(NOT BUILD_SHARED_LIBS)
  message(FATAL_ERROR "GRADGRAPH_CUDA needs BUILD_SHARED_LIBS, since the plugin and the program share the core library")
endif()
find_package(CUDAToolkit 13.0 REQUIRED)
find_package(Threads REQUIRED)
set(cudnn_hints ${CUDNN_ROOT} $ENV{CUDNN_ROOT} ${CUDAToolkit_ROOT} ${CUDAToolkit_TARGET_DIR})
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${cudnn_hints} PATH_SUFFIXES include REQUIRED)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${cudnn_hints} PATH_SUFFIXES lib lib64 REQUIRED)
cmake_path(GET CUDNN_LIBRARY PARENT_PATH cudnn_library_directory)

gradgraph_add_library(gradgraph_cuda SHARED ${plugin_sources} $<TARGET_OBJECTS:gradgraph_cuda_objects>)
target_include_directories(gradgraph_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR})
target_link_libraries(gradgraph_cuda PRIVATE ${dependencies} Threads::Threads ${CMAKE_DL_LIBS})
# The core looks for the plugin in its own directory.
set_target_properties(gradgraph_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} EXCLUDE_FROM_ALL OFF)
set_property(TARGET gradgraph APPEND PROPERTY BUILD_RPATH $ORIGIN)
# The plugin links none of NVIDIA's libraries. It loads each at its first use, from these directories.
foreach(property BUILD_RPATH INSTALL_RPATH)
  set_property(TARGET gradgraph_cuda APPEND PROPERTY ${property} ${CUDAToolkit_LIBRARY_DIR} ${cudnn_library_directory})
endforeach()

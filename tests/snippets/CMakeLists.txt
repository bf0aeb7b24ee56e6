# Compiles every C++ block of the manual, as one source. The pages use the optional parts too.
if(NOT (GRADGRAPH_ONNX AND GRADGRAPH_MPI))
  return()
endif()
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/*.md ${PROJECT_SOURCE_DIR}/docs/*.md)
add_custom_command(
  OUTPUT snippets.cc
  COMMAND ${CMAKE_COMMAND} "-DPAGES=${pages}" -DOUTPUT=snippets.cc -P ${CMAKE_CURRENT_SOURCE_DIR}/extract.cmake
  DEPENDS extract.cmake ${pages}
  VERBATIM)
add_library(snippets OBJECT snippets.cc)
target_link_libraries(snippets PRIVATE gradgraph::gradgraph Eigen3::Eigen dlpack::dlpack)
target_include_directories(snippets PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
# A fragment may leave its results unused, and redeclare an assumed name. main() has no return.
target_compile_options(snippets PRIVATE -O0 -Wno-unused -Wno-shadow -Wno-return-type)

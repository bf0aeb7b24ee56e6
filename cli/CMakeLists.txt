find_package(CLI11 2 CONFIG REQUIRED)

add_library(command_parts OBJECT commands.cc main.cc models.cc)
target_link_libraries(command_parts PUBLIC
  gradgraph::onnx gradgraph::tensorflow CLI11::CLI11 absl::str_format absl::strings)
target_include_directories(command_parts PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_definitions(command_parts PRIVATE GRADGRAPH_VERSION="${PROJECT_VERSION}")
target_compile_options(command_parts PRIVATE $<$<CONFIG:Release>:-O1>)

function(add_command target name source)
  add_executable(${target} ${source})
  target_link_libraries(${target} PRIVATE command_parts ${ARGN})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
    INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}"
    INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${target})
endfunction()

add_command(gradgraph_command gradgraph ranks_by_twin.cc)
if(GRADGRAPH_MPI)
  add_command(gradgraph_mpi_command gradgraph-mpi ranks_by_mpi.cc gradgraph::mpi)
  add_dependencies(gradgraph_command gradgraph_mpi_command)
endif()

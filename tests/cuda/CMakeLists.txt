# The tests of the CUDA back end. They run on a GPU if the plugin is built and finds one, and otherwise on an emulator.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(gradgraph_cuda_tests ${sources} )
target_include_directories(gradgraph_cuda_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(gradgraph_cuda_tests PRIVATE
  test_support references Catch2::Catch2WithMain hwy::hwy absl::cleanup absl::hash_container_defaults absl::strings
  ${CMAKE_DL_LIBS})
target_compile_options(gradgraph_cuda_tests PRIVATE -O1)
set_source_files_properties(emulated_gpu_compiler.cc PROPERTIES COMPILE_DEFINITIONS HOST_COMPILER="${CMAKE_CXX_COMPILER}")
if(GRADGRAPH_CUDA)
  # The plugin contains gradgraph_cuda_objects.
  file(GLOB plugin_test_sources CONFIGURE_DEPENDS plugin/*.cc)
  target_sources(gradgraph_cuda_tests PRIVATE ${plugin_test_sources})
  target_link_libraries(gradgraph_cuda_tests PRIVATE gradgraph::cuda)
  set_source_files_properties(test_gpu.cc PROPERTIES COMPILE_DEFINITIONS GRADGRAPH_HAS_CUDA_PLUGIN)

  add_library(old_cuda_driver SHARED mock/old_driver.cc)
  set_target_properties(old_cuda_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
  add_dependencies(gradgraph_cuda_tests old_cuda_driver)
  add_test(NAME "an old NVIDIA driver gives an error" COMMAND gradgraph_cuda_tests "[old_driver]")
  set_tests_properties("an old NVIDIA driver gives an error" PROPERTIES
    LABELS cuda ENVIRONMENT "LD_LIBRARY_PATH=$<TARGET_FILE_DIR:old_cuda_driver>")
else()
  target_link_libraries(gradgraph_cuda_tests PRIVATE gradgraph_cuda_objects)
endif()
catch_discover_tests(gradgraph_cuda_tests DISCOVERY_MODE PRE_TEST PROPERTIES LABELS cuda)

find_package(Catch2 3 CONFIG REQUIRED)
find_package(dlpack CONFIG REQUIRED)

# The op benchmark shares these op cases with the tests.
file(GLOB reference_sources CONFIGURE_DEPENDS references/*.cc)
add_library(references OBJECT ${reference_sources})
target_link_libraries(references PUBLIC gradgraph::gradgraph)
target_compile_options(references PRIVATE -O0)
add_executable(gradgraph_op_bench ${PROJECT_SOURCE_DIR}/bench/ops.cc)
target_link_libraries(gradgraph_op_bench PRIVATE references absl::str_format absl::strings)
target_include_directories(gradgraph_op_bench PRIVATE ${PROJECT_SOURCE_DIR})

# The CUDA back end's tests share the op cases and the generator of random graphs.
file(GLOB shared_sources CONFIGURE_DEPENDS support.cc op_cases/*.cc random/*.cc)
list(FILTER shared_sources EXCLUDE REGEX "_test\\.cc$")
add_library(test_support OBJECT ${shared_sources})
target_link_libraries(test_support PUBLIC gradgraph::gradgraph Catch2::Catch2 hwy::hwy absl::hash_container_defaults absl::synchronization)
target_include_directories(test_support PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(test_support PRIVATE SOURCE_DIRECTORY="${PROJECT_SOURCE_DIR}")
target_compile_options(test_support PRIVATE -O1)

file(GLOB sources CONFIGURE_DEPENDS *.cc random/*.cc training/*.cc weights/*.cc)
list(REMOVE_ITEM sources ${shared_sources})
add_executable(gradgraph_tests ${sources})
target_link_libraries(gradgraph_tests PRIVATE
  test_support references Catch2::Catch2WithMain OpenMP::OpenMP_CXX hwy::hwy Eigen3::Eigen dlpack::dlpack
  absl::cleanup absl::hash_container_defaults absl::synchronization)
target_include_directories(gradgraph_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(gradgraph_tests PRIVATE
  SOURCE_DIRECTORY="${PROJECT_SOURCE_DIR}" PROTOC="$<TARGET_FILE:protobuf::protoc>")
# The tests' own arithmetic needs little optimising, and they compile twice as fast.
target_compile_options(gradgraph_tests PRIVATE -O1)

include(Catch)
catch_discover_tests(gradgraph_tests DISCOVERY_MODE PRE_TEST)

add_test(NAME "the default example learns" COMMAND spiral)
foreach(example custom_op physics_informed fit_simulation)
  add_test(NAME "the example ${example} reaches its goal" COMMAND ${example})
endforeach()
if(GRADGRAPH_COMMAND AND GRADGRAPH_INSTALL AND BUILD_SHARED_LIBS)
  foreach(scenario moved archive subproject licenses)
    add_test(NAME "package: ${scenario}" COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/run ${scenario})
    set_tests_properties("package: ${scenario}" PROPERTIES
      ENVIRONMENT "GRADGRAPH_BUILD=${PROJECT_BINARY_DIR};CXX=${CMAKE_CXX_COMPILER}")
  endforeach()
endif()

if(GRADGRAPH_COMMAND AND GRADGRAPH_ONNX)
  file(GLOB sources CONFIGURE_DEPENDS interop/*_test.cc)
  target_sources(gradgraph_tests PRIVATE ${sources})
  target_link_libraries(gradgraph_tests PRIVATE gradgraph::onnx gradgraph::tensorflow ONNX::onnx ONNX::onnx_proto
                        protobuf::libprotobuf)
  target_compile_definitions(gradgraph_tests PRIVATE COMMAND_PATH="$<TARGET_FILE:gradgraph_command>")
  add_dependencies(gradgraph_tests gradgraph_command)
  add_executable(export_op_cases interop/export_op_cases.cc)
  target_link_libraries(export_op_cases PRIVATE references gradgraph::onnx)
  add_executable(run_models interop/run_models.cc)
  target_link_libraries(run_models PRIVATE gradgraph::onnx gradgraph::tensorflow absl::hash_container_defaults absl::strings)
  target_include_directories(run_models PRIVATE ${PROJECT_SOURCE_DIR})
endif()

add_executable(training_runs interop/training_runs.cc)
target_link_libraries(training_runs PRIVATE gradgraph::gradgraph)
add_library(numpy_exchange MODULE interop/numpy_exchange.cc)
target_link_libraries(numpy_exchange PRIVATE gradgraph::gradgraph dlpack::dlpack)

if(GRADGRAPH_MPI)
  add_subdirectory(distributed)
endif()

add_subdirectory(cuda)
add_subdirectory(fuzz)
if(GRADGRAPH_ONNX)
  add_subdirectory(image_classifier)
endif()
add_subdirectory(language_model)
add_subdirectory(snippets)

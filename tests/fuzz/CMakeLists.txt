if(NOT GRADGRAPH_ONNX)
  return()
endif()

add_library(fuzz_harness OBJECT formats.cc load_and_run.cc mutator.cc)
target_link_libraries(fuzz_harness PUBLIC gradgraph::onnx gradgraph::tensorflow ONNX::onnx ONNX::onnx_proto
                      protobuf::libprotobuf absl::crc32c absl::strings)
target_include_directories(fuzz_harness PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(fuzz_harness SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
target_compile_options(fuzz_harness PRIVATE $<$<CONFIG:Release>:-O0>)

# The seeds come from the op cases, so the tests' program writes them.
add_library(fuzz_tests OBJECT harness_test.cc hostile_file_test.cc hostile_import_test.cc seeds.cc tensorflow_seeds.cc)
target_link_libraries(fuzz_tests PRIVATE fuzz_harness Catch2::Catch2)
target_compile_definitions(fuzz_tests PRIVATE
  SOURCE_DIRECTORY="${PROJECT_SOURCE_DIR}" PROTOC="$<TARGET_FILE:protobuf::protoc>")
target_compile_options(fuzz_tests PRIVATE -O0)
target_link_libraries(gradgraph_tests PRIVATE fuzz_harness fuzz_tests)

# Other builds only give clang-tidy its compile command.
add_executable(gradgraph_fuzzer EXCLUDE_FROM_ALL fuzzer.cc)
target_link_libraries(gradgraph_fuzzer PRIVATE fuzz_harness absl::log_globals absl::log_initialize)
target_link_options(gradgraph_fuzzer PRIVATE -fsanitize=fuzzer)

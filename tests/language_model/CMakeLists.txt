# The example's tests. `run` has the longer checks, which need transformers and pretrained models.
add_executable(language_model_tests language_model_test.cc)
target_link_libraries(language_model_tests PRIVATE
  language_model_parts test_support references Catch2::Catch2WithMain)
target_include_directories(language_model_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_definitions(language_model_tests PRIVATE FIXTURE_DIRECTORY="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
catch_discover_tests(language_model_tests DISCOVERY_MODE PRE_TEST)

add_executable(measure_bandwidth measure_bandwidth.cc)
target_link_libraries(measure_bandwidth PRIVATE gradgraph::gradgraph OpenMP::OpenMP_CXX)

add_test(NAME "language model: the command generates"
  COMMAND language_model generate ${CMAKE_CURRENT_SOURCE_DIR}/fixtures/llama --prompt "The cat" --tokens 4 --top-k 5 --ids)
set_tests_properties("language model: the command generates" PROPERTIES
  PASS_REGULAR_EXPRESSION "^[0-9]+ [0-9]+ [0-9]+ [0-9]+\n")

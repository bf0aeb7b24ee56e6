add_library(workloads OBJECT workloads.cc)
target_link_libraries(workloads PUBLIC gradgraph::gradgraph)

add_executable(gradgraph_bench main.cc)
target_link_libraries(gradgraph_bench PRIVATE workloads hwy::hwy absl::str_format absl::strings)

add_executable(gradgraph_fit_bench fit.cc)
target_link_libraries(gradgraph_fit_bench PRIVATE workloads absl::str_format)

add_executable(gradgraph_scaling scaling.cc)
target_link_libraries(gradgraph_scaling PRIVATE gradgraph::gradgraph absl::str_format)

add_executable(gradgraph_conditions_bench conditions.cc)
target_link_libraries(gradgraph_conditions_bench PRIVATE gradgraph::gradgraph absl::str_format)

add_executable(gradgraph_contention_bench contention.cc)
target_link_libraries(gradgraph_contention_bench PRIVATE gradgraph::gradgraph absl::str_format)

add_executable(gradgraph_memory_bench memory_limit.cc)
target_link_libraries(gradgraph_memory_bench PRIVATE gradgraph::gradgraph absl::str_format)

add_executable(gradgraph_science_bench science/main.cc science/jobs.cc)
target_link_libraries(gradgraph_science_bench PRIVATE gradgraph::gradgraph)
set_source_files_properties(science/jobs.cc PROPERTIES COMPILE_OPTIONS -O0)

if(GRADGRAPH_MPI)
  add_executable(gradgraph_ranks_bench ranks.cc)
  target_link_libraries(gradgraph_ranks_bench PRIVATE workloads gradgraph::mpi absl::str_format)
endif()

if(GRADGRAPH_COMMAND AND GRADGRAPH_ONNX)
  add_executable(gradgraph_feature_bench features.cc)
  target_link_libraries(gradgraph_feature_bench PRIVATE gradgraph::onnx absl::str_format absl::strings)
  target_compile_definitions(gradgraph_feature_bench PRIVATE COMMAND_PATH="$<TARGET_FILE:gradgraph_command>")
  target_compile_options(gradgraph_feature_bench PRIVATE -O1)
  add_dependencies(gradgraph_feature_bench gradgraph_command)
endif()

if(GRADGRAPH_ONNX)
  add_executable(gradgraph_model_bench model.cc)
  target_link_libraries(gradgraph_model_bench PRIVATE gradgraph::onnx absl::str_format absl::strings)
endif()

# These let Open MPI run as root and on few cores, and keep it on this machine's shared memory.
set(settings
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
  OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,sm OMP_NUM_THREADS=1)

add_executable(gradgraph_mpi_tests models.cc ranks_test.cc source_test.cc spmd_partitioner_test.cc)
target_link_libraries(gradgraph_mpi_tests PRIVATE gradgraph::mpi Catch2::Catch2WithMain absl::hash)
target_include_directories(gradgraph_mpi_tests PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(gradgraph_mpi_tests PRIVATE -O0)
foreach(count 2 3)
  add_test(NAME "mpi: ${count} ranks act as one process"
    COMMAND ${MPIEXEC_EXECUTABLE} --host localhost -n ${count} $<TARGET_FILE:gradgraph_mpi_tests>
            --order decl [ranks])
endforeach()

if(GRADGRAPH_COMMAND)
  target_sources(gradgraph_mpi_tests PRIVATE job_test.cc)
  target_link_libraries(gradgraph_mpi_tests PRIVATE MPI::MPI_CXX)
  target_compile_definitions(gradgraph_mpi_tests PRIVATE
    MPIRUN="${MPIEXEC_EXECUTABLE}" COMMAND_PATH="$<TARGET_FILE:gradgraph_command>"
    TESTS_PATH="$<TARGET_FILE:gradgraph_mpi_tests>")
  add_dependencies(gradgraph_mpi_tests gradgraph_command)
  add_test(NAME "mpi: jobs start, fail and stop as a whole" COMMAND gradgraph_mpi_tests [job])
endif()

get_directory_property(tests TESTS)
set_tests_properties(${tests} PROPERTIES ENVIRONMENT "${settings}" TIMEOUT 300)

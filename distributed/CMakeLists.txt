# A library of its own, so that the core does not link MPI.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
gradgraph_add_library(gradgraph_mpi ${sources})
target_link_libraries(gradgraph_mpi PUBLIC gradgraph PRIVATE
  absl::crc32c absl::hash_container_defaults absl::strings MPI::MPI_CXX)
gradgraph_add_entry_header(distributed.h)

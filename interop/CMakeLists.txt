# The importers are libraries of their own, so that the core links neither.
function(gradgraph_add_importer name)
  gradgraph_add_library(gradgraph_${name} ${ARGN})
  target_link_libraries(gradgraph_${name} PUBLIC gradgraph PRIVATE
    absl::cleanup absl::hash_container_defaults absl::strings absl::synchronization protobuf::libprotobuf)
  # They run once for each model, so compile time matters more than their speed.
  target_compile_options(gradgraph_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
gradgraph_add_importer(interop ${sources})

file(GLOB sources CONFIGURE_DEPENDS tensorflow/*.cc)
gradgraph_add_importer(tensorflow ${sources})
gradgraph_add_schema(gradgraph_tensorflow tensorflow/graph_def.proto)
target_link_libraries(gradgraph_tensorflow PUBLIC gradgraph_interop)
gradgraph_add_entry_header(tensorflow.h)

if(GRADGRAPH_ONNX)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS onnx/*.cc)
  gradgraph_add_importer(onnx ${sources})
  target_link_libraries(gradgraph_onnx PUBLIC gradgraph_interop PRIVATE ONNX::onnx ONNX::onnx_proto)
  gradgraph_add_entry_header(onnx.h)
endif()

find_package(ZLIB REQUIRED)

# Each source here is a program, but for the reader of IDX files.
file(GLOB examples CONFIGURE_DEPENDS *.cc)
list(FILTER examples EXCLUDE REGEX "/idx\\.cc$")
foreach(source IN LISTS examples)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE gradgraph::gradgraph)
endforeach()

add_library(idx OBJECT idx.cc)
target_link_libraries(idx PRIVATE gradgraph::gradgraph ZLIB::ZLIB)
target_link_libraries(autoencoder PRIVATE idx)
target_link_libraries(fashion_mnist PRIVATE idx)

if(GRADGRAPH_ONNX)
  add_subdirectory(image_classifier)
endif()
add_subdirectory(language_model)

add_test(NAME "the example maximum_likelihood agrees with the closed form" COMMAND maximum_likelihood)

# Guessing among the file's characters would give a loss above 4.
add_test(NAME "the transformer example learns and writes"
  COMMAND char_transformer ${PROJECT_SOURCE_DIR}/examples/char_transformer.cc 1)
set_tests_properties("the transformer example learns and writes" PROPERTIES
  FAIL_REGULAR_EXPRESSION "epoch 1/1  loss [3-9]")

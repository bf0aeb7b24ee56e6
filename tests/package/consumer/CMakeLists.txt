# A user's project. It builds the README's first program, and one that checks the threads.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(gradgraph GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${COMMIT})
  FetchContent_MakeAvailable(gradgraph)
else()
  find_package(gradgraph REQUIRED)
endif()

file(READ ${README} readme)
string(REGEX MATCH "```cpp\n([^`]*)```" block "${readme}")
file(WRITE ${PROJECT_BINARY_DIR}/readme.cc "${CMAKE_MATCH_1}")
add_executable(readme ${PROJECT_BINARY_DIR}/readme.cc)
target_link_libraries(readme PRIVATE gradgraph::gradgraph)

add_executable(threads threads.cc)
target_link_libraries(threads PRIVATE gradgraph::gradgraph)

if(TARGET gradgraph::onnx)
  add_executable(importers importers.cc)
  target_link_libraries(importers PRIVATE gradgraph::onnx gradgraph::tensorflow)
endif()

enable_testing()
get_directory_property(programs BUILDSYSTEM_TARGETS)
foreach(program IN LISTS programs)
  add_test(NAME ${program} COMMAND ${program})
endforeach()

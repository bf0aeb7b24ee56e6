# Configuring this fails if gradgraph, as a subproject, adds anything that its parent did not ask for.
cmake_minimum_required(VERSION 3.25)
project(parent LANGUAGES CXX)

# What finding the dependencies caches is theirs.
block()
  foreach(dependency absl dnnl Eigen3 FastFloat hwy miniz nlohmann_json Protobuf)
    find_package(${dependency} CONFIG REQUIRED)
  endforeach()
  find_package(OpenMP REQUIRED)
  find_package(xbyak CONFIG QUIET)
endblock()

function(describe_cache result)
  get_cmake_property(names CACHE_VARIABLES)
  list(FILTER names EXCLUDE REGEX "^(GRADGRAPH_|gradgraph_|FIND_PACKAGE_MESSAGE_)")
  foreach(name IN LISTS names)
    list(APPEND entries "${name}=$CACHE{${name}}")
  endforeach()
  set(${result} ${entries} PARENT_SCOPE)
endfunction()

function(expect_none what)
  if(ARGN)
    message(SEND_ERROR "gradgraph adds ${what}: ${ARGN}")
  endif()
endfunction()

describe_cache(before)
add_subdirectory(../../.. gradgraph)
describe_cache(after)
list(REMOVE_ITEM after ${before})
expect_none("cache entries" ${after})

foreach(target gradgraph gradgraph_interop gradgraph_tensorflow)
  foreach(kind COMPILE_OPTIONS COMPILE_DEFINITIONS LINK_OPTIONS)
    get_property(flags TARGET ${target} PROPERTY INTERFACE_${kind})
    expect_none("flags" ${flags})
  endforeach()
endforeach()

get_directory_property(directories DIRECTORY ../../.. SUBDIRECTORIES)
list(FILTER directories EXCLUDE REGEX "/interop$")
expect_none("directories" ${directories})

add_executable(app ../consumer/threads.cc)
target_link_libraries(app PRIVATE gradgraph::gradgraph)

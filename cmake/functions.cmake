# What the core library and its optional parts share. A parent project sees these names too.

# Makes <gradgraph/ENTRY> work, and installs the headers that it reaches: those are the public ones.
function(gradgraph_add_entry_header entry)
  # Users of the build tree get a forwarding header, and no bare graph/ or ops/ on their path.
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/gradgraph/${entry}
       CONTENT "#include \"${PROJECT_SOURCE_DIR}/${entry}\"\n")
  if(NOT GRADGRAPH_INSTALL)
    return()
  endif()
  set(pending ${entry})
  set(public_headers "")
  while(pending)
    list(POP_FRONT pending header)
    if(header IN_LIST public_headers)
      continue()
    endif()
    list(APPEND public_headers ${header})
    cmake_path(GET header PARENT_PATH directory)
    install(FILES ${PROJECT_SOURCE_DIR}/${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gradgraph/${directory})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${header})
    file(STRINGS ${PROJECT_SOURCE_DIR}/${header} includes REGEX "^#include \"")
    list(TRANSFORM includes REPLACE "^#include \"(.*)\".*" "\\1")
    foreach(included IN LISTS includes)
      cmake_path(APPEND directory ${included} OUTPUT_VARIABLE path)
      cmake_path(NORMAL_PATH path)
      list(APPEND pending ${path})
    endforeach()
  endwhile()
endfunction()

# The schema is registered under gradgraph/, so that it clashes with no other library's.
function(gradgraph_add_schema target schema)
  set(generated ${PROJECT_BINARY_DIR}/generated)
  cmake_path(GET schema STEM stem)
  set(base ${generated}/gradgraph/${stem})
  configure_file(${schema} ${base}.proto COPYONLY)
  add_custom_command(
    OUTPUT ${base}.pb.cc ${base}.pb.h
    COMMAND protobuf::protoc --proto_path=${generated} --cpp_out=${generated} gradgraph/${stem}.proto
    DEPENDS ${base}.proto)
  target_sources(${target} PRIVATE ${base}.pb.cc)
  target_include_directories(${target} SYSTEM PRIVATE ${generated})
endfunction()

# Sets the options that every library's sources are compiled with.
function(gradgraph_set_compile_options target)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR})
  # A parent that chose no build type would get kernels that are too slow to use.
  target_compile_options(${target} PRIVATE $<$<CONFIG:>:-O3>)
  # Without it, Abseil's headers call functions that its release builds lack.
  target_compile_definitions(${target} PRIVATE $<$<NOT:$<CONFIG:Release,Sanitized>>:NDEBUG>)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON VISIBILITY_INLINES_HIDDEN ON)
endfunction()

# Makes the library gradgraph_PART, which users know as gradgraph::PART.
function(gradgraph_add_library target)
  string(REPLACE gradgraph_ "" part ${target})
  add_library(${target} ${ARGN})
  add_library(gradgraph::${part} ALIAS ${target})
  gradgraph_set_compile_options(${target})
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${part}
    VERSION ${PROJECT_VERSION}
    SOVERSION ${gradgraph_soversion})
  if(NOT GRADGRAPH_INSTALL AND NOT PROJECT_IS_TOP_LEVEL)
    # A parent builds only the parts that it links.
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
  gradgraph_install(${target} "$ORIGIN" EXPORT gradgraph-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endfunction()

# `libraries` is the relative path from the target's directory to that of the libraries. An archive keeps the
# dependencies in gradgraph/ below it.
function(gradgraph_install target libraries)
  if(GRADGRAPH_INSTALL)
    set_target_properties(${target} PROPERTIES
      INSTALL_RPATH "${libraries};${libraries}/gradgraph" INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${target} ${ARGN})
  endif()
endfunction()

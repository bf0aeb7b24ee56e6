# CPack runs this on the files that it is about to archive. It adds the libraries that they load and
# the licences, and removes the build machine's directories from their search paths.
cmake_policy(VERSION 3.25...4.4)
include(${CMAKE_CURRENT_LIST_DIR}/licenses.cmake)
set(root ${CPACK_TEMPORARY_DIRECTORY})
set(libraries ${root}/${CPACK_GRADGRAPH_LIBDIR})
if(NOT EXISTS ${libraries}/cmake/gradgraph)  # A source archive.
  return()
endif()
file(GLOB own_binaries ${root}/${CPACK_GRADGRAPH_BINDIR}/gradgraph* ${libraries}/libgradgraph*.so.*.*.*)
if(NOT own_binaries)
  gradgraph_copy_licenses(${root} ${CPACK_GRADGRAPH_PACKAGE_FILES})
  return()
endif()

# The CUDA toolkit's directory may have its own libstdc++, so the plugin gets the core's search path.
file(GLOB plugin ${libraries}/libgradgraph_cuda.so.*.*.*)
if(plugin)
  file(READ_ELF ${libraries}/libgradgraph.so RPATH rpath RUNPATH runpath)
  string(JOIN ":" search_path ${rpath} ${runpath})
  file(RPATH_SET FILE ${plugin} NEW_RPATH "${search_path}")
endif()

# The C library must be the machine's own, and MPI that of the mpirun which starts the job.
set(CMAKE_GET_RUNTIME_DEPENDENCIES_PLATFORM linux+elf)
set(CMAKE_GET_RUNTIME_DEPENDENCIES_TOOL objdump)
file(GET_RUNTIME_DEPENDENCIES LIBRARIES ${own_binaries} RESOLVED_DEPENDENCIES_VAR dependencies
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|mpi)\\.so" "^libgradgraph")
gradgraph_copy_licenses(${root} ${CPACK_GRADGRAPH_PACKAGE_FILES} ${dependencies})
file(INSTALL ${dependencies} DESTINATION ${libraries}/gradgraph FOLLOW_SYMLINK_CHAIN MESSAGE_NEVER)
file(GLOB bundled ${libraries}/gradgraph/*)
execute_process(COMMAND ${CPACK_GRADGRAPH_STRIP} --strip-debug ${bundled} COMMAND_ERROR_IS_FATAL ANY)

foreach(binary IN LISTS own_binaries)
  cmake_path(GET binary PARENT_PATH directory)
  file(RELATIVE_PATH relative_path ${directory} ${libraries})
  string(REGEX REPLACE "/$" "" relative_path "$ORIGIN/${relative_path}")
  file(RPATH_SET FILE ${binary} NEW_RPATH "${relative_path}:${relative_path}/gradgraph")
endforeach()

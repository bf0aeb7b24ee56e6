# Installs the schema, the CMake package and the licences of the dependencies, and sets up CPack.
include(CMakePackageConfigHelpers)

install(FILES proto/graph.proto DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/gradgraph)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/gradgraph)
install(EXPORT gradgraph-targets NAMESPACE gradgraph:: DESTINATION ${package_directory})
get_target_property(library_type gradgraph TYPE)
configure_file(cmake/gradgraph-config.cmake.in gradgraph-config.cmake @ONLY)
write_basic_package_version_file(gradgraph-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/gradgraph-config.cmake
              ${PROJECT_BINARY_DIR}/gradgraph-config-version.cmake
        DESTINATION ${package_directory})

if(PROJECT_IS_TOP_LEVEL)
  # Code from the headers of every dependency is compiled in, so a package needs all their licences.
  # Their CMake files identify them. The dependencies of tests and examples are found after this point.
  get_property(packages GLOBAL PROPERTY PACKAGES_FOUND)
  set(package_files "")
  foreach(package IN LISTS packages)
    if(${package}_DIR)
      file(GLOB config_file ${${package}_DIR}/*Config.cmake ${${package}_DIR}/*-config.cmake)
      list(APPEND package_files ${config_file})
    endif()
  endforeach()
  list(JOIN package_files "]] [[" arguments)
  install(SCRIPT cmake/licenses.cmake
          CODE "gradgraph_copy_licenses(\"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\" [[${arguments}]])"
          COMPONENT licenses EXCLUDE_FROM_ALL)

  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_VERSION ${PROJECT_VERSION})
  set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  set(CPACK_VERBATIM_VARIABLES ON)
  set(CPACK_SOURCE_IGNORE_FILES "/\\.git(/|$)" "^${PROJECT_SOURCE_DIR}/build")
  set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/bundle.cmake)
  set(CPACK_GRADGRAPH_BINDIR ${CMAKE_INSTALL_BINDIR})
  set(CPACK_GRADGRAPH_LIBDIR ${CMAKE_INSTALL_LIBDIR})
  set(CPACK_GRADGRAPH_PACKAGE_FILES ${package_files})
  set(CPACK_GRADGRAPH_STRIP ${CMAKE_STRIP})
  include(CPack)
endif()

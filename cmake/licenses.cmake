# Copies the licences of the conda packages that a set of files came from. It runs at packaging time.
cmake_policy(VERSION 3.25...4.4)

# Sets `result` to the conda-meta record of the package that installed `file`.
function(gradgraph_find_package_record result file)
  file(REAL_PATH "${file}" file)
  cmake_path(GET file PARENT_PATH prefix)
  while(NOT IS_DIRECTORY "${prefix}/conda-meta" AND NOT prefix STREQUAL "/")
    cmake_path(GET prefix PARENT_PATH prefix)
  endwhile()
  file(RELATIVE_PATH relative_path "${prefix}" "${file}")
  file(GLOB records "${prefix}/conda-meta/*.json")
  execute_process(COMMAND grep --files-with-matches --fixed-strings "\"${relative_path}\"" /dev/null ${records}
                  OUTPUT_VARIABLE owners)
  if(NOT owners MATCHES "^([^\n]+)")
    message(FATAL_ERROR "cannot find the licence of ${file}: no conda package installed that file")
  endif()
  set(${result} "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

# Sets `result` to the licence files of the package with the record `record_file`.
function(gradgraph_find_license_files result record_file)
  file(READ "${record_file}" record)
  # Most licences are only in the package cache, and GCC's are installed.
  string(JSON cache_directory GET "${record}" extracted_package_dir)
  file(GLOB files "${cache_directory}/info/licenses/*")
  string(REGEX MATCHALL "\"share/licenses/[^\"]+" installed_files "${record}")
  cmake_path(GET record_file PARENT_PATH record_directory)
  list(TRANSFORM installed_files REPLACE "^\"" "${record_directory}/../")
  list(APPEND files ${installed_files})
  if(NOT files)
    message(FATAL_ERROR "cannot find a licence in ${cache_directory}/info/licenses. If the package cache "
                        "was cleaned, delete the environment that has ${record_file} and create it again")
  endif()

  string(JSON license GET "${record}" license)
  if(license MATCHES "^GPL-3.0.* WITH GCC-exception")
    # These packages have only the exception. The binutils that come with GCC have the GPL.
    file(GLOB binutils_record "${record_directory}/binutils_impl_*.json")
    if(NOT binutils_record)
      message(FATAL_ERROR "cannot find the GPL for ${record_file}: its environment has no binutils")
    endif()
    gradgraph_find_license_files(binutils_files "${binutils_record}")
    list(FILTER binutils_files INCLUDE REGEX "/COPYING3$")
    list(APPEND files ${binutils_files})
  endif()
  set(${result} ${files} PARENT_SCOPE)
endfunction()

# Writes below `prefix` a directory for each package that installed one of the files in ARGN, and
# index.txt with their versions, SPDX expressions and package files. Fails if a file has no licence.
function(gradgraph_copy_licenses prefix)
  set(destination "${prefix}/share/licenses/gradgraph")
  set(record_files "")
  foreach(file IN LISTS ARGN)
    gradgraph_find_package_record(record_file "${file}")
    list(APPEND record_files "${record_file}")
  endforeach()
  list(REMOVE_DUPLICATES record_files)
  list(SORT record_files COMPARE FILE_BASENAME)

  set(index "")
  foreach(record_file IN LISTS record_files)
    file(READ "${record_file}" record)
    foreach(field name version license url)
      string(JSON ${field} GET "${record}" ${field})
    endforeach()
    # A private mirror's URL may hold a password or a token.
    string(REGEX REPLACE "^.*/([^/]+/[^/]+/[^/]+)$" "\\1" package_file "${url}")
    gradgraph_find_license_files(files "${record_file}")
    file(COPY ${files} DESTINATION "${destination}/${name}" NO_SOURCE_PERMISSIONS)
    string(APPEND index "${name}\t${version}\t${license}\t${package_file}\n")
  endforeach()
  file(WRITE "${destination}/index.txt" "${index}")
endfunction()

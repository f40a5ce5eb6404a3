# Finds Highway's headers, or else fetches them. Nothing of Highway is built or linked.
set(SAMEDICE_HIGHWAY_URL https://github.com/google/highway/archive/refs/tags/1.3.0.tar.gz CACHE STRING
    "Highway's source archive, which is fetched when no headers are found")
set(SAMEDICE_HIGHWAY_SHA256 07b3c1ba2c1096878a85a31a5b9b3757427af963b1141ca904db2f9f4afe0bc2 CACHE STRING
    "The SHA-256 that the archive must have")

function(samedice_refuse_without_highway)
  string(CONCAT cause ${ARGN})
  message(FATAL_ERROR "samedice's vector kernels need the headers of Highway 1.0.3 or later, and ${cause}\n"
          " Install the package libhwy-dev (highway-devel on Fedora, libhwy on conda-forge),\n"
          " or set SAMEDICE_HIGHWAY_DIR to the folder that holds hwy/.\n"
          " To build without those kernels, several times slower, set SAMEDICE_SIMD=OFF.\n"
          " With pip, that is -C cmake.define.SAMEDICE_SIMD=OFF.")
endfunction()

# Sets the variable to the version of the headers in the folder, or to 0.
function(samedice_highway_version result folder)
  set(version "")
  # The macros moved from one file to the other in 1.2.
  foreach(header ${folder}/hwy/highway.h ${folder}/hwy/base.h)
    if(EXISTS ${header} AND NOT version)
      file(STRINGS ${header} version REGEX "^#define HWY_(MAJOR|MINOR|PATCH) ")
    endif()
  endforeach()
  list(TRANSFORM version REPLACE ".* " "")
  list(JOIN version . version)
  set(${result} 0${version} PARENT_SCOPE)
endfunction()

# Not FetchContent, whose failure cannot be caught to say what to install.
function(samedice_fetch_highway result)
  set(folder ${PROJECT_BINARY_DIR}/highway-${SAMEDICE_HIGHWAY_SHA256})
  if(NOT EXISTS ${folder})
    if(FETCHCONTENT_FULLY_DISCONNECTED)
      samedice_refuse_without_highway("FETCHCONTENT_FULLY_DISCONNECTED forbids fetching them.")
    endif()
    message(STATUS "Fetching Highway's headers from ${SAMEDICE_HIGHWAY_URL}")
    set(scratch ${PROJECT_BINARY_DIR}/highway-download)
    file(REMOVE_RECURSE ${scratch})
    file(DOWNLOAD ${SAMEDICE_HIGHWAY_URL} ${scratch}/archive STATUS status TLS_VERIFY ON
         INACTIVITY_TIMEOUT 60 TIMEOUT 600)
    list(POP_FRONT status failed)
    if(failed)
      samedice_refuse_without_highway("fetching ${SAMEDICE_HIGHWAY_URL} failed: ${status}.")
    endif()
    file(SHA256 ${scratch}/archive hash)
    if(NOT hash STREQUAL SAMEDICE_HIGHWAY_SHA256)
      samedice_refuse_without_highway("${SAMEDICE_HIGHWAY_URL} has the SHA-256 ${hash}, "
                                      "not ${SAMEDICE_HIGHWAY_SHA256}.")
    endif()
    file(ARCHIVE_EXTRACT INPUT ${scratch}/archive DESTINATION ${scratch}/source)
    file(GLOB top ${scratch}/source/*)
    # Last, so that an interrupted run leaves no half of a folder to be trusted.
    file(RENAME ${top} ${folder})
    file(REMOVE_RECURSE ${scratch})
  endif()
  set(${result} ${folder} PARENT_SCOPE)
endfunction()

# Sets the variable to the folder that holds hwy/.
function(samedice_find_highway result)
  find_path(SAMEDICE_HIGHWAY_DIR hwy/highway.h DOC "The folder that holds Highway's hwy/")
  set(folder ${SAMEDICE_HIGHWAY_DIR})
  if(folder AND NOT EXISTS ${folder}/hwy/highway.h)
    samedice_refuse_without_highway("SAMEDICE_HIGHWAY_DIR is ${folder}, which has no hwy/highway.h.")
  endif()
  samedice_highway_version(version ${folder})
  if(version VERSION_LESS 1.0.3)
    samedice_fetch_highway(folder)
  endif()
  set(${result} ${folder} PARENT_SCOPE)
endfunction()

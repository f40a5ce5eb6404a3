# Installs the build outside the checkout, moves it, and uses it as the docs say: through
# find_package, pkg-config and the layers' command lines. The scratch folder stays after a failure.
cmake_minimum_required(VERSION 3.21)
include(${ROOT}/tests/docs/samples.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/scratch.cmake)

run(${CMAKE_COMMAND} --install ${BUILD} --prefix first)
file(RENAME ${scratch}/first ${scratch}/moved)
file(COPY ${ROOT}/examples/ ${ROOT}/LICENSE DESTINATION ${scratch})
file(COPY ${ROOT}/benchmarks/plain_copy.h DESTINATION ${scratch}/language_model)
file(GLOB demo ${scratch}/language_model/*.cc)
set(trained "fell from 5\\.5[0-9]+ to [01]\\..*with its gradient")

# Builds <name>/app from the sources, in a project that ends with the text.
function(build_project name text)
  file(WRITE ${scratch}/CMakeLists.txt "cmake_minimum_required(VERSION 3.21)\n"
       "project(user LANGUAGES CXX)\nadd_executable(app ${ARGN})\n${text}")
  run(${CMAKE_COMMAND} -S . -B ${name} -DCMAKE_CXX_COMPILER=${CXX} -DCMAKE_CXX_FLAGS=-O2
      -DCMAKE_PREFIX_PATH=${scratch}/moved)
  run(${CMAKE_COMMAND} --build ${name})
endfunction()

samedice_read_samples(${ROOT}/docs/cpp.md cmake blocks)
build_project(by_cmake "${blocks_0}" ${demo})
expect(${trained} by_cmake/app LICENSE)

# A component is found exactly if it is there, and only a required one can lose the package.
file(WRITE ${scratch}/parts/CMakeLists.txt [[cmake_minimum_required(VERSION 3.21)
project(user LANGUAGES CXX)
foreach(name samedice acl ascendc cudnn cudart cudnn_gpu cuda misspelt)
  find_package(samedice REQUIRED OPTIONAL_COMPONENTS ${name})
  if(samedice_${name}_FOUND)
    list(APPEND found ${name})
  endif()
  find_package(samedice QUIET COMPONENTS ${name})
  if(samedice_FOUND)
    list(APPEND accepted ${name})
  endif()
endforeach()
message("found ${found}, accepted ${accepted},")
find_package(samedice REQUIRED COMPONENTS misspelt)]])
set(parts samedice)
if(LAYERS)
  string(APPEND parts .acl.ascendc.cudnn.cudart)
endif()
if(CUDA AND LAYERS)
  string(APPEND parts .cudnn_gpu)
endif()
if(CUDA)
  string(APPEND parts .cuda)
endif()
expect_failure("found ${parts}, accepted ${parts},.*has no component misspelt" ${CMAKE_COMMAND}
               -S parts -B parts/build -DCMAKE_CXX_COMPILER=${CXX} -DCMAKE_PREFIX_PATH=${scratch}/moved)

set(ENV{PKG_CONFIG_PATH} ${scratch}/moved/${LIBDIR}/pkgconfig)
run(pkg-config --cflags --libs samedice)
separate_arguments(flags UNIX_COMMAND "${output}")
run(${CXX} -std=c++20 -O2 ${demo} ${flags} -o by_pkg_config)
expect(${trained} ./by_pkg_config LICENSE)
run(${CXX} -std=c++20 first_program.cc ${flags})
expect("^0 0 0 0 10 12\nloss 0.407606$" ./a.out)

# Each header stops an older standard at once, with a plain message.
file(GLOB headers ${scratch}/moved/include/samedice/*.h)
list(FILTER headers EXCLUDE REGEX "/(version|c.*blas_multiply).h$")
foreach(header IN LISTS headers)
  execute_process(COMMAND ${CXX} -std=c++17 -E -x c++ -I${scratch}/moved/include ${header}
                  OUTPUT_QUIET ERROR_VARIABLE errors)
  if(NOT errors MATCHES "error: [^\n]*samedice needs C\\+\\+20.*fatal error")
    message(FATAL_ERROR "As C++17, ${header} gives: ${errors}")
  endif()
endforeach()

foreach(example IN LISTS LAYERS)
  cmake_path(GET example PARENT_PATH layer)
  set(blocks_0 "find_package(samedice 0.1 REQUIRED)\ntarget_link_libraries(app samedice::${layer})")
  samedice_read_samples(${ROOT}/docs/vendor/${layer}.md cmake blocks)
  build_project(${layer}_by_cmake "${blocks_0}" ${example})
  run(${layer}_by_cmake/app)

  # The page's first command line, which names a source file of its own choosing.
  samedice_read_samples(${ROOT}/docs/vendor/${layer}.md sh blocks)
  string(REGEX REPLACE " [a-z]+\\.(cc|cpp) " " ${example} " command "${blocks_0}")
  string(REPLACE "$PREFIX/lib" "${scratch}/moved/${LIBDIR}" command "${command}")
  file(REMOVE ${scratch}/a.out)
  run(sh -ec "${command}")
  run(./a.out)
endforeach()
file(REMOVE_RECURSE ${scratch})

# Installs one layer into a scratch folder, moves it, and builds and runs a C++11 program there:
# once with nothing but -I, -L and -l<LIBRARIES>, and once through pkg-config where there is one.
# The loader is told the layer's folder only, so the layer has to find libsamedice by itself.
cmake_minimum_required(VERSION 3.21)

set(scratch ${BUILD}/tests/${LAYER}/installed)
file(REMOVE_RECURSE ${scratch})
foreach(part src compat/${LAYER})
  execute_process(COMMAND ${CMAKE_COMMAND} -DCMAKE_INSTALL_PREFIX=${scratch}/first
                          -P ${BUILD}/${part}/cmake_install.cmake
                  OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
endforeach()
file(RENAME ${scratch}/first ${scratch}/moved)
set(libdir ${scratch}/moved/${LIBDIR})
set(root ${libdir}/samedice/${LAYER})

file(GLOB top RELATIVE ${scratch}/moved/include ${scratch}/moved/include/*)
if(NOT top STREQUAL "samedice")
  message(FATAL_ERROR "The top include folder holds more than samedice/: ${top}")
endif()

set(PROGRAM ${scratch}/program)
function(build_and_run)
  execute_process(COMMAND ${CXX} -std=c++11 ${SOURCE} ${ARGN} -o ${PROGRAM}
                  COMMAND_ERROR_IS_FATAL ANY)
  include(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/check_output.cmake)
endfunction()

string(REPLACE "," ";-l" libraries "-l${LIBRARIES}")
build_and_run(-I${root}/include -L${root}/lib64 -Wl,-rpath,${root}/lib64 ${libraries})

find_program(pkg_config pkg-config)
if(pkg_config)
  set(ENV{PKG_CONFIG_PATH} ${libdir}/pkgconfig)
  execute_process(COMMAND ${pkg_config} --cflags --libs samedice-${LAYER} OUTPUT_VARIABLE flags
                  COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(flags UNIX_COMMAND "${flags}")
  build_and_run(${flags})
endif()

# Installs the layer, and builds and runs a program against it in the two ways that need no CMake.
cmake_minimum_required(VERSION 3.21)

function(run)
  execute_process(COMMAND ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

function(build_and_run)
  run(${CXX} -std=c++11 -Wall -Wextra -Werror ${SOURCE} -o ${PREFIX}/program ${ARGN})
  run(${PREFIX}/program)
endfunction()

file(REMOVE_RECURSE ${PREFIX})
run(${CMAKE_COMMAND} --install ${BUILD}/src --prefix ${PREFIX})
run(${CMAKE_COMMAND} --install ${BUILD}/compat/acl --prefix ${PREFIX})

set(root ${PREFIX}/${LIBDIR}/samedice/acl)
build_and_run(-I${root}/include -L${root}/lib64 -Wl,-rpath,${root}/lib64
              -lascendcl -lnnopbase -lopapi)

if(PKG_CONFIG)
  set(ENV{PKG_CONFIG_PATH} ${PREFIX}/${LIBDIR}/pkgconfig)
  execute_process(COMMAND ${PKG_CONFIG} --cflags --libs samedice-acl OUTPUT_VARIABLE flags
                  COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(flags UNIX_COMMAND "${flags}")
  build_and_run(${flags})
endif()

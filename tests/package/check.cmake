# Installs the build, moves it, and uses it from outside through find_package and pkg-config.
cmake_minimum_required(VERSION 3.21)

function(run)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(check_first_program program)
  run(${program})
  if(NOT output STREQUAL "0 0 0 0 10 12\nloss 0.407606\n")
    message(FATAL_ERROR "${program} printed: ${output}")
  endif()
endfunction()

set(scratch ${BUILD}/tests/package)
file(REMOVE_RECURSE ${scratch})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${scratch}/first)
file(RENAME ${scratch}/first ${scratch}/moved)

run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR} -B ${scratch}/user -DCMAKE_CXX_COMPILER=${CXX}
    -DCMAKE_PREFIX_PATH=${scratch}/moved -DEXAMPLES=${EXAMPLES} -DLAYERS=${LAYERS})
run(${CMAKE_COMMAND} --build ${scratch}/user)
check_first_program(${scratch}/user/first_program)
if(LAYERS)
  foreach(layer acl ascendc cudnn)
    run(${scratch}/user/${layer})
  endforeach()
endif()

set(ENV{PKG_CONFIG_PATH} ${scratch}/moved/${LIBDIR}/pkgconfig)
run(pkg-config --cflags --libs samedice)
separate_arguments(flags UNIX_COMMAND "${output}")
run(${CXX} -std=c++20 ${EXAMPLES}/first_program.cc ${flags} -o ${scratch}/by_pkg_config)
check_first_program(${scratch}/by_pkg_config)

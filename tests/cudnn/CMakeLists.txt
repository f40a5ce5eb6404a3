include(${PROJECT_SOURCE_DIR}/tests/compat/checks.cmake)
include(${PROJECT_SOURCE_DIR}/tests/compat/installed.cmake)

# The example's masks are the portable profile's at seed 1234, offsets 0 and 1.
set(first "4 4 4 4 4 0 4 0 4 4 4 4 gradient 40 40 40 40 40 0 40 0 40 40 40 40")
set(second "4 4 4 4 4 4 0 0 0 4 0 4 gradient 40 40 40 40 40 40 0 0 0 40 0 40")
set(example_output "^step 1 ${first} step 2 ${second} restored ${second}$")
set(example ${PROJECT_SOURCE_DIR}/examples/cudnn/dropout.cc)
set(layer ${PROJECT_SOURCE_DIR}/compat/cudnn)

samedice_add_test(cudnn_test SOURCES dropout_test.cc refusals_test.cc runtime_test.cc support.cc
                  LIBRARIES samedice::cudnn LABELS cudnn)

# NVIDIA's library is opened at run time, never linked.
find_library(SAMEDICE_REAL_CUDNN libcudnn.so.9 HINTS ENV CUDA_HOME PATHS /usr/local/cuda
             PATH_SUFFIXES lib64 lib DOC "NVIDIA's cuDNN 9, which a test compares with")
samedice_add_test(cudnn_real_test SOURCES real_cudnn_test.cc
                  LIBRARIES samedice::cudnn ${CMAKE_DL_LIBS} LABELS cudnn)
target_compile_definitions(cudnn_real_test PRIVATE SAMEDICE_REAL_CUDNN="${SAMEDICE_REAL_CUDNN}")
set_tests_properties(cudnn_real_test PROPERTIES
  SKIP_REGULAR_EXPRESSION "SKIPPED" ENVIRONMENT SAMEDICE_QUIET=1)

# The two include folders as they are installed, which is as one.
file(GLOB headers CONFIGURE_DEPENDS ${layer}/include/*.h ${layer}/runtime/include/*.h)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/include)
foreach(header IN LISTS headers)
  configure_file(${header} ${CMAKE_CURRENT_BINARY_DIR}/include/ COPYONLY)
endforeach()
samedice_check_headers(cudnn_headers DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/include LABELS cudnn)
add_test(NAME cudnn_stand_in_refuses_nvcc
         COMMAND ${CMAKE_CXX_COMPILER} -fsyntax-only -D__CUDACC__ -x c++
                 ${layer}/runtime/include/cuda_runtime.h)
set_tests_properties(cudnn_stand_in_refuses_nvcc PROPERTIES
  PASS_REGULAR_EXPRESSION "error[^\n]*Use a host compiler" LABELS cudnn)

# Every function that a header declares is exported, and nothing without the prefix.
foreach(library cudnn cudart)
  set(declared "")
  foreach(header IN LISTS headers)
    file(READ ${header} text)
    string(REGEX MATCHALL "_SYMBOL\\(cud[A-Za-z0-9_]+" names "${text}")
    list(APPEND declared ${names})
  endforeach()
  list(TRANSFORM declared REPLACE "_SYMBOL\\(" samedice_)
  string(REPLACE cudart cuda prefix "^samedice_${library}")
  list(FILTER declared INCLUDE REGEX ${prefix})
  samedice_check_exports(${library}_exports LIBRARY samedice_${library} ALLOW ${prefix}
                         REQUIRE ${declared} LABELS cudnn)
endforeach()

function(samedice_add_cudnn_program name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE samedice::cudnn)
  set_target_properties(${name} PROPERTIES CXX_STANDARD 11 C_STANDARD 99)
endfunction()

samedice_add_cudnn_program(cudnn_from_c from_c.c)
samedice_check_output(cudnn_from_c PROGRAM cudnn_from_c MATCHES "^$" LABELS cudnn)
samedice_add_cudnn_program(cudnn_example ${example})
samedice_check_output(cudnn_example PROGRAM cudnn_example MATCHES "${example_output}" LABELS cudnn)
samedice_check_installed(cudnn SOURCE ${example} MATCHES "${example_output}" LIBRARIES cudnn cudart)

set(passes 0)
foreach(name cudnn_dropout_forward cudnn_dropout_backward)
  math(EXPR passes "${passes} + 1")
  if(EXISTS ${SAMEDICE_REFERENCE_DIR}/programs/${name}.cpp)
    samedice_add_cudnn_program(${name} ${SAMEDICE_REFERENCE_DIR}/programs/${name}.cpp)
    set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # not ours to lint
    add_test(NAME ${name}
             COMMAND ${CMAKE_COMMAND} "-DEMULATOR=${CMAKE_CROSSCOMPILING_EMULATOR}"
                     -DPROGRAM=$<TARGET_FILE:${name}> -DPASSES=${passes}
                     -P ${CMAKE_CURRENT_SOURCE_DIR}/check_sample.cmake)
    set_tests_properties(${name} PROPERTIES LABELS cudnn TIMEOUT 120)
  endif()
endforeach()

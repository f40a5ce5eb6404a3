include(${PROJECT_SOURCE_DIR}/tests/compat/checks.cmake)

# The example's masks are the portable profile's at seed 1234, offsets 0 and 1.
set(first "4 4 4 4 4 0 4 0 4 4 4 4 gradient 40 40 40 40 40 0 40 0 40 40 40 40")
set(second "4 4 4 4 4 4 0 0 0 4 0 4 gradient 40 40 40 40 40 40 0 0 0 40 0 40")
set(example_output "^step 1 ${first} step 2 ${second} restored ${second}$")
set(example ${PROJECT_SOURCE_DIR}/examples/cudnn/dropout.cc)
set(layer ${PROJECT_SOURCE_DIR}/compat/cudnn)

# samedice_add_cudnn_programs(<suffix> <label> <library>...) builds the example and the vendor's
# samples, and checks what they print.
function(samedice_add_cudnn_programs suffix label)
  set(passes 0)
  foreach(name cudnn_example cudnn_dropout_forward cudnn_dropout_backward)
    set(source ${SAMEDICE_REFERENCE_DIR}/programs/${name}.cpp)
    if(passes EQUAL 0)
      set(source ${example})
    endif()
    set(name ${name}${suffix})
    if(EXISTS ${source})
      add_executable(${name} ${source})
      target_link_libraries(${name} PRIVATE ${ARGN})
      target_compile_options(${name} PRIVATE -O0)
      set_target_properties(${name} PROPERTIES CXX_STANDARD 11 EXPORT_COMPILE_COMMANDS OFF)
      if(label STREQUAL "gpu")
        add_dependencies(conformance_cuda ${name})
      endif()
      if(label STREQUAL "gpu" AND NOT SAMEDICE_GPU_CHECK)
        # Built, and not run.
      elseif(passes EQUAL 0)
        samedice_check_output(${name} PROGRAM ${name} MATCHES "${example_output}" LABELS ${label})
      else()
        add_test(NAME ${name}
                 COMMAND ${CMAKE_COMMAND} "-DEMULATOR=${CMAKE_CROSSCOMPILING_EMULATOR}"
                         -DPROGRAM=$<TARGET_FILE:${name}> -DPASSES=${passes}
                         -P ${CMAKE_CURRENT_SOURCE_DIR}/check_sample.cmake)
        set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 120)
      endif()
    elseif(SAMEDICE_GPU_CHECK OR NOT label STREQUAL "gpu")
      samedice_skip_test(${name} ${label})
    endif()
    math(EXPR passes "${passes} + 1")
  endforeach()
endfunction()

# The two builds for a GPU compile the shared files again, as one unit to save time.
set(shared_cases dropout_test.cc null_reserve_test.cc support.cc)
set(as_one_unit UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0 EXPORT_COMPILE_COMMANDS OFF)
if(SAMEDICE_SIMT)
  get_property(sources GLOBAL PROPERTY SAMEDICE_CUDNN_GPU_SOURCES)
  add_library(samedice_cudnn_simt SHARED ${sources})
  target_include_directories(samedice_cudnn_simt
    PUBLIC ${layer}/include PRIVATE ${PROJECT_SOURCE_DIR}/compat)
  target_link_libraries(samedice_cudnn_simt PUBLIC samedice_simt)
  target_compile_options(samedice_cudnn_simt PRIVATE -O0)
  samedice_add_test(cudnn_simt SOURCES ${shared_cases} gpu_test.cc LIBRARIES samedice_cudnn_simt
                    BACK_END samedice_simt LABELS simt)
  target_compile_options(cudnn_simt PRIVATE -O0)
  set_target_properties(samedice_cudnn_simt cudnn_simt PROPERTIES ${as_one_unit})
  samedice_add_cudnn_programs(_simt simt samedice_cudnn_simt)
endif()
if(SAMEDICE_HAS_CUDA)
  samedice_add_test(cudnn_cuda SOURCES ${shared_cases} gpu_test.cc
                    LIBRARIES samedice::cudnn_gpu CUDA::cudart_static LABELS gpu)
  target_compile_options(cudnn_cuda PRIVATE -O0)
  set_target_properties(cudnn_cuda PROPERTIES ${as_one_unit})
  add_dependencies(conformance_cuda cudnn_cuda)
  samedice_add_cudnn_programs(_cuda gpu samedice::cudnn_gpu CUDA::cudart_static)
endif()
if(NOT SAMEDICE_TESTS)
  return()
endif()

samedice_add_test(cudnn_test SOURCES ${shared_cases} refusals_test.cc runtime_test.cc
                  LIBRARIES samedice::cudnn LABELS cudnn)
samedice_add_cudnn_programs("" cudnn samedice::cudnn)

# NVIDIA's library is opened at run time, never linked.
find_library(SAMEDICE_REAL_CUDNN libcudnn.so.9 HINTS ENV CUDA_HOME PATHS /usr/local/cuda
             PATH_SUFFIXES lib64 lib DOC "NVIDIA's cuDNN 9, which a test compares with")
samedice_add_test(cudnn_real_test SOURCES real_cudnn_test.cc
                  LIBRARIES samedice::cudnn ${CMAKE_DL_LIBS} LABELS cudnn)
samedice_leave_unsanitized(cudnn_real_test)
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
  set(declared_by_${library} ${declared})
  samedice_check_exports(${library}_exports LIBRARY samedice_${library} ALLOW ${prefix}
                         REQUIRE ${declared} LABELS cudnn)
endforeach()

add_executable(cudnn_wrapper wrapper.cc)
target_link_libraries(cudnn_wrapper PRIVATE samedice::cudnn)
samedice_check_output(cudnn_wrapper PROGRAM cudnn_wrapper MATCHES "^$" LABELS cudnn)
add_test(NAME cudnn_refuses_filters
         COMMAND ${CMAKE_CXX_COMPILER} -c -o /dev/null -DUSE_A_FILTER
                 -I${CMAKE_CURRENT_BINARY_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR}/wrapper.cc)
set_tests_properties(cudnn_refuses_filters PROPERTIES
  PASS_REGULAR_EXPRESSION "error[^\n]*has dropout, and no filters" LABELS cudnn)

add_executable(cudnn_from_c from_c.c)
target_link_libraries(cudnn_from_c PRIVATE samedice::cudnn)
set_target_properties(cudnn_from_c PROPERTIES C_STANDARD 99)
samedice_check_output(cudnn_from_c PROGRAM cudnn_from_c MATCHES "^$" LABELS cudnn)
samedice_check_installed(cudnn SOURCE ${example} MATCHES "${example_output}" LIBRARIES cudnn cudart)

if(SAMEDICE_HAS_CUDA)
  set(no_gpu "cudnnCreate: this build of the layer needs a GPU, but [a-z]")
  samedice_check_refusal(cudnn_without_a_gpu PROGRAM cudnn_example_cuda SAYS ${no_gpu} LABELS cudnn)
  list(TRANSFORM declared_by_cudnn REPLACE "^samedice_" samedice_gpu_)
  samedice_check_exports(cudnn_gpu_exports LIBRARY samedice_cudnn_gpu ALLOW "^samedice_gpu_cudnn"
                         REQUIRE ${declared_by_cudnn} LABELS cudnn)
  if(TEST cudnn_installed)
    add_test(NAME cudnn_gpu_installed
             COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DLIBDIR=${CMAKE_INSTALL_LIBDIR}
                     -DNVCC=${CUDAToolkit_NVCC_EXECUTABLE} -DCXX=${CMAKE_CXX_COMPILER}
                     -DSOURCE=${example} -DSAYS=${no_gpu}
                     -P ${CMAKE_CURRENT_SOURCE_DIR}/check_gpu_installed.cmake)
    set_tests_properties(cudnn_gpu_installed PROPERTIES LABELS cudnn TIMEOUT 120)
  endif()
endif()

include(${PROJECT_SOURCE_DIR}/tests/compat/checks.cmake)
set(headers ${PROJECT_SOURCE_DIR}/compat/ascendc/include)

samedice_add_test(ascendc_test SOURCES acl_stream_test.cc kernel_test.cc philox_random_test.cc
                  LIBRARIES samedice::ascendc samedice::acl LABELS ascendc)
add_test(NAME ascendc_refuses_a_gpu
         COMMAND ascendc_test --gtest_also_run_disabled_tests --gtest_filter=*WhileAclUsesAGpu)
set_tests_properties(ascendc_refuses_a_gpu PROPERTIES
  ENVIRONMENT SAMEDICE_ACL_DEVICE=cuda PASS_REGULAR_EXPRESSION "PASSED  . 1 test" LABELS ascendc)

samedice_check_headers(ascendc_headers DIRECTORY ${headers} CXX_ONLY LABELS ascendc)
samedice_check_exports(ascendc_exports LIBRARY samedice_ascendc
                       ALLOW "^_ZN8samedice7ascendc6detail[0-9]+[a-z]" LABELS ascendc)

set(example ${PROJECT_SOURCE_DIR}/examples/ascendc/uniform.cc)
set(six_numbers "^0.31179297 0.82634127 0.68494558 ... 0.10521233 0.29894042 0.96700084$")
# As C++11, so that the templates are known to work there and not only to parse, and with
# libstdc++'s other std::string. ascendc_installed builds it with the usual one.
add_executable(ascendc_example ${example})
target_link_libraries(ascendc_example PRIVATE samedice::ascendc)
target_compile_definitions(ascendc_example PRIVATE _GLIBCXX_USE_CXX11_ABI=0)
set_target_properties(ascendc_example PROPERTIES CXX_STANDARD 11)
samedice_check_output(ascendc_example PROGRAM ascendc_example MATCHES ${six_numbers} LABELS ascendc)
samedice_check_installed(ascendc SOURCE ${example} MATCHES ${six_numbers} LIBRARIES samedice_ascendc)

set(runtimes samedice::cudart)
if(SAMEDICE_HAS_CUDA)
  list(APPEND runtimes CUDA::cudart_static)
endif()
foreach(runtime IN LISTS runtimes)
  foreach(first cuda_fp16.h kernel_operator.h)
    string(MAKE_C_IDENTIFIER ascendc_beside_${runtime}_${first} name)
    add_executable(${name} beside_cuda.cc)
    target_link_libraries(${name} PRIVATE samedice::ascendc ${runtime})
    target_compile_options(${name} PRIVATE -O0 "SHELL:-include ${first}")
    set_target_properties(${name} PROPERTIES CXX_STANDARD 11)
    samedice_check_output(${name} PROGRAM ${name} MATCHES "^$" LABELS ascendc)
  endforeach()
endforeach()

# The same file builds with allowed arguments, so nothing else in it makes these tests pass.
add_library(ascendc_accepted OBJECT rejected.cc)
target_link_libraries(ascendc_accepted PRIVATE samedice::ascendc)
function(samedice_check_rejected name message)
  add_test(NAME ${name} COMMAND ${CMAKE_CXX_COMPILER} -std=c++11 -fsyntax-only -I${headers} ${ARGN}
                                ${CMAKE_CURRENT_SOURCE_DIR}/rejected.cc)
  set_tests_properties(${name} PROPERTIES
    PASS_REGULAR_EXPRESSION "error[^\n]*PhiloxRandom: ${message}" LABELS ascendc)
endfunction()
samedice_check_rejected(ascendc_rejects_8_rounds "Rounds must be 7 or 10" -DROUNDS=8 -DTYPE=float)
samedice_check_rejected(ascendc_rejects_half "T must be uint32_t, int32_t or float"
                        -DROUNDS=10 -DTYPE=half -DSTRIDE_MODE)

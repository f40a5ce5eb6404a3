include(${PROJECT_SOURCE_DIR}/tests/compat/checks.cmake)
set(headers ${PROJECT_SOURCE_DIR}/compat/acl/include)
set(example ${PROJECT_SOURCE_DIR}/examples/acl/training_step.cc)

# Ten equal logits start at log(10).
set(example_output "^step 0 loss 2.30 .* step 20 loss 0[.][0-4].$")
set(sources_of_programs example)
set(sample ${SAMEDICE_REFERENCE_DIR}/programs/aclnn_dropout_v3.cpp)
if(EXISTS ${sample})
  set(lines 0 0 4 0 0 10 0 14)
  list(TRANSFORM lines REPLACE ".+" "result... is: \\0.000000")
  list(JOIN lines " " sample_output)
  set(sample_output "^${sample_output}$")
  list(APPEND sources_of_programs sample)
else()
  samedice_skip_test(acl_sample acl)
endif()

# Everything is compiled once. The variable then chooses the device, as it does for a user.
add_library(acl_cases OBJECT
  cross_entropy_test.cc dropout_test.cc executor_test.cc runtime_test.cc support.cc)
target_include_directories(acl_cases PRIVATE ${headers})
target_link_libraries(acl_cases PRIVATE test_support)
target_compile_options(acl_cases PRIVATE -O1)
samedice_leave_unsanitized(acl_cases)
samedice_add_test(acl_test SOURCES $<TARGET_OBJECTS:acl_cases> LIBRARIES samedice::acl test_support
                  LABELS acl)
set(on_gpu ENVIRONMENT SAMEDICE_ACL_DEVICE=cuda)
if(SAMEDICE_HAS_CUDA)
  add_dependencies(conformance_cuda acl_test)
endif()
if(SAMEDICE_GPU_CHECK)
  add_test(NAME acl_cuda COMMAND acl_test --gtest_brief=1)
  set_tests_properties(acl_cuda PROPERTIES ${on_gpu} LABELS gpu TIMEOUT 600)
endif()
if(SAMEDICE_SIMT)
  add_library(samedice_acl_simt SHARED $<TARGET_OBJECTS:samedice_acl_common>
              ${PROJECT_SOURCE_DIR}/compat/acl/src/gpu_cuda.cc)
  target_include_directories(samedice_acl_simt PUBLIC ${headers} PRIVATE ${PROJECT_SOURCE_DIR}/compat)
  target_link_libraries(samedice_acl_simt PRIVATE samedice_simt Threads::Threads)
  samedice_add_test(acl_simt SOURCES $<TARGET_OBJECTS:acl_cases> simt_test.cc
                    LIBRARIES samedice_acl_simt test_support BACK_END samedice_simt LABELS simt)
  set_tests_properties(acl_simt PROPERTIES ${on_gpu})
endif()

foreach(source IN LISTS sources_of_programs)
  set(name acl_${source})
  set(output "${${source}_output}")
  add_library(${name}_object OBJECT ${${source}})
  target_include_directories(${name}_object PRIVATE ${headers})
  set_target_properties(${name}_object PROPERTIES CXX_STANDARD 11 EXPORT_COMPILE_COMMANDS OFF)
  add_executable(${name} $<TARGET_OBJECTS:${name}_object>)
  target_link_libraries(${name} PRIVATE samedice::acl)
  samedice_check_output(${name} PROGRAM ${name} MATCHES "${output}" LABELS acl)
  if(SAMEDICE_SIMT)
    add_executable(${name}_simt $<TARGET_OBJECTS:${name}_object>)
    target_link_libraries(${name}_simt PRIVATE samedice_acl_simt)
    samedice_check_output(${name}_simt PROGRAM ${name}_simt MATCHES "${output}" LABELS simt)
    set_tests_properties(${name}_simt PROPERTIES ${on_gpu})
  endif()
  if(SAMEDICE_GPU_CHECK AND SAMEDICE_HAS_CUDA)
    add_dependencies(conformance_cuda ${name})
    samedice_check_output(${name}_cuda PROGRAM ${name} MATCHES "${output}" LABELS gpu)
    set_tests_properties(${name}_cuda PROPERTIES ${on_gpu})
  endif()
endforeach()
if(NOT SAMEDICE_TESTS)
  return()
endif()

samedice_check_refusal(acl_without_a_gpu PROGRAM acl_example ENVIRONMENT SAMEDICE_ACL_DEVICE=cuda
                       SAYS "aclInit: SAMEDICE_ACL_DEVICE is cuda, but [a-z]" LABELS acl)
samedice_check_refusal(acl_unknown_device PROGRAM acl_example ENVIRONMENT SAMEDICE_ACL_DEVICE=gpu
                       SAYS "SAMEDICE_ACL_DEVICE is 'gpu'. it must be cpu or cuda" LABELS acl)

samedice_check_headers(acl_headers DIRECTORY ${headers} LABELS acl)

# Every function that a header declares is exported, and nothing else.
file(GLOB_RECURSE files CONFIGURE_DEPENDS ${headers}/*.h)
set(declared "")
foreach(file IN LISTS files)
  file(READ ${file} text)
  string(REGEX MATCHALL "\nSAMEDICE_ACL_API [^(]+" names "${text}")
  list(APPEND declared ${names})
endforeach()
list(TRANSFORM declared REPLACE "^.*[ \n]" "")
list(JOIN declared "|" allowed)
samedice_check_exports(acl_exports LIBRARY samedice_acl ALLOW "^(${allowed})$" REQUIRE ${declared}
                       LABELS acl)

add_executable(acl_from_c from_c.c)
target_include_directories(acl_from_c PRIVATE ${headers})
target_compile_definitions(acl_from_c PRIVATE FOLDER="$<TARGET_FILE_DIR:samedice_acl>")
target_link_libraries(acl_from_c PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(acl_from_c samedice_acl)
samedice_check_output(acl_from_c PROGRAM acl_from_c LABELS acl
                      MATCHES "^0 0 4 0 0 10 0 14 mask a5 on Ascend950$")

samedice_check_installed(acl SOURCE ${example} MATCHES "${example_output}"
                         LIBRARIES ascendcl nnopbase opapi)

# Builds all that `ctest -L acl` runs.
add_custom_target(acl_tests)
get_directory_property(programs BUILDSYSTEM_TARGETS)
list(FILTER programs EXCLUDE REGEX "^acl_tests$|_simt$")
add_dependencies(acl_tests ${programs})

include(${PROJECT_SOURCE_DIR}/tests/compat/checks.cmake)
include(${PROJECT_SOURCE_DIR}/tests/compat/installed.cmake)
set(headers ${PROJECT_SOURCE_DIR}/compat/acl/include)
set(example ${PROJECT_SOURCE_DIR}/examples/acl/training_step.cc)

samedice_add_test(acl_test
  SOURCES cross_entropy_test.cc dropout_test.cc executor_test.cc runtime_test.cc support.cc
  LIBRARIES samedice::acl test_support LABELS acl)
set_tests_properties(acl_test PROPERTIES ENVIRONMENT SAMEDICE_QUIET=1)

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

function(samedice_add_acl_program name source output)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE samedice::acl)
  set_target_properties(${name} PROPERTIES CXX_STANDARD 11 EXPORT_COMPILE_COMMANDS OFF)
  samedice_check_output(${name} PROGRAM ${name} MATCHES "${output}" LABELS acl)
endfunction()

# Ten equal logits start at log(10).
set(falling "^step 0 loss 2.30 .* step 20 loss 0[.][0-4].$")
samedice_add_acl_program(acl_example ${example} "${falling}")
samedice_check_installed(acl SOURCE ${example} MATCHES "${falling}"
                         LIBRARIES ascendcl nnopbase opapi)

set(sample ${SAMEDICE_REFERENCE_DIR}/programs/aclnn_dropout_v3.cpp)
if(EXISTS ${sample})
  set(lines 0 0 4 0 0 10 0 14)
  list(TRANSFORM lines REPLACE ".+" "result... is: \\0.000000")
  list(JOIN lines " " output)
  samedice_add_acl_program(acl_sample ${sample} "^${output}$")
endif()

# Builds all that `ctest -L acl` runs.
add_custom_target(acl_tests)
get_directory_property(programs BUILDSYSTEM_TARGETS)
list(REMOVE_ITEM programs acl_tests)
add_dependencies(acl_tests ${programs})

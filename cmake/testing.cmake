enable_testing()

# The host's GoogleTest does not serve another architecture, and a machine with a GPU may have none.
set(SAMEDICE_GTEST_SOURCE "" CACHE PATH "GoogleTest's source, to build in place of the installed one")
if(SAMEDICE_GTEST_SOURCE)
  set(BUILD_GMOCK OFF)
  set(INSTALL_GTEST OFF)
  add_subdirectory(${SAMEDICE_GTEST_SOURCE} googletest EXCLUDE_FROM_ALL)
elseif(SAMEDICE_TESTS)
  find_package(GTest REQUIRED)
else()
  find_package(GTest)
endif()
if(NOT TARGET GTest::gtest_main)  # gpu-check reads these words
  add_test(NAME conformance COMMAND sh -c "echo skipped for want of GoogleTest; false")
  set_tests_properties(conformance PROPERTIES LABELS "gpu;simt")
endif()

# For a test whose program is in SAMEDICE_REFERENCE_DIR, where that is absent.
function(samedice_skip_test name label)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: ${SAMEDICE_REFERENCE_DIR} is absent")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "skipped" LABELS ${label})
endfunction()

# For test code that holds none of the product. It then compiles as in the plain build, where ccache
# has it already. Its heap memory is still guarded against the library's accesses.
function(samedice_leave_unsanitized target)
  if(SAMEDICE_SANITIZE STREQUAL "address,undefined")
    get_target_property(options ${target} COMPILE_OPTIONS)
    list(REMOVE_ITEM options ${SAMEDICE_SANITIZER_OPTIONS})
    set_target_properties(${target} PROPERTIES COMPILE_OPTIONS "${options}")
  endif()
endfunction()

# samedice_add_test(<name> SOURCES <file>... [LIBRARIES <target>...] [LABELS <label>...]
#                   [BACK_END <a build of the library>])
# One GoogleTest program, run as one CTest test. One labelled gpu is built, but run only by request.
function(samedice_add_test name)
  cmake_parse_arguments(ARG "" "BACK_END" "SOURCES;LIBRARIES;LABELS" ${ARGN})
  if(NOT ARG_BACK_END)
    set(ARG_BACK_END samedice::samedice)
  endif()
  add_executable(${name} ${ARG_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ${ARG_LIBRARIES} GTest::gtest_main ${ARG_BACK_END})
  # test_support may be linked after the library that it calls.
  target_link_options(${name} PRIVATE LINKER:--no-as-needed)
  # Test code compiles in half the time of -O3 this way, and its references are still quick.
  target_compile_options(${name} PRIVATE -O1)
  if(SAMEDICE_GPU_CHECK OR NOT "gpu" IN_LIST ARG_LABELS)
    add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
    set_tests_properties(${name} PROPERTIES LABELS "${ARG_LABELS}" TIMEOUT 600)
  endif()
endfunction()

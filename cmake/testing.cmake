enable_testing()

if(CMAKE_CROSSCOMPILING)
  # The host's GoogleTest is for another architecture, so build Debian's copy of the source.
  set(SAMEDICE_GTEST_SOURCE /usr/src/googletest CACHE PATH "GoogleTest's source tree")
  set(BUILD_GMOCK OFF)
  set(INSTALL_GTEST OFF)
  add_subdirectory(${SAMEDICE_GTEST_SOURCE} googletest EXCLUDE_FROM_ALL)
else()
  find_package(GTest REQUIRED)
endif()

# samedice_add_test(<name> SOURCES <file>... [LIBRARIES <target>...] [LABELS <label>...])
# One GoogleTest program, run as one CTest test.
function(samedice_add_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES;LABELS" ${ARGN})
  add_executable(${name} ${ARG_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE samedice::samedice GTest::gtest_main ${ARG_LIBRARIES})
  # Test code compiles in half the time of -O3 this way, and its references are still quick.
  target_compile_options(${name} PRIVATE -O1)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES LABELS "${ARG_LABELS}" TIMEOUT 600)
endfunction()

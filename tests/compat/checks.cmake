# Checks that every compatibility layer needs. Each function adds one CTest test.
include_guard(GLOBAL)

# samedice_check_exports(<name> LIBRARY <target> ALLOW <regex> [REQUIRE <symbol>...]
#                        [LABELS <label>...])
# Every symbol that the shared library defines matches ALLOW, and those in REQUIRE are there.
function(samedice_check_exports name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "LIBRARY;ALLOW" "REQUIRE;LABELS")
  list(JOIN ARG_REQUIRE "," required)
  add_test(NAME ${name}
           COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:${ARG_LIBRARY}>
                   "-DALLOW=${ARG_ALLOW}" -DREQUIRE=${required}
                   -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/check_exports.cmake)
  set_tests_properties(${name} PROPERTIES LABELS "${ARG_LABELS}")
endfunction()

# samedice_check_output(<name> PROGRAM <target> MATCHES <regex> [LABELS <label>...])
# The program exits with 0 and its output matches. Runs of white space count as one space.
function(samedice_check_output name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "PROGRAM;MATCHES" "LABELS")
  add_test(NAME ${name}
           COMMAND ${CMAKE_COMMAND} "-DEMULATOR=${CMAKE_CROSSCOMPILING_EMULATOR}"
                   -DPROGRAM=$<TARGET_FILE:${ARG_PROGRAM}> "-DMATCHES=${ARG_MATCHES}"
                   -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/check_output.cmake)
  set_tests_properties(${name} PROPERTIES LABELS "${ARG_LABELS}" TIMEOUT 120)
endfunction()

# samedice_check_refusal(<name> PROGRAM <target> SAYS <regex> [ENVIRONMENT <name=value>...]
#                        [LABELS <label>...])
# With every GPU hidden, the program ends by itself with a failure, and gives this cause on stderr.
function(samedice_check_refusal name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "PROGRAM;SAYS" "ENVIRONMENT;LABELS")
  add_test(NAME ${name}
           COMMAND ${CMAKE_COMMAND} "-DEMULATOR=${CMAKE_CROSSCOMPILING_EMULATOR}"
                   -DPROGRAM=$<TARGET_FILE:${ARG_PROGRAM}> "-DSAYS=${ARG_SAYS}"
                   -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/check_output.cmake)
  set_tests_properties(${name} PROPERTIES LABELS "${ARG_LABELS}" ENVIRONMENT "${ARG_ENVIRONMENT}")
endfunction()

# samedice_check_headers(<name> DIRECTORY <include folder> [CXX_ONLY] [LABELS <label>...])
# Each header under the folder compiles by itself, without a warning, as C++11 and as C99.
function(samedice_check_headers name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "CXX_ONLY" "DIRECTORY" "LABELS")
  if(NOT ARG_CXX_ONLY)
    set(c_compiler ${CMAKE_C_COMPILER})
  endif()
  add_test(NAME ${name}
           COMMAND ${CMAKE_COMMAND} -DCC=${c_compiler} -DCXX=${CMAKE_CXX_COMPILER}
                   -DDIRECTORY=${ARG_DIRECTORY} -DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}/${name}.c
                   -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/check_headers.cmake)
  set_tests_properties(${name} PROPERTIES LABELS "${ARG_LABELS}")
endfunction()

# samedice_check_installed(<layer> SOURCE <file> MATCHES <regex> LIBRARIES <name>...)
# Adds the test <layer>_installed, which check_installed.cmake describes.
function(samedice_check_installed layer)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "SOURCE;MATCHES" "LIBRARIES")
  # The plain command line has no sanitizer or emulator, and an absolute folder ignores the prefix.
  if(SAMEDICE_SANITIZE OR CMAKE_CROSSCOMPILING OR IS_ABSOLUTE ${CMAKE_INSTALL_LIBDIR}
     OR IS_ABSOLUTE ${CMAKE_INSTALL_INCLUDEDIR})
    return()
  endif()
  list(JOIN ARG_LIBRARIES "," libraries)
  add_test(NAME ${layer}_installed
           COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DLAYER=${layer}
                   -DLIBDIR=${CMAKE_INSTALL_LIBDIR} -DCXX=${CMAKE_CXX_COMPILER}
                   -DSOURCE=${ARG_SOURCE} -DLIBRARIES=${libraries} "-DMATCHES=${ARG_MATCHES}"
                   -P ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/check_installed.cmake)
  set_tests_properties(${layer}_installed PROPERTIES LABELS ${layer} TIMEOUT 120)
endfunction()

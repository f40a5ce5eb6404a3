include_guard(GLOBAL)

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

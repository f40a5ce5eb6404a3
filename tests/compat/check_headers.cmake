# Run by samedice_check_headers().
cmake_minimum_required(VERSION 3.21)

file(GLOB_RECURSE headers RELATIVE ${DIRECTORY} ${DIRECTORY}/*.h)
if(NOT headers)
  message(FATAL_ERROR "There are no headers in ${DIRECTORY}")
endif()

set(flags -fsyntax-only -Wall -Wextra -Wpedantic -Werror -I${DIRECTORY} ${SCRATCH})
foreach(header IN LISTS headers)
  # Twice, to try the include guard.
  file(WRITE ${SCRATCH} "#include <${header}>\n#include <${header}>\nint main(void) { return 0; }\n")
  execute_process(COMMAND ${CXX} -x c++ -std=c++11 ${flags} COMMAND_ERROR_IS_FATAL ANY)
  if(CC)
    execute_process(COMMAND ${CC} -x c -std=c99 -Wstrict-prototypes ${flags}
                    COMMAND_ERROR_IS_FATAL ANY)
  endif()
endforeach()

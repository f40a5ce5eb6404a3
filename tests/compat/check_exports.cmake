# Run by samedice_check_exports().
cmake_minimum_required(VERSION 3.21)

execute_process(COMMAND ${NM} --dynamic --defined-only --format=posix ${LIBRARY}
                OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
string(REGEX REPLACE "[ @][^\n]*" "" listing "${listing}")
string(REGEX MATCHALL "[^\n]+" symbols "${listing}")
if(NOT symbols)
  message(FATAL_ERROR "${LIBRARY} exports nothing")
endif()

string(REPLACE "," ";" missing "${REQUIRE}")
list(REMOVE_ITEM missing ${symbols})
if(missing)
  message(FATAL_ERROR "${LIBRARY} does not export: ${missing}")
endif()

list(FILTER symbols EXCLUDE REGEX "${ALLOW}")
if(symbols)
  message(FATAL_ERROR "${LIBRARY} exports symbols that do not match ${ALLOW}: ${symbols}")
endif()

# LIBRARY defines every function in the file RECORD. With WRITE, the file is made instead.
cmake_minimum_required(VERSION 3.21)

execute_process(COMMAND ${NM} --dynamic --defined-only --format=posix ${LIBRARY}
                OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
# Weak symbols are left out: the compiler chooses which inline functions to emit.
string(REGEX MATCHALL "[^\n ]+ T " symbols "${listing}")
list(TRANSFORM symbols REPLACE "(@.*| T )$" "")
if(WRITE)
  list(SORT symbols)
  list(JOIN symbols "\n" text)
  file(WRITE ${RECORD} "${text}\n")
endif()

file(STRINGS ${RECORD} missing)
list(REMOVE_ITEM missing ${symbols})
if(missing OR NOT symbols)
  message(FATAL_ERROR "${LIBRARY} no longer exports: ${missing}")
endif()

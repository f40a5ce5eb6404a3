# Run by samedice_check_output().
cmake_minimum_required(VERSION 3.21)

execute_process(COMMAND ${EMULATOR} ${PROGRAM} OUTPUT_VARIABLE output RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "${PROGRAM} ended with ${status} after printing:\n${output}")
endif()
string(REGEX REPLACE "[ \t\r\n]+" " " words "${output}")
string(STRIP "${words}" words)
if(NOT words MATCHES "${MATCHES}")
  message(FATAL_ERROR "${PROGRAM} printed:\n${output}\nwhich does not match:\n${MATCHES}")
endif()

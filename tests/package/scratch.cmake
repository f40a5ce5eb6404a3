# Makes the folder ${scratch} outside the checkout, and runs commands in it.
execute_process(COMMAND mktemp -d OUTPUT_VARIABLE scratch OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)

function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${scratch} OUTPUT_VARIABLE output
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(expect pattern)
  run(${ARGN})
  if(NOT output MATCHES "${pattern}")
    message(FATAL_ERROR "${ARGN} printed: ${output}")
  endif()
endfunction()

function(expect_no pattern)
  run(${ARGN})
  if(output MATCHES "${pattern}")
    message(FATAL_ERROR "${ARGN} printed ${pattern} in: ${output}")
  endif()
endfunction()

# The command fails, and says this on stderr. Runs of white space count as one space.
function(expect_failure pattern)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${scratch} OUTPUT_QUIET ERROR_VARIABLE errors
                  RESULT_VARIABLE status)
  string(REGEX REPLACE "[ \n]+" " " words "${errors}")
  if(status EQUAL 0 OR NOT words MATCHES "${pattern}")
    message(FATAL_ERROR "${ARGN} ended with ${status} after: ${errors}")
  endif()
endfunction()

# Runs a sample program that drops out 96 ones at p = 0.5, and prints PASSES tensors: the output,
# then the gradient of ones. Each is followed by its count of zeros, as "<zeros> / 96".
cmake_minimum_required(VERSION 3.21)

execute_process(COMMAND ${EMULATOR} ${PROGRAM} OUTPUT_VARIABLE output ERROR_VARIABLE errors
                COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "\n([^ \n]+ [^ \n]+ [^ \n]+ [^ \n]+ \n)+" tensors "${output}")
string(REGEX REPLACE "[ \n]" "" tensors "${tensors}")
string(REGEX MATCHALL "[0-9]+ / 96" counts "${output}")

# The portable profile's mask at seed 2024 and offset 0, times the scale of 2.
set(expected
    200022200220002202000200202002202220222200200222022220002022200200220002200222002200000220002020)
string(REPLACE 2 "" zeros ${expected})
string(LENGTH ${zeros} zeros)
foreach(pass RANGE 1 ${PASSES})
  list(APPEND expected_tensors ${expected})
  list(APPEND expected_counts "${zeros} / 96")
endforeach()
if(errors OR NOT tensors STREQUAL expected_tensors OR NOT counts STREQUAL expected_counts)
  message(FATAL_ERROR "${PROGRAM} printed:\n${output}${errors}\nExpected ${expected_tensors}")
endif()

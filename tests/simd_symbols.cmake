# Fails if code built for one instruction set could run on a CPU without it: as a weak function
# that the linker may choose for everyone, or as a static initialiser.
execute_process(COMMAND ${NM} --demangle --defined-only ${OBJECTS} OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)
if(NOT symbols MATCHES " T [^\n]*kernels_for")
  message(FATAL_ERROR "No kernel table was found in ${OBJECTS}")
endif()
string(REGEX MATCHALL "[^\n]*( W |_GLOBAL__sub_I)[^\n]*" shared "${symbols}")
# Highway's own functions are in a namespace for each instruction set.
list(FILTER shared EXCLUDE REGEX "hwy::N_")
if(shared)
  list(JOIN shared "\n" shared)
  message(FATAL_ERROR "Not confined to their instruction set:\n${shared}")
endif()

# What the harness cannot show: the instructions that nvcc makes of the kernels.
set(read_and_write 14dropout_kernel dense_dropout_kernel trials_kernel softmax_kernel)
set(only_write philox_kernel random_kernel)
set(same_bits 14dropout_kernel dense_dropout_kernel trials_kernel philox_kernel random_kernel multinomial_kernel
    variates_kernel)
set(below_f64 softmax_kernelIf "softmax_kernel.*Float16")
set(check -P ${CMAKE_CURRENT_SOURCE_DIR}/check.cmake)
# A replayed GPU's randint is defined by a remainder.
add_test(NAME ptx
         COMMAND ${CMAKE_COMMAND} "-DOBJECTS=${SAMEDICE_KERNEL_OBJECTS}"
                 "-DWIDE_LOADS=${read_and_write}" "-DWIDE_STORES=${read_and_write};${only_write}"
                 "-DEXACT=${same_bits}" -DMAY_DIVIDE=random_kernel.*Integer
                 -DSHARING=softmax_kernel "-DIN_FLOAT=${below_f64}" ${check})

samedice_compile_kernels(faulty ${CMAKE_CURRENT_SOURCE_DIR}/faulty.cu)
add_custom_target(faulty_kernel ALL DEPENDS ${faulty})
add_test(NAME ptx_check_can_fail
         COMMAND ${CMAKE_COMMAND} "-DOBJECTS=${faulty};${CMAKE_CURRENT_SOURCE_DIR}/faulty.cu"
                 "-DWIDE_LOADS=faulty_kernel;absent_kernel" -DWIDE_STORES=faulty_kernel
                 -DEXACT=faulty_kernel -DSHARING=lone_kernel -DIN_FLOAT=lone_kernel ${check})
string(JOIN ".*" all_faults "no launch bound" "no 128-bit load" "no 128-bit store"
       "floating-point atomic" "64-bit division" "differ from the CPU"
       "memory in .entry faulty" "memory in .entry lone" "one block a processor" "in double"
       "no readable PTX" "no kernel called absent_kernel" "CMake Error")
set_tests_properties(ptx_check_can_fail PROPERTIES PASS_REGULAR_EXPRESSION "${all_faults}")
set_tests_properties(ptx ptx_check_can_fail PROPERTIES LABELS simt)

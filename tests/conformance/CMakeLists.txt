# One set of cases for every back end. <name>_test.cc is compiled once, and linked as <name>_test
# for the CPU, <name>_simt for the simulated GPU and <name>_cuda for a real one.
add_library(on_cpu OBJECT back_end_cpu.cc)
target_link_libraries(on_cpu PUBLIC test_support)
if(SAMEDICE_SIMT)
  add_library(on_simt OBJECT back_end_simt.cc staging_gpu.cc)
  target_link_libraries(on_simt PUBLIC test_support samedice_simt)
  target_compile_options(on_simt PRIVATE -O1)
endif()
if(SAMEDICE_HAS_CUDA)
  add_library(on_cuda OBJECT back_end_cuda.cc staging_gpu.cc)
  target_link_libraries(on_cuda PUBLIC test_support CUDA::cudart_static)
  target_compile_options(on_cuda PRIVATE -O1)
  add_custom_target(conformance_cuda)
endif()

# samedice_add_gpu_programs(<name> <source>...)
function(samedice_add_gpu_programs name)
  if(SAMEDICE_SIMT)
    samedice_add_test(${name}_simt SOURCES ${ARGN} LIBRARIES on_simt BACK_END samedice_simt
                      LABELS simt)
  endif()
  if(SAMEDICE_HAS_CUDA)
    samedice_add_test(${name}_cuda SOURCES ${ARGN} LIBRARIES on_cuda LABELS gpu)
    add_dependencies(conformance_cuda ${name}_cuda)
  endif()
endfunction()

foreach(name IN ITEMS
    copy
    divergence
    dropout
    dropout_add
    dropout_offsets
    philox
    random
    sampling
    cross_entropy
    cross_entropy_edge
    softmax_dropout
    token_stats
)
  add_library(${name}_cases OBJECT ${name}_test.cc)
  target_link_libraries(${name}_cases PRIVATE test_support)
  target_compile_options(${name}_cases PRIVATE -O1)
  samedice_leave_unsanitized(${name}_cases)
  samedice_add_test(${name}_test SOURCES $<TARGET_OBJECTS:${name}_cases> LIBRARIES on_cpu
                    LABELS core)
  samedice_add_gpu_programs(${name} $<TARGET_OBJECTS:${name}_cases>)
endforeach()

# What only a GPU has, such as graphs and state in device memory.
foreach(name IN ITEMS
    random_gpu
    softmax_gpu
)
  samedice_add_gpu_programs(${name} ${name}_test.cc)
  if(SAMEDICE_SIMT)
    samedice_leave_unsanitized(${name}_simt)
  endif()
endforeach()

# What only the harness can see, such as memory traffic.
foreach(name IN ITEMS
    random_harness
    softmax_harness
)
  if(SAMEDICE_SIMT)
    samedice_add_test(${name}_simt SOURCES ${name}_test.cc LIBRARIES on_simt
                      BACK_END samedice_simt LABELS simt)
    samedice_leave_unsanitized(${name}_simt)
  endif()
endforeach()

include(linear_cross_entropy.cmake)

# The fused operators' cases take their matrix products from each back end's own BLAS.
include(${PROJECT_SOURCE_DIR}/tests/compat/checks.cmake)
set(name linear_cross_entropy)
add_library(${name}_cases OBJECT ${name}_test.cc)
target_link_libraries(${name}_cases PRIVATE test_support)
target_compile_options(${name}_cases PRIVATE -O1)
set(cases $<TARGET_OBJECTS:${name}_cases>)

samedice_add_test(${name}_test SOURCES ${cases} multiply_cpu.cc LIBRARIES on_cpu LABELS core)
if(TARGET PkgConfig::OpenBLAS)
  target_link_libraries(${name}_test PRIVATE PkgConfig::OpenBLAS)
  target_compile_definitions(${name}_test PRIVATE SAMEDICE_TEST_CBLAS)
endif()

# A thousand equal logits give log(1000), and the target's a gradient of nearly -1.
set(example ${PROJECT_SOURCE_DIR}/examples/${name}_gpu.cc)
set(output "^loss 6.908, gradient -1.00$")
if(SAMEDICE_SIMT)
  samedice_add_test(${name}_simt SOURCES ${cases} multiply_gpu.cc LIBRARIES on_simt
                    BACK_END samedice_simt LABELS simt)
  add_executable(linear_example_simt ${example})
  target_link_libraries(linear_example_simt PRIVATE samedice_simt)
  samedice_check_output(linear_example_simt PROGRAM linear_example_simt MATCHES ${output} LABELS simt)
endif()
if(SAMEDICE_HAS_CUDA AND TARGET CUDA::cublas)
  samedice_add_test(${name}_cuda SOURCES ${cases} multiply_gpu.cc LIBRARIES on_cuda CUDA::cublas
                    LABELS gpu)
  add_executable(linear_example_cuda ${example})
  target_link_libraries(linear_example_cuda PRIVATE samedice::samedice CUDA::cublas CUDA::cudart_static)
  add_dependencies(conformance_cuda ${name}_cuda linear_example_cuda)
  samedice_check_refusal(linear_without_a_gpu PROGRAM linear_example_cuda
                         SAYS "no NVIDIA|no CUDA-capable|driver" LABELS core)
  if(SAMEDICE_GPU_CHECK)
    samedice_check_output(linear_example_cuda PROGRAM linear_example_cuda MATCHES ${output} LABELS gpu)
  endif()
endif()

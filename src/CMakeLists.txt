# All but the CUDA back end, of which the tests have a second build.
add_library(samedice_common OBJECT
  cpu/bit_matrix.cc
  cpu/copy.cc
  cpu/cross_entropy.cc
  cpu/dispatch.cc
  cpu/divergence.cc
  cpu/dropout.cc
  cpu/dropout_bits.cc
  cpu/dropout_walk.cc
  cpu/exact_arithmetic.cc
  cpu/linear_cross_entropy.cc
  cpu/multinomial.cc
  cpu/parallel.cc
  cpu/philox.cc
  cpu/plain/cross_entropy.cc
  cpu/plain/dropout.cc
  cpu/plain/philox.cc
  cpu/plain/random.cc
  cpu/plain/softmax.cc
  cpu/plain/softmax_dropout.cc
  cpu/plain/softmax_staging.cc
  cpu/random.cc
  cpu/randperm.cc
  cpu/softmax.cc
  cpu/softmax_dropout.cc
  cpu/targets.cc
  cpu/token_stats.cc
  cpu/variates.cc
  ops/check.cc
  ops/cross_entropy.cc
  ops/cuda.cc
  ops/divergence.cc
  ops/dropout.cc
  ops/dropout_profile.cc
  ops/dtype.cc
  ops/info.cc
  ops/linear_call.cc
  ops/linear_cross_entropy.cc
  ops/linear_run.cc
  ops/multinomial.cc
  ops/overlap.cc
  ops/philox.cc
  ops/positions.cc
  ops/profile.cc
  ops/random.cc
  ops/random_call.cc
  ops/randperm.cc
  ops/row_call.cc
  ops/row_summary.cc
  ops/softmax_call.cc
  ops/softmax_dropout.cc
  ops/token_stats.cc
  ops/variates.cc
  ops/view.cc)
target_include_directories(samedice_common PRIVATE ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(samedice_common PRIVATE OpenMP::OpenMP_CXX Threads::Threads)
# Nothing here reads errno or the floating-point flags, and these let loops vectorise.
target_compile_options(samedice_common PRIVATE -fno-math-errno -fno-trapping-math)
# The compiler vectorises the scalar definitions of the distributions and of a row's loss.
set_source_files_properties(cpu/simd/cross_entropy.cc cpu/simd/random.cc PROPERTIES
  COMPILE_OPTIONS "-fopenmp-simd;-fno-math-errno;-fno-trapping-math")
# GCC would gather mask registers into vectors, to save cheap stores.
set_source_files_properties(cpu/simd/dropout.cc PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize)
# Lets the library inline its own exported functions, which is much of a small call's time.
target_compile_options(samedice_common PRIVATE -fno-semantic-interposition)

include(${PROJECT_SOURCE_DIR}/cmake/simd.cmake)
samedice_add_simd(samedice_common
  cpu/simd/cross_entropy.cc
  cpu/simd/dropout.cc
  cpu/simd/philox.cc
  cpu/simd/random.cc
  cpu/simd/softmax.cc
  cpu/simd/softmax_dropout.cc
  cpu/simd/softmax_panel.cc
  cpu/simd/softmax_slab.cc
  cpu/simd/softmax_staging.cc)

set(kernels
  cuda/copy.cu
  cuda/divergence.cu
  cuda/dropout.cu
  cuda/dropout_split.cu
  cuda/linear_kernels.cu
  cuda/multinomial.cu
  cuda/philox.cu
  cuda/random.cu
  cuda/randperm.cu
  cuda/softmax.cu
  cuda/softmax_dropout.cu
  cuda/sort.cu
  cuda/tallies.cu
  cuda/variates.cu
)
set(cuda_sources
  cuda/device.cc
  cuda/linear_cross_entropy.cc
  cuda/softmax_layout.cc
  cuda/tuning.cc
)
list(TRANSFORM kernels PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
list(TRANSFORM cuda_sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(SAMEDICE_KERNELS ${kernels} PARENT_SCOPE)
set(SAMEDICE_CUDA_SOURCES ${cuda_sources} PARENT_SCOPE)

# Makes a library of samedice_common and the back end that the target already has.
function(samedice_add_common library)
  get_property(simd_objects GLOBAL PROPERTY SAMEDICE_SIMD_OBJECTS)
  foreach(objects IN ITEMS samedice_common ${simd_objects})
    target_sources(${library} PRIVATE $<TARGET_OBJECTS:${objects}>)
  endforeach()
  target_compile_features(${library} PUBLIC cxx_std_20)
  target_include_directories(${library}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
    PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(${library} PRIVATE OpenMP::OpenMP_CXX Threads::Threads)
  # The CUDA runtime stays private, so that it captures no calls to a program's own.
  target_link_options(${library} PRIVATE LINKER:-Bsymbolic-functions,--exclude-libs,ALL)
endfunction()

if(SAMEDICE_SHARED)
  add_library(samedice SHARED)
else()
  add_library(samedice STATIC)
endif()
add_library(samedice::samedice ALIAS samedice)
samedice_add_common(samedice)
if(SAMEDICE_HAS_CUDA)
  samedice_compile_kernels(kernel_objects ${kernels})
  set(SAMEDICE_KERNEL_OBJECTS ${kernel_objects} PARENT_SCOPE)
  target_sources(samedice PRIVATE ${cuda_sources} ${kernel_objects})
  # Linked in, and it opens the driver only when asked, so the library loads on any machine.
  target_link_libraries(samedice PRIVATE CUDA::cudart_static)
else()
  target_sources(samedice PRIVATE cuda/absent.cc)
endif()
# Option structs grow between minor versions, so each has its own binary interface.
set_target_properties(samedice PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

install(TARGETS samedice EXPORT samedice-targets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/samedice TYPE INCLUDE)
if(NOT SAMEDICE_SHARED)
  set(static_libs " ${OpenMP_CXX_FLAGS}")
  if(SAMEDICE_HAS_CUDA)
    string(APPEND static_libs " -L${CUDAToolkit_LIBRARY_DIR} -lcudart_static -ldl -lrt")
  endif()
endif()
samedice_install_pkg_config(samedice DESCRIPTION "${PROJECT_DESCRIPTION}"
  CFLAGS "-I\${includedir}" LIBS "-L\${libdir} -Wl,-rpath,\${libdir} -lsamedice${static_libs}")

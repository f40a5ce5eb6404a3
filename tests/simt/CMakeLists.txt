# samedice_simt is the library with its CUDA back end compiled as plain C++, for a simulated GPU.
find_package(Boost 1.65 REQUIRED COMPONENTS context CONFIG)

add_library(samedice_simt SHARED contexts.cc cublas.cc memory.cc runtime.cc threads.cc ${SAMEDICE_CUDA_SOURCES} ${SAMEDICE_KERNELS})
set_source_files_properties(${SAMEDICE_KERNELS} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-xc++")
# Ahead of src/, so that its cuda/intrinsics.h is the one that kernels get.
target_include_directories(samedice_simt PUBLIC include PRIVATE ${PROJECT_SOURCE_DIR}/src)
samedice_add_common(samedice_simt)
target_link_libraries(samedice_simt PRIVATE Boost::context)
target_compile_options(samedice_simt PRIVATE -O1 -fno-strict-aliasing)

samedice_add_test(harness_test SOURCES harness_test.cc devices_test.cc ${PROJECT_SOURCE_DIR}/src/cuda/device.cc
                  LIBRARIES test_support BACK_END samedice_simt LABELS simt)
target_include_directories(harness_test PRIVATE include ${PROJECT_SOURCE_DIR}/src)

find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)

if(SAMEDICE_SHARED)
  add_library(samedice SHARED)
else()
  add_library(samedice STATIC)
endif()
add_library(samedice::samedice ALIAS samedice)
target_sources(samedice PRIVATE
  cpu/copy.cc
  cpu/cross_entropy.cc
  cpu/dispatch.cc
  cpu/dropout.cc
  cpu/dropout_bits.cc
  cpu/linear_cross_entropy.cc
  cpu/parallel.cc
  cpu/philox.cc
  cpu/plain/dropout.cc
  cpu/plain/philox.cc
  cpu/plain/random.cc
  cpu/plain/softmax.cc
  cpu/random.cc
  cpu/softmax.cc
  cpu/softmax_short_rows.cc
  cpu/targets.cc
  cpu/token_stats.cc
  cuda/absent.cc
  ops/check.cc
  ops/cross_entropy.cc
  ops/cuda.cc
  ops/dropout.cc
  ops/dropout_profile.cc
  ops/dtype.cc
  ops/info.cc
  ops/linear_call.cc
  ops/linear_cross_entropy.cc
  ops/overlap.cc
  ops/philox.cc
  ops/positions.cc
  ops/profile.cc
  ops/random.cc
  ops/random_call.cc
  ops/row_call.cc
  ops/row_summary.cc
  ops/softmax_call.cc
  ops/token_stats.cc
  ops/view.cc)
target_compile_features(samedice PUBLIC cxx_std_20)
target_include_directories(samedice
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(samedice PRIVATE OpenMP::OpenMP_CXX Threads::Threads)
# Nothing here reads errno or the floating-point flags, and these let loops vectorise.
target_compile_options(samedice PRIVATE -fno-math-errno -fno-trapping-math)
# The compiler vectorises the distributions' scalar definitions.
set_source_files_properties(cpu/simd/random.cc PROPERTIES
  COMPILE_OPTIONS "-fopenmp-simd;-fno-math-errno;-fno-trapping-math")
# Lets the library inline its own exported functions, which is much of a small call's time.
target_compile_options(samedice PRIVATE -fno-semantic-interposition)
if(SAMEDICE_SHARED)
  target_link_options(samedice PRIVATE LINKER:-Bsymbolic-functions)
endif()
set_source_files_properties(ops/info.cc PROPERTIES
  COMPILE_DEFINITIONS SAMEDICE_VERSION="${PROJECT_VERSION}")
# Option structs grow between minor versions, so each has its own binary interface.
set_target_properties(samedice PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

include(${PROJECT_SOURCE_DIR}/cmake/simd.cmake)
samedice_add_simd(samedice
  cpu/simd/dropout.cc
  cpu/simd/philox.cc
  cpu/simd/random.cc
  cpu/simd/softmax.cc
  cpu/simd/softmax_panel.cc)

install(TARGETS samedice EXPORT samedice-targets)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/samedice TYPE INCLUDE)
if(NOT SAMEDICE_SHARED)
  set(static_libs " ${OpenMP_CXX_FLAGS}")
endif()
samedice_install_pkg_config(samedice DESCRIPTION "${PROJECT_DESCRIPTION}"
  CFLAGS "-I\${includedir}" LIBS "-L\${libdir} -Wl,-rpath,\${libdir} -lsamedice${static_libs}")

find_package(benchmark REQUIRED)
find_path(SAMEDICE_RANDOM123_DIR Random123/philox.h REQUIRED)

add_executable(samedice_bench
  harness.cc
  tensors.cc
  philox_bench.cc
  dropout_bench.cc
  cross_entropy_bench.cc)
target_include_directories(samedice_bench SYSTEM PRIVATE ${SAMEDICE_RANDOM123_DIR})
target_link_libraries(samedice_bench PRIVATE samedice::samedice benchmark::benchmark)
if(NOT CMAKE_CROSSCOMPILING)
  # The peer gets all that this CPU has.
  set_source_files_properties(philox_bench.cc PROPERTIES COMPILE_OPTIONS "-march=native;-fno-tree-vectorize")
endif()

target_sources(samedice_bench PRIVATE random_bench.cc)

if(SAMEDICE_COMPAT)
  target_sources(samedice_bench PRIVATE acl_bench.cc)
  target_link_libraries(samedice_bench PRIVATE samedice::acl)
endif()

if(SAMEDICE_COMPAT)
  target_sources(samedice_bench PRIVATE cudnn_bench.cc)
  target_link_libraries(samedice_bench PRIVATE samedice::cudnn)
endif()

if(SAMEDICE_COMPAT)
  target_sources(samedice_bench PRIVATE ascendc_bench.cc)
  target_link_libraries(samedice_bench PRIVATE samedice::ascendc)
endif()

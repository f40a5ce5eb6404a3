# cuDNN's dropout, built twice: for a CPU, over the stand-in for the CUDA runtime under runtime/, and
# for a GPU, over NVIDIA's. Each build installs into a folder shaped like a CUDA toolkit.

# The library is libsamedice_<name>, so that the loader never takes it for NVIDIA's or the
# reverse. A link called lib<LINK>.so lets -l<LINK> find it.
function(samedice_add_cuda_library name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "LINK;ROOT;HEADERS" "SOURCES")
  set(root ${CMAKE_INSTALL_LIBDIR}/samedice/${ARG_ROOT})
  set(target samedice_${name})
  add_library(${target} SHARED ${ARG_SOURCES})
  add_library(samedice::${name} ALIAS ${target})
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/${ARG_HEADERS}>
    PRIVATE ${PROJECT_SOURCE_DIR}/compat)
  if(name STREQUAL "cudnn_gpu")
    # Not as a system folder, which would come after the toolkit's and so lose to its cudnn.h.
    target_compile_options(${target} INTERFACE
      $<INSTALL_INTERFACE:-I$<INSTALL_PREFIX>/${root}/include>)
  else()
    target_include_directories(${target} INTERFACE $<INSTALL_INTERFACE:${root}/include>)
  endif()
  target_link_libraries(${target} PRIVATE samedice::samedice)
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} SOVERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH "$ORIGIN;$ORIGIN/../../.."
    LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

  set(link ${CMAKE_CURRENT_BINARY_DIR}/lib${name}.so)
  file(CREATE_LINK lib${target}.so ${link} SYMBOLIC)
  install(TARGETS ${target} ${in_package} DESTINATION ${root}/lib64)
  install(FILES ${link} DESTINATION ${root}/lib64 RENAME lib${ARG_LINK}.so)
  install(DIRECTORY ${ARG_HEADERS} DESTINATION ${root})
endfunction()

samedice_add_cuda_library(cudart LINK cudart ROOT cudnn HEADERS runtime/include SOURCES
  runtime/src/device.cc
  runtime/src/errors.cc
  runtime/src/graphs.cc
  runtime/src/half.cc
  runtime/src/memory.cc
  runtime/src/streams.cc)

set(sources
  src/dropout.cc
  src/dropout_descriptor.cc
  src/handle.cc
  src/history.cc
  src/operands.cc
  src/status.cc
  src/tensor_descriptor.cc)
samedice_add_cuda_library(cudnn LINK cudnn ROOT cudnn HEADERS include
                          SOURCES ${sources} src/stand_in_device.cc src/stand_in_states.cc)
target_link_libraries(samedice_cudnn PUBLIC samedice::cudart)

set(folder "\${libdir}/samedice/cudnn")
samedice_install_pkg_config(samedice-cudnn
  DESCRIPTION "cuDNN's dropout and a stand-in for the CUDA runtime, on the CPU"
  CFLAGS "-I${folder}/include"
  LIBS "-L${folder}/lib64 -Wl,-rpath,${folder}/lib64 -lsamedice_cudnn -lsamedice_cudart")

# The tests build these for the simulated GPU too.
list(APPEND sources src/gpu_device.cc src/gpu_states.cc)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_property(GLOBAL PROPERTY SAMEDICE_CUDNN_GPU_SOURCES ${sources})
if(NOT SAMEDICE_HAS_CUDA)
  return()
endif()

samedice_add_cuda_library(cudnn_gpu LINK cudnn ROOT cudnn-gpu HEADERS include SOURCES ${sources})
# A private runtime: streams and memory are the driver's, so a program may link any other.
target_link_libraries(samedice_cudnn_gpu PRIVATE CUDA::cudart_static)

# nvcc takes no -Wl.
set(folder "\${libdir}/samedice/cudnn-gpu")
samedice_install_pkg_config(samedice-cudnn-gpu
  DESCRIPTION "cuDNN's dropout on an NVIDIA GPU, for programs that use the CUDA toolkit"
  CFLAGS "-I${folder}/include"
  LIBS "-L${folder}/lib64 -Xlinker -rpath=${folder}/lib64 -lsamedice_cudnn_gpu")

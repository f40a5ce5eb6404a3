# cuDNN's dropout, and under runtime/ the stand-in for the CUDA runtime that it runs over.
# Both install into one folder shaped like a CUDA toolkit.
set(root ${CMAKE_INSTALL_LIBDIR}/samedice/cudnn)

# The library is libsamedice_<name>, so that the loader never takes it for NVIDIA's or the
# reverse. A link called lib<name>.so lets -l<name> find it.
function(samedice_add_cuda_library name folder)
  set(target samedice_${name})
  add_library(${target} SHARED ${ARGN})
  add_library(samedice::${name} ALIAS ${target})
  target_include_directories(${target}
    PUBLIC $<BUILD_INTERFACE:${folder}/include> $<INSTALL_INTERFACE:${root}/include>
    PRIVATE ${PROJECT_SOURCE_DIR}/compat)
  target_link_libraries(${target} PRIVATE samedice::samedice)
  target_link_options(${target} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} SOVERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH "$ORIGIN;$ORIGIN/../../.."
    LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

  set(link ${CMAKE_CURRENT_BINARY_DIR}/lib${name}.so)
  file(CREATE_LINK lib${target}.so ${link} SYMBOLIC)
  install(TARGETS ${target} EXPORT samedice-targets DESTINATION ${root}/lib64)
  install(FILES ${link} DESTINATION ${root}/lib64)
  install(DIRECTORY ${folder}/include DESTINATION ${root})
endfunction()

samedice_add_cuda_library(cudart ${CMAKE_CURRENT_SOURCE_DIR}/runtime
  runtime/src/device.cc
  runtime/src/errors.cc
  runtime/src/graphs.cc
  runtime/src/half.cc
  runtime/src/memory.cc
  runtime/src/streams.cc)

samedice_add_cuda_library(cudnn ${CMAKE_CURRENT_SOURCE_DIR}
  src/dropout.cc
  src/dropout_descriptor.cc
  src/handle.cc
  src/history.cc
  src/operands.cc
  src/stand_in_device.cc
  src/states.cc
  src/status.cc
  src/tensor_descriptor.cc)
target_link_libraries(samedice_cudnn PUBLIC samedice::cudart)

set(folder "\${libdir}/samedice/cudnn")
samedice_install_pkg_config(samedice-cudnn
  DESCRIPTION "cuDNN's dropout and a stand-in for the CUDA runtime, on the CPU"
  CFLAGS "-I${folder}/include"
  LIBS "-L${folder}/lib64 -Wl,-rpath,${folder}/lib64 -lsamedice_cudnn -lsamedice_cudart")

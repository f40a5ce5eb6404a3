# The ACL runtime and the aclnn operators, installed as a folder shaped like the vendor's toolkit.
set(root ${CMAKE_INSTALL_LIBDIR}/samedice/acl)

# All but the calls of the CUDA runtime, of which the tests have a second build.
add_library(samedice_acl_common OBJECT
  src/context.cc
  src/cross_entropy.cc
  src/descriptors.cc
  src/device.cc
  src/device_memory.cc
  src/dropout.cc
  src/event.cc
  src/executor.cc
  src/gpu.cc
  src/operand.cc
  src/queue.cc
  src/status.cc
  src/stream.cc)
target_include_directories(samedice_acl_common
  PRIVATE include ${PROJECT_SOURCE_DIR}/compat ${PROJECT_SOURCE_DIR}/include)

add_library(samedice_acl SHARED $<TARGET_OBJECTS:samedice_acl_common>)
add_library(samedice::acl ALIAS samedice_acl)
target_include_directories(samedice_acl
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${root}/include>
  PRIVATE ${PROJECT_SOURCE_DIR}/compat)
target_link_libraries(samedice_acl PRIVATE samedice::samedice Threads::Threads)
if(SAMEDICE_HAS_CUDA)
  target_sources(samedice_acl PRIVATE src/gpu_cuda.cc)
  target_link_libraries(samedice_acl PRIVATE CUDA::cudart_static)
else()
  target_sources(samedice_acl PRIVATE src/gpu_absent.cc)
endif()
# nodelete: the threads of live streams must keep their code after a dlclose.
target_link_options(samedice_acl PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
set_target_properties(samedice_acl PROPERTIES
  EXPORT_NAME acl OUTPUT_NAME ascendcl INSTALL_RPATH "$ORIGIN/../../.."
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS samedice_acl ${in_package} DESTINATION ${root}/lib64)
install(DIRECTORY include DESTINATION ${root})

# The vendor's other libraries are links to this one, so that any of them, linked or opened at run
# time, gives every function and the same handles.
foreach(name IN ITEMS nnopbase opapi opapi_math opapi_nn)
  set(link ${CMAKE_CURRENT_BINARY_DIR}/lib${name}.so)
  file(CREATE_LINK libascendcl.so ${link} SYMBOLIC)
  install(FILES ${link} DESTINATION ${root}/lib64)
endforeach()

set(folder "\${libdir}/samedice/acl")
samedice_install_pkg_config(samedice-acl
  DESCRIPTION "The ACL runtime and aclnn dropout and cross-entropy, on a CPU or an NVIDIA GPU"
  CFLAGS "-I${folder}/include"
  LIBS "-L${folder}/lib64 -Wl,-rpath,${folder}/lib64 -lascendcl -lnnopbase -lopapi")

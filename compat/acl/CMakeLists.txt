# The ACL runtime and the aclnn operators, installed as a folder shaped like the vendor's toolkit.
set(root ${CMAKE_INSTALL_LIBDIR}/samedice/acl)

add_library(samedice_acl SHARED
  src/cross_entropy.cc
  src/descriptors.cc
  src/device.cc
  src/device_memory.cc
  src/dropout.cc
  src/event.cc
  src/executor.cc
  src/operand.cc
  src/queue.cc
  src/status.cc
  src/stream.cc)
add_library(samedice::acl ALIAS samedice_acl)
target_include_directories(samedice_acl
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${root}/include>
  PRIVATE ${PROJECT_SOURCE_DIR}/compat)
find_package(Threads REQUIRED)
target_link_libraries(samedice_acl PRIVATE samedice::samedice Threads::Threads)
# nodelete: the threads of live streams must keep their code after a dlclose.
target_link_options(samedice_acl PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
set_target_properties(samedice_acl PROPERTIES
  EXPORT_NAME acl OUTPUT_NAME ascendcl INSTALL_RPATH "$ORIGIN/../../.."
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS samedice_acl EXPORT samedice-targets DESTINATION ${root}/lib64)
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
  DESCRIPTION "The ACL runtime and aclnn dropout and cross-entropy, on the CPU"
  CFLAGS "-I${folder}/include"
  LIBS "-L${folder}/lib64 -Wl,-rpath,${folder}/lib64 -lascendcl -lnnopbase -lopapi")

set(root ${CMAKE_INSTALL_LIBDIR}/samedice/ascendc)
find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(samedice_ascendc SHARED
  src/buffer.cc
  src/fault.cc
  src/launch.cc
  src/philox_random.cc
  src/pipe.cc
  src/tensor.cc)
add_library(samedice::ascendc ALIAS samedice_ascendc)
target_include_directories(samedice_ascendc
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${root}/include>
  PRIVATE ${PROJECT_SOURCE_DIR}/compat)
target_link_libraries(samedice_ascendc PRIVATE samedice::samedice OpenMP::OpenMP_CXX
                                               ${CMAKE_DL_LIBS})
target_link_options(samedice_ascendc PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# The header's templates share structs with the library, so each minor version has its own.
set_target_properties(samedice_ascendc PROPERTIES
  EXPORT_NAME ascendc SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  INSTALL_RPATH "$ORIGIN/../../.." LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

install(TARGETS samedice_ascendc ${in_package} DESTINATION ${root}/lib64)
install(DIRECTORY include DESTINATION ${root})
set(folder "\${libdir}/samedice/ascendc")
samedice_install_pkg_config(samedice-ascendc
  DESCRIPTION "AscendC's PhiloxRandom and the kernel surface around it, on the CPU"
  CFLAGS "-I${folder}/include"
  LIBS "-L${folder}/lib64 -Wl,-rpath,${folder}/lib64 -lsamedice_ascendc")

# The package config and pkg-config files. A library joins the package with
# install(TARGETS ... EXPORT samedice-targets) and samedice_install_pkg_config().
include(CMakePackageConfigHelpers)

# samedice_install_pkg_config(<name> DESCRIPTION <text> CFLAGS <flags> LIBS <flags> [REQUIRES <names>])
# Flags may use \${prefix}, \${libdir} and \${includedir}.
function(samedice_install_pkg_config name)
  cmake_parse_arguments(PC "" "DESCRIPTION;CFLAGS;LIBS;REQUIRES" "" ${ARGN})
  # Relative to the file itself, so that an installed tree can be moved.
  file(RELATIVE_PATH PC_PREFIX ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  file(RELATIVE_PATH PC_INCLUDEDIR ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  file(RELATIVE_PATH PC_LIBDIR ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
  string(REGEX REPLACE "/$" "" PC_PREFIX ${PC_PREFIX})
  configure_file(${PROJECT_SOURCE_DIR}/cmake/package.pc.in ${PROJECT_BINARY_DIR}/${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/samedice)
configure_package_config_file(cmake/samedice-config.cmake.in samedice-config.cmake
                              INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(samedice-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/samedice-config.cmake
              ${PROJECT_BINARY_DIR}/samedice-config-version.cmake DESTINATION ${package_dir})
install(EXPORT samedice-targets NAMESPACE samedice:: DESTINATION ${package_dir})
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})

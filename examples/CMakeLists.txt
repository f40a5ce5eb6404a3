add_executable(first_program first_program.cc)
target_link_libraries(first_program PRIVATE samedice::samedice)

add_subdirectory(language_model)

if(SAMEDICE_COMPAT)
  add_subdirectory(acl)
  add_subdirectory(ascendc)
  add_subdirectory(cudnn)
endif()

if(TARGET PkgConfig::OpenBLAS)
  add_executable(example_linear_cross_entropy linear_cross_entropy.cc)
  target_link_libraries(example_linear_cross_entropy PRIVATE samedice::samedice PkgConfig::OpenBLAS)
  if(SAMEDICE_TESTS)
    add_test(NAME example_linear_cross_entropy COMMAND example_linear_cross_entropy)
  endif()
endif()

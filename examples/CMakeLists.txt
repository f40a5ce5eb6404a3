add_executable(first_program first_program.cc)
target_link_libraries(first_program PRIVATE samedice::samedice)

add_subdirectory(language_model)

if(SAMEDICE_COMPAT)
  add_subdirectory(acl)
  add_subdirectory(ascendc)
  add_subdirectory(cudnn)
endif()


if(SAMEDICE_COMPAT)
  add_subdirectory(acl)
endif()

if(SAMEDICE_COMPAT)
  add_subdirectory(cudnn)
endif()

if(SAMEDICE_COMPAT)
  add_subdirectory(ascendc)
endif()

# The layers. Each has its own include folder and library, and uses the public API alone.

# Layers that are not installed must not be named in the installed package.
set(in_package "")
if(SAMEDICE_COMPAT)
  set(in_package EXPORT samedice-targets)
endif()

add_subdirectory(acl)
add_subdirectory(cudnn)
add_subdirectory(ascendc)

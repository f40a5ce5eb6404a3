# The extension module once more, from the same objects, with its kernels on the simulated GPU.
add_library(core_simt MODULE $<TARGET_OBJECTS:_core>)
target_link_libraries(core_simt PRIVATE nanobind-static samedice_simt)
# No one installs this build, and the bindings compile much faster so.
if(SAMEDICE_GPU_CHECK)
  target_compile_options(_core PRIVATE -O0)
  target_compile_options(nanobind-static PRIVATE -O0)
endif()

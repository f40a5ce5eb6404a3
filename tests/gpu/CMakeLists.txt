# The extension module once more, from the same objects, with its kernels on the simulated GPU.
add_library(core_simt MODULE $<TARGET_OBJECTS:_core>)
target_link_libraries(core_simt PRIVATE nanobind-static samedice_simt)

# The extension module samedice._core. It does not link to PyTorch or NumPy.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# STABLE_ABI applies where pip builds for Python 3.12 or later.
nanobind_add_module(_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
  array.cc
  cross_entropy.cc
  divergence.cc
  dropout.cc
  identify.cc
  info.cc
  module.cc
  on_cuda.cc
  huge_pages.cc
  philox.cc
  profile.cc
  row_summary.cc
  softmax_dropout.cc
  random.cc
)
target_link_libraries(_core PRIVATE samedice::samedice)
# Keeps the library's symbols private, so that another copy in the process cannot capture them.
target_link_options(_core PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--exclude-libs,ALL>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # These leave no call into libgomp, and the linker then drops it.
  target_sources(_core PRIVATE libgomp.cc)
  target_link_libraries(_core PRIVATE ${CMAKE_DL_LIBS})
  target_link_options(_core PRIVATE LINKER:--as-needed)
endif()
install(TARGETS _core LIBRARY DESTINATION samedice COMPONENT python EXCLUDE_FROM_ALL)
if(SKBUILD_METADATA_DIR)
  # nanobind is linked in, and asks that its notice go with the binary.
  file(GLOB notice ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/LICENSE)
  install(FILES ${notice} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/nanobind COMPONENT python
          EXCLUDE_FROM_ALL)
endif()

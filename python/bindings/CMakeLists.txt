# The extension module samedice._core. It does not link to PyTorch or NumPy.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS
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
install(TARGETS _core LIBRARY DESTINATION samedice COMPONENT python EXCLUDE_FROM_ALL)

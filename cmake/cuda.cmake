# Finds nvcc, and sets SAMEDICE_HAS_CUDA. CMake's CUDA language is not used: every project that adds
# this one as a subdirectory would have to enable it too.
set(SAMEDICE_CUDA_ARCHITECTURES "80;90" CACHE STRING
    "Compute capabilities to build for, ascending; the last one's PTX serves newer GPUs")
set(SAMEDICE_HAS_CUDA OFF)
set(samedice_nvcc_flags -std=c++20 -ccbin ${CMAKE_CXX_COMPILER})

if(SAMEDICE_CUDA AND NOT CMAKE_CROSSCOMPILING)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(SAMEDICE_CUDA AND CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
  # nvcc refuses host compilers that are newer than it knows, which must not cost the CPU build.
  file(WRITE ${PROJECT_BINARY_DIR}/nvcc_probe.cu "")
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${samedice_nvcc_flags} -E nvcc_probe.cu
                  WORKING_DIRECTORY ${PROJECT_BINARY_DIR} RESULT_VARIABLE failed OUTPUT_QUIET
                  ERROR_VARIABLE complaint)
  if(failed)
    message(WARNING "The CUDA back end is left out, because nvcc says:\n${complaint}")
  else()
    set(SAMEDICE_HAS_CUDA ON)
  endif()
endif()

# samedice_compile_kernels(<variable> <file.cu>...) sets the variable to the object files.
function(samedice_compile_kernels result)
  # A fused multiply-add that the source did not ask for would change the portable bits. The PTX
  # is left uncompressed so that a test can read it.
  set(flags ${samedice_nvcc_flags} -O2 --expt-relaxed-constexpr --fmad=false --no-compress
      -Xcompiler=-fPIC,-fvisibility=hidden,-fvisibility-inlines-hidden,-ffp-contract=off
      -I${PROJECT_SOURCE_DIR}/include -I${PROJECT_SOURCE_DIR}/src)
  foreach(architecture IN LISTS SAMEDICE_CUDA_ARCHITECTURES)
    list(APPEND flags -gencode=arch=compute_${architecture},code=sm_${architecture})
  endforeach()
  list(GET SAMEDICE_CUDA_ARCHITECTURES -1 newest)
  list(APPEND flags -gencode=arch=compute_${newest},code=compute_${newest})
  if(SAMEDICE_WERROR)
    list(APPEND flags -Werror=all-warnings
         -Xptxas=--warn-on-spills,--warn-on-local-memory-usage,--warning-as-error)
  endif()

  set(objects "")
  foreach(source IN LISTS ARGN)
    get_filename_component(name ${source} NAME)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d VERBATIM
      COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CUDAToolkit_NVCC_EXECUTABLE} ${flags}
              -MD -MF ${object}.d -c ${source} -o ${object}
      COMMENT "Building CUDA object ${name}.o")
    list(APPEND objects ${object})
  endforeach()
  set(${result} ${objects} PARENT_SCOPE)
endfunction()

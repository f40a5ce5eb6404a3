# Installs the layer's build for a GPU, moves it, and builds a program there as CUDA source: with nvcc
# and pkg-config, and with the host's compiler and find_package. The toolkit may have a cudnn.h of
# its own, which must lose. Each program runs up to the missing GPU.
cmake_minimum_required(VERSION 3.21)

function(run)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  set(output "${output}" PARENT_SCOPE)
endfunction()

function(check PROGRAM)
  include(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../compat/check_output.cmake)
endfunction()

set(scratch ${BUILD}/tests/cudnn/gpu_installed)
file(REMOVE_RECURSE ${scratch})
run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${scratch}/first)
file(RENAME ${scratch}/first ${scratch}/moved)

set(ENV{PKG_CONFIG_PATH} ${scratch}/moved/${LIBDIR}/pkgconfig)
run(pkg-config --cflags --libs samedice-cudnn-gpu)
separate_arguments(flags UNIX_COMMAND "${output}")
list(TRANSFORM flags REPLACE "^-lsamedice_cudnn_gpu$" -lcudnn)  # the link must lead there too
run(${NVCC} -ccbin ${CXX} -x cu ${SOURCE} ${flags} -o ${scratch}/by_nvcc)
check(${scratch}/by_nvcc)

file(WRITE ${scratch}/user/CMakeLists.txt "
cmake_minimum_required(VERSION 3.21)
project(user LANGUAGES CXX)
find_package(CUDAToolkit REQUIRED)
find_package(samedice REQUIRED)
add_executable(by_cmake ${SOURCE})
target_link_libraries(by_cmake PRIVATE CUDA::cudart samedice::cudnn_gpu)")
run(${CMAKE_COMMAND} -S ${scratch}/user -B ${scratch}/user -DCMAKE_CXX_COMPILER=${CXX}
    -DCMAKE_PREFIX_PATH=${scratch}/moved -DCUDAToolkit_NVCC_EXECUTABLE=${NVCC})
run(${CMAKE_COMMAND} --build ${scratch}/user)
check(${scratch}/user/by_cmake)

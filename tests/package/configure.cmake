# What configuring decides, in a user's project that fetches this one. Nothing is compiled: the
# checks read the commands that Ninja would run. The scratch folder stays after a failure.
cmake_minimum_required(VERSION 3.21)
include(${CMAKE_CURRENT_LIST_DIR}/scratch.cmake)

file(WRITE ${scratch}/app.cc "")
file(WRITE ${scratch}/CMakeLists.txt "cmake_minimum_required(VERSION 3.21)
project(user LANGUAGES CXX)
include(FetchContent)
FetchContent_Declare(samedice SOURCE_DIR \"${ROOT}\")
FetchContent_MakeAvailable(samedice)
add_executable(app app.cc)
target_link_libraries(app samedice::samedice)
add_executable(port EXCLUDE_FROM_ALL app.cc)
target_link_libraries(port samedice::acl samedice::ascendc samedice::cudnn)")
set(configure ${CMAKE_COMMAND} -E env --unset=CMAKE_BUILD_TYPE --unset=CXXFLAGS
    ${CMAKE_COMMAND} -S . -B build -G Ninja --no-warn-unused-cli
    -DCMAKE_CXX_COMPILER=${CXX} -DSAMEDICE_CUDA=OFF)
set(commands ninja -C build -t commands)
set(installs cat build/_deps/samedice-build/cmake_install.cmake)
set(exports find build -name samedice-targets.cmake -exec cat {} +)

# ---- Highway: an installed one that is too old counts as none

run(${CMAKE_CURRENT_LIST_DIR}/highway_archive.sh ${HIGHWAY} good.tar.gz)
set(hash ${output})
file(WRITE ${scratch}/old/hwy/highway.h "#define HWY_MAJOR 1\n#define HWY_MINOR 0\n#define HWY_PATCH 2\n")
set(fetch ${configure} -DSAMEDICE_HIGHWAY_DIR=${scratch}/old)
set(url -DSAMEDICE_HIGHWAY_URL=file://${scratch})
set(advice "libhwy-dev.*SAMEDICE_SIMD=OFF")

expect_failure("absent.tar.gz failed.*${advice}" ${fetch} ${url}/absent.tar.gz)
expect_failure("has the SHA-256 ${hash}, not.*${advice}" ${fetch} ${url}/good.tar.gz)
expect_failure("has no hwy/highway.h.*${advice}" ${configure} -DSAMEDICE_HIGHWAY_DIR=${scratch})
run(${fetch} ${url}/absent.tar.gz -DSAMEDICE_SIMD=OFF)
expect_no("cpu/simd/" ${commands} app)

run(${fetch} ${url}/good.tar.gz -DSAMEDICE_HIGHWAY_SHA256=${hash} -DSAMEDICE_SIMD=ON)
expect("cpu/simd/" ${commands} app)
run(diff -r ${HIGHWAY}/hwy/ build/_deps/samedice-build/highway/hwy/)
file(REMOVE ${scratch}/good.tar.gz)
run(${configure})

# ---- The vendor layers are built when they are linked, and installed when they are asked for

expect_no("compat/" ${commands})
expect("libascendcl" ${commands} port)
expect_no("compat/" ${installs})
expect_no("samedice::acl" ${exports})

# ---- With no build type, our files are optimised and the user's are left alone

run(${commands} app)
string(REGEX MATCHALL "[^\n]* -c [^\n]*" compiles "${output}")
list(FILTER compiles EXCLUDE REGEX " -O3 ")
if(NOT compiles MATCHES "^[^;]*/app.cc$")
  message(FATAL_ERROR "Only app.cc should be left unoptimised, not: ${compiles}")
endif()
if(EXISTS ${scratch}/build/compile_commands.json)
  message(FATAL_ERROR "The user's build has a compile_commands.json that it did not ask for")
endif()

run(${configure} -DSAMEDICE_COMPAT=ON -DCMAKE_BUILD_TYPE=Debug)
expect("compat/" ${commands})
expect("compat/" ${installs})
expect("samedice::acl" ${exports})
expect_no(" -O3 " ${commands})
file(REMOVE_RECURSE ${scratch})

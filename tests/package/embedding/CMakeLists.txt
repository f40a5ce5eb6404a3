# A user's project that holds samedice's source. `make test-clang` builds it, with samedice's tests.
cmake_minimum_required(VERSION 3.21)
project(user LANGUAGES CXX)
enable_testing()

# None of these may reach samedice's results. Linking with the first flushes subnormal numbers.
add_compile_options(-ffast-math -ffp-contract=fast)
add_link_options(-ffast-math)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)
add_subdirectory(${root} samedice)

file(GLOB sources ${root}/examples/language_model/*.cc)
add_executable(app ${sources})
target_include_directories(app PRIVATE ${root}/benchmarks)
target_compile_options(app PRIVATE -O2)
target_link_libraries(app PRIVATE samedice::samedice)

add_test(NAME app COMMAND app ${root}/LICENSE)
set_tests_properties(app PROPERTIES LABELS core PASS_REGULAR_EXPRESSION
                     "fell from 5\\.5[0-9]+ to [01]\\..*with its gradient")

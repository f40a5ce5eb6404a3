# A user's project, built against an installed samedice by check.cmake.
cmake_minimum_required(VERSION 3.21)
project(user LANGUAGES CXX)

find_package(samedice 0.1 REQUIRED)
add_executable(first_program ${EXAMPLES}/first_program.cc)
target_link_libraries(first_program PRIVATE samedice::samedice)

if(LAYERS)
  foreach(example acl/training_step ascendc/uniform cudnn/dropout)
    cmake_path(GET example PARENT_PATH layer)
    add_executable(${layer} ${EXAMPLES}/${example}.cc)
    target_link_libraries(${layer} PRIVATE samedice::${layer})
  endforeach()
endif()

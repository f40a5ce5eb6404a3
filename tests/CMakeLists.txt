add_library(test_support STATIC
  support/expect.cc
  support/loss_case.cc
  support/reference_dropout.cc
  support/reference_loss.cc
  support/reference_random.cc
  support/tensor.cc)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test_support PUBLIC GTest::gtest)
target_compile_options(test_support PRIVATE -O2)
samedice_leave_unsanitized(test_support)

if(SAMEDICE_SIMT)
  add_subdirectory(simt)
  if(SAMEDICE_PYTHON)
    add_subdirectory(gpu)
  endif()
endif()
add_subdirectory(conformance)
if(SAMEDICE_COMPAT)
  add_subdirectory(acl)
  add_subdirectory(cudnn)
endif()
if(SAMEDICE_HAS_CUDA)
  add_subdirectory(ptx)
endif()
if(NOT SAMEDICE_TESTS)
  return()
endif()

foreach(name IN ITEMS
    cross_entropy_cpu
    dropout_cpu
    dtype
    info
    philox_cpu
    profile
    random_cpu
    view)
  samedice_add_test(${name}_test SOURCES ${name}_test.cc LIBRARIES test_support LABELS core)
  if(name MATCHES "_cpu|info|profile")
    samedice_leave_unsanitized(${name}_test)
  endif()
endforeach()
samedice_add_test(exact_arithmetic_test SOURCES exact_arithmetic_test.cc
                  LIBRARIES test_support OpenMP::OpenMP_CXX LABELS core)
samedice_leave_unsanitized(exact_arithmetic_test)
# The words at which a distribution could go wrong are too rare to reach through a seed.
samedice_add_test(random_math_test SOURCES random_math_test.cc LABELS core)
target_include_directories(random_math_test PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(info_test PRIVATE SAMEDICE_EXPECT_SIMD=$<BOOL:${SAMEDICE_SIMD}>
                                             SAMEDICE_EXPECT_CUDA=$<BOOL:${SAMEDICE_HAS_CUDA}>
                                             SAMEDICE_EXPECT_VERSION="${PROJECT_VERSION}")
target_link_libraries(info_test PRIVATE OpenMP::OpenMP_CXX)

get_property(simd_objects GLOBAL PROPERTY SAMEDICE_SIMD_OBJECTS)
foreach(objects IN LISTS simd_objects)
  add_test(NAME simd_symbols_${objects}
           COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=$<TARGET_OBJECTS:${objects}>"
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/simd_symbols.cmake)
  set_tests_properties(simd_symbols_${objects} PROPERTIES LABELS core)
endforeach()

# A user's plain command line has no sanitizer or emulator.
if(PROJECT_IS_TOP_LEVEL AND NOT SAMEDICE_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  set(examples "acl/training_step.cc$<SEMICOLON>ascendc/uniform.cc$<SEMICOLON>cudnn/dropout.cc")
  add_test(NAME package
           COMMAND ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DCXX=${CMAKE_CXX_COMPILER}
                   -DLIBDIR=${CMAKE_INSTALL_LIBDIR} -DROOT=${PROJECT_SOURCE_DIR}
                   -DCUDA=${SAMEDICE_HAS_CUDA} -DLAYERS=$<$<BOOL:${SAMEDICE_COMPAT}>:${examples}>
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/package/check.cmake)
  if(simd_objects)
    add_test(NAME package_configure
             COMMAND ${CMAKE_COMMAND} -DCXX=${CMAKE_CXX_COMPILER} -DROOT=${PROJECT_SOURCE_DIR}
                     -DHIGHWAY=${PROJECT_BINARY_DIR}/highway
                     -P ${CMAKE_CURRENT_SOURCE_DIR}/package/configure.cmake)
  endif()
endif()

if(SAMEDICE_COMPAT)
  add_subdirectory(abuse)
  add_subdirectory(ascendc)
endif()

if(SAMEDICE_COMPAT AND TARGET PkgConfig::OpenBLAS AND NOT SAMEDICE_SANITIZE)
  add_subdirectory(docs)
endif()

if(PROJECT_IS_TOP_LEVEL AND SAMEDICE_SHARED AND NOT SAMEDICE_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_subdirectory(frozen)
endif()

# The fuzz targets find little without a sanitizer.
if(SAMEDICE_SANITIZE)
  add_subdirectory(fuzz)
endif()

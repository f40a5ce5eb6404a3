include(${CMAKE_CURRENT_LIST_DIR}/highway.cmake)

# samedice_add_simd(<library> <source>...)
# Compiles the sources once for each instruction set of the target architecture, with its settings.
# Sets SAMEDICE_SIMD_OBJECTS, a global property, to the object libraries.
function(samedice_add_simd library)
  if(NOT SAMEDICE_SIMD)
    return()
  endif()
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
    set(isas avx2 avx512)
    set(family SAMEDICE_SIMD_X86)
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    set(isas neon)
    set(family SAMEDICE_SIMD_NEON)
  else()
    return()
  endif()
  set(avx2_flags -march=x86-64-v3 -mno-avx512f)
  set(avx512_flags -march=x86-64-v4)
  # Highway 1.0.3 marks its functions +crypto. The kernels use none of those instructions.
  set(neon_flags -march=armv8-a+crypto)

  samedice_find_highway(highway)
  # Only hwy/ is exposed: its parent may be /usr/include, which would mislead a cross-compiler.
  set(headers ${PROJECT_BINARY_DIR}/highway)
  file(MAKE_DIRECTORY ${headers})
  file(CREATE_LINK ${highway}/hwy ${headers}/hwy SYMBOLIC)

  target_compile_definitions(${library} PRIVATE ${family})
  foreach(isa IN LISTS isas)
    set(objects ${library}_${isa})
    add_library(${objects} OBJECT ${ARGN})
    target_include_directories(${objects} PRIVATE $<TARGET_PROPERTY:${library},INCLUDE_DIRECTORIES>)
    target_include_directories(${objects} SYSTEM PRIVATE ${headers})
    target_compile_definitions(${objects} PRIVATE
      ${family} SAMEDICE_SIMD_ISA=${isa} HWY_COMPILE_ONLY_STATIC HWY_DISABLE_PCLMUL_AES NDEBUG)
    # Optimised in every build type, so that no inline function is emitted with these flags.
    target_compile_options(${objects} PRIVATE ${${isa}_flags} -O2 -fno-strict-aliasing)
    if(SAMEDICE_SANITIZE)
      # These checks apply to every inlined vector temporary, and make a file take minutes.
      target_compile_options(${objects} PRIVATE -fno-sanitize-address-use-after-scope
                             -fno-sanitize=alignment,null,object-size,pointer-overflow,vptr)
    endif()
    set_property(GLOBAL APPEND PROPERTY SAMEDICE_SIMD_OBJECTS ${objects})
  endforeach()
endfunction()

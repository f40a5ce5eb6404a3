# Compiler settings for every target in this tree.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

# Arithmetic that the source did not ask for would make bits differ between machines. These come
# after the flags of a parent project and of CXXFLAGS, and so overrule them. SHELL: keeps CMake from
# dropping one that the parent has too.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(exact "-fno-fast-math -fno-unsafe-math-optimizations -fno-finite-math-only")
  string(APPEND exact " -fno-associative-math -fno-reciprocal-math -fsigned-zeros -ffp-contract=off")
  string(APPEND exact " -fno-single-precision-constant")
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
    string(APPEND exact " -mfpmath=sse")
  endif()
else()
  # Clang's one flag undoes them all. It warns unless contraction is off before it.
  set(exact "-ffp-contract=off -fno-fast-math -ffp-contract=off")
endif()
add_compile_options(-Wall -Wextra "SHELL:${exact}")
if(SAMEDICE_WERROR)
  add_compile_options(-Werror)
endif()
if(SAMEDICE_SANITIZE)
  set(SAMEDICE_SANITIZER_OPTIONS
      "SHELL:-O1 -g1 -fsanitize=${SAMEDICE_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer")
  add_compile_options(${SAMEDICE_SANITIZER_OPTIONS})
  add_link_options(-fsanitize=${SAMEDICE_SANITIZE})
  if(CMAKE_CXX_COMPILER_ID MATCHES "Clang")
    # An instrumented loop cannot be vectorised, and clang warns of each one that asks to be.
    add_compile_options(-Wno-pass-failed)
  endif()
endif()

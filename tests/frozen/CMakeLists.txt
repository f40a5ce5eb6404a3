# What each shared library exports. tests/python/test_frozen.py checks the other files here.
add_custom_target(freeze_symbols)
foreach(library samedice samedice_acl samedice_ascendc samedice_cudart samedice_cudnn samedice_cudnn_gpu)
  if(TARGET ${library})
    set(arguments -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:${library}>
        -DRECORD=${CMAKE_CURRENT_SOURCE_DIR}/symbols/${library}.txt
        -P ${CMAKE_CURRENT_SOURCE_DIR}/symbols.cmake)
    add_test(NAME frozen_${library} COMMAND ${CMAKE_COMMAND} ${arguments})
    set_tests_properties(frozen_${library} PROPERTIES LABELS frozen)
    add_dependencies(freeze_symbols ${library})
    add_custom_command(TARGET freeze_symbols POST_BUILD COMMAND ${CMAKE_COMMAND} -DWRITE=ON ${arguments})
  endif()
endforeach()

add_executable(language_model main.cc model.cc speed_table.cc)
target_include_directories(language_model PRIVATE ${PROJECT_SOURCE_DIR}/benchmarks)
target_link_libraries(language_model PRIVATE samedice::samedice)
target_compile_options(language_model PRIVATE -fno-math-errno)

# Slowed down by a sanitizer or an emulator, it would take minutes.
if(SAMEDICE_TESTS AND NOT SAMEDICE_SANITIZE AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME demo COMMAND language_model ${PROJECT_SOURCE_DIR}/LICENSE)
  set_tests_properties(demo PROPERTIES LABELS core PASS_REGULAR_EXPRESSION
                       "fell from 5\\.5[0-9]+ to [01]\\..*with its gradient")
  add_test(NAME demo_without_its_file COMMAND language_model no-such-file)
  set_tests_properties(demo_without_its_file PROPERTIES LABELS core PASS_REGULAR_EXPRESSION
                       "cannot read 'no-such-file': No such file")
endif()

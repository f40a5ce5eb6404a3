samedice_add_test(abuse_test SOURCES abuse_test.cc allocator.cc workloads.cc LABELS abuse
                  LIBRARIES samedice::acl samedice::ascendc samedice::cudnn)
set(rounds 30000)
if(SAMEDICE_SANITIZE)
  set(rounds 200)
endif()
target_compile_definitions(abuse_test PRIVATE SAMEDICE_ROUNDS=${rounds})
set_tests_properties(abuse_test PROPERTIES ENVIRONMENT SAMEDICE_QUIET=1)

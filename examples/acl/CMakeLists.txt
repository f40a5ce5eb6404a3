add_executable(acl_training_step training_step.cc)
target_link_libraries(acl_training_step PRIVATE samedice::acl)

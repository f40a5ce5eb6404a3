add_executable(example_cudnn_dropout dropout.cc)
target_link_libraries(example_cudnn_dropout PRIVATE samedice::cudnn)

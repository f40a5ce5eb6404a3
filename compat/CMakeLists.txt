# The layers. Each has its own include folder and library, and uses the public API alone.
add_subdirectory(acl)
add_subdirectory(cudnn)
add_subdirectory(ascendc)

# Cross-builds with Debian's aarch64 compiler, and runs the tests under qemu-user.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
# A named core, because emulating the default one's pointer authentication is slow.
set(CMAKE_CROSSCOMPILING_EMULATOR qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu)
# GCC's notes about a calling convention that changed long ago.
set(CMAKE_CXX_FLAGS_INIT -Wno-psabi)

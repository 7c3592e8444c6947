# A toolchain file: cross-compiles for 64-bit Arm against Debian's multiarch packages. See docs/install.md.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)
set(PKG_CONFIG_EXECUTABLE aarch64-linux-gnu-pkg-config CACHE FILEPATH "pkg-config for the target")
set(MPI_SKIP_COMPILER_WRAPPER ON) # the target's mpicc cannot run here, so MPI is found through pkg-config

# The text that GPUs compile at start-up goes into the binary, as the source file GPU_SOURCES.
file(GLOB_RECURSE gpu_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  runtime/gpu/kernels/*.cl runtime/gpu/kernels/arguments.h runtime/kernels/*.h)
set(GPU_SOURCES ${PROJECT_BINARY_DIR}/generated/gpu_sources.c)
add_custom_command(OUTPUT ${GPU_SOURCES} DEPENDS ${gpu_files} cmake/embed.cmake VERBATIM
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND ${CMAKE_COMMAND} "-DFILES=${gpu_files}" -DOUTPUT=${GPU_SOURCES} -P cmake/embed.cmake)

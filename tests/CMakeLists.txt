pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)

file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.c)
file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_executable(unit_tests ${test_sources} ${support_sources})
target_link_libraries(unit_tests PRIVATE tutti_api PkgConfig::CRITERION)
target_compile_definitions(unit_tests PRIVATE
  TUTTI_SOURCE_DIR="${PROJECT_SOURCE_DIR}" TUTTI_BINARY_DIR="${PROJECT_BINARY_DIR}")
add_dependencies(unit_tests tutti)
target_compile_options(unit_tests PRIVATE -Og) # they take longer to compile than to run

# The kernels' tests alone, which tests/cross runs under qemu.
if(CMAKE_CROSSCOMPILING)
  file(GLOB kernel_test_sources CONFIGURE_DEPENDS runtime/*_test.c)
  add_library(test_support STATIC ${support_sources})
  target_link_libraries(test_support PUBLIC tutti_orchestrator PkgConfig::CRITERION)
  target_compile_definitions(test_support PUBLIC
    TUTTI_SOURCE_DIR="${PROJECT_SOURCE_DIR}" TUTTI_BINARY_DIR="${PROJECT_BINARY_DIR}")
  add_executable(kernel_tests ${kernel_test_sources} programs/emulated/execve.c)
  target_link_libraries(kernel_tests PRIVATE test_support)
endif()

# Programs that tests start under mpirun.
file(GLOB program_sources CONFIGURE_DEPENDS programs/*.c)
foreach(source IN LISTS program_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  if(name MATCHES "^library_")
    target_link_libraries(${name} PRIVATE tutti_shared Threads::Threads m)
  else()
    target_link_libraries(${name} PRIVATE tutti_orchestrator)
  endif()
  add_dependencies(unit_tests ${name})
endforeach()

# The linker sends these calls of tutti's through file_faults/injection.c, which makes them fail.
set(file_calls access close fdatasync flock fopen fstat fsync ftruncate lseek lstat mkdir open opendir pread readdir
  rename rmdir stat truncate unlink write)
list(TRANSFORM file_calls PREPEND LINKER:--wrap=)
add_executable(file_faults_check programs/file_faults/main.c programs/file_faults/injection.c)
target_link_libraries(file_faults_check PRIVATE tutti_api)
target_link_options(file_faults_check PRIVATE ${file_calls})
add_dependencies(unit_tests file_faults_check)

# tests/install runs the examples. Building them here too puts them before the compiler's warnings and the linter.
add_executable(heat_c ${PROJECT_SOURCE_DIR}/examples/heat/heat.c)
target_include_directories(heat_c PRIVATE ${PROJECT_SOURCE_DIR}/orchestrator)
target_link_libraries(heat_c PRIVATE tutti_shared m)
add_executable(infer_c ${PROJECT_SOURCE_DIR}/examples/infer/infer.c)
target_include_directories(infer_c PRIVATE ${PROJECT_SOURCE_DIR}/orchestrator)
target_link_libraries(infer_c PRIVATE tutti_shared)

# Built by hand, since the project's compile options are C's. Without a working mpifort its test fails.
find_program(MPIFORT mpifort)
execute_process(COMMAND ${MPIFORT} --version RESULT_VARIABLE mpifort_status OUTPUT_QUIET ERROR_QUIET)
if(mpifort_status EQUAL 0)
  foreach(name fortran_check fortran_inference_check)
    set(sources ${PROJECT_SOURCE_DIR}/orchestrator/api/tutti.f90 ${CMAKE_CURRENT_SOURCE_DIR}/programs/${name}.f90)
    file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${name}_modules)
    add_custom_command(OUTPUT ${name} DEPENDS ${sources} tutti_shared COMMAND_EXPAND_LISTS
      COMMAND ${MPIFORT} -std=f2018 -O2 -Wall -Wextra -Werror -J ${name}_modules
              $<$<BOOL:${TUTTI_SANITIZE}>:-fsanitize=address,undefined>
              ${sources} $<TARGET_FILE:tutti_shared> -Wl,-rpath,$<TARGET_FILE_DIR:tutti_shared> -o ${name})
  endforeach()
  add_custom_target(fortran_programs DEPENDS fortran_check fortran_inference_check)
  add_dependencies(unit_tests fortran_programs)
endif()

# Runs tutti's CUDA code without a GPU. It needs the CUDA toolkit's headers, and its tests skip themselves without.
find_path(CUDA_HEADERS nvrtc.h PATHS /usr/local/cuda/include NO_DEFAULT_PATH)
if(CUDA_HEADERS AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT TUTTI_SANITIZE)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/cuda_stand_in)
  add_library(cuda_stand_in SHARED programs/cuda_stand_in/driver.c)
  target_include_directories(cuda_stand_in SYSTEM PRIVATE ${CUDA_HEADERS})
  target_compile_definitions(cuda_stand_in PRIVATE PRELUDE="${CMAKE_CURRENT_SOURCE_DIR}/programs/cuda_stand_in/prelude.cc")
  set_target_properties(cuda_stand_in PROPERTIES OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${folder})
  add_custom_command(TARGET cuda_stand_in POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_symlink libcuda.so.1 ${folder}/libnvrtc.so.12)
  add_dependencies(unit_tests cuda_stand_in)
endif()
